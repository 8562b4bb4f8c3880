#include "grammar/terminal.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

/* A place within a character's encoding, named for what comes next and how many of those are left. */
enum {
    AT_START, /* before the opening quote; without quotes, between characters */
    AT_CHARACTER,
    AT_TRAIL_3,
    AT_TRAIL_2,
    AT_TRAIL_1,
    AT_ESCAPE,
    AT_HEX_4,
    AT_HEX_3,
    AT_HEX_2,
    AT_HEX_1,
    AT_HIGH_2, /* the first half of a surrogate pair */
    AT_HIGH_1,
    AT_LOW_BACKSLASH,
    AT_LOW_U,
    AT_LOW_D,
    AT_LOW_3
};

bool language_has(const struct language *language, struct word word) {
    int32_t length = dfa_measure(language->dfa, word);
    return length >= language->min_length && length <= language->max_length;
}

/* Counts one length at a time. A text with more characters than there are states has gone through a cycle, so
 * there are infinitely many. */
int32_t language_count(struct compilation *compilation, const struct language *language) {
    const struct dfa *dfa = &language->dfa;
    int32_t width = dfa->state_count;
    int64_t *counts = compilation_new(compilation, width, sizeof *counts);
    int64_t *next = compilation_new(compilation, width, sizeof *next);
    int64_t total = 0;
    counts[0] = 1;
    bool goes_on = true;
    for (int32_t length = 0;
         goes_on && length <= language->max_length && compilation_spend(compilation, width / 2 + 1);
         length++) {
        goes_on = false;
        for (int32_t state = 0; state < width; state++) {
            total += length >= language->min_length && dfa->states[state].shortest == 0 ? counts[state] : 0;
            for (int32_t i = dfa->states[state].first_edge, first = 0;
                 counts[state] > 0 && first <= LAST_EDGE_END; i++) {
                struct dfa_edge edge = dfa->edges[i];
                if (edge.target != NO_STATE && compilation_spend(compilation, 2)) {
                    next[edge.target] =
                        MIN(next[edge.target] + counts[state] * (edge.last - first + 1), UNLIMITED);
                    goes_on = true;
                }
                first = edge.last + 1;
            }
        }
        if (total >= UNLIMITED || (length == width && language->max_length == UNLIMITED)) {
            return UNLIMITED;
        }
        memcpy(counts, next, width * sizeof *counts);
        memset(next, 0, width * sizeof *next);
    }
    return total;
}

static void tabulate_excess(struct compilation *compilation, struct terminal *terminal) {
    const struct dfa *dfa = &terminal->language.dfa;
    size_t width = dfa->state_count;
    size_t capacity = 0;
    terminal->excess = memory_grow(NULL, &capacity, width, sizeof(int32_t));
    for (size_t state = 0; state < width; state++) {
        terminal->excess[state] = dfa->states[state].shortest;
    }
    terminal->excess_rows = 1;
    while (terminal->excess_rows <= terminal->language.min_length &&
           compilation_spend(compilation, width + dfa->states[width].first_edge)) {
        terminal->excess =
            memory_grow(terminal->excess, &capacity, (terminal->excess_rows + 1) * width, sizeof(int32_t));
        int32_t *row = terminal->excess + terminal->excess_rows * width;
        const int32_t *before = row - width;
        for (size_t state = 0; state < width; state++) {
            row[state] = UNLIMITED;
            for (int32_t i = dfa->states[state].first_edge; i < dfa->states[state + 1].first_edge; i++) {
                int32_t target = dfa->edges[i].target;
                row[state] = target == NO_STATE ? row[state] : MIN(row[state], before[target]);
            }
        }
        if (memcmp(row, before, width * sizeof *row) == 0) {
            break;
        }
        terminal->excess_rows++;
    }
    terminal->bytes += capacity * sizeof(int32_t);
}

static bool is_open(const struct dfa *dfa) {
    int32_t first = 0;
    for (int32_t i = 0; i < dfa->states[dfa->state_count].first_edge; i++) {
        struct dfa_edge edge = dfa->edges[i];
        bool has_no_characters =
            first > LAST_CODE_POINT || (first == FIRST_SURROGATE && edge.last == LAST_SURROGATE);
        if (edge.target == NO_STATE && !has_no_characters) {
            return false;
        }
        first = edge.last == LAST_EDGE_END ? 0 : edge.last + 1;
    }
    return true;
}

static bool is_endless(const struct language *language) {
    const struct dfa *dfa = &language->dfa;
    for (int32_t state = 0; state < dfa->state_count && language->max_length == UNLIMITED; state++) {
        if (dfa->states[state].shortest == 0 &&
            dfa->edges[dfa->states[state].first_edge].last == LAST_EDGE_END) {
            return false;
        }
    }
    return language->max_length == UNLIMITED;
}

static bool terminal_can_finish(const struct terminal *terminal, int32_t state, int32_t length) {
    if (state == NO_STATE) {
        return false;
    }
    const struct language *language = &terminal->language;
    int32_t missing = MAX(language->min_length - length, 0);
    int32_t excess =
        terminal->excess[MIN(missing, terminal->excess_rows - 1) * language->dfa.state_count + state];
    return excess != UNLIMITED && length + missing + excess <= language->max_length;
}

struct terminal *terminal_new(struct compilation *compilation, struct language language, bool is_quoted) {
    struct dfa *dfa = &language.dfa;
    size_t state_bytes = (dfa->state_count + 1) * sizeof *dfa->states;
    size_t edge_bytes = dfa->states[dfa->state_count].first_edge * sizeof *dfa->edges;
    if (!compilation_spend(compilation, (state_bytes + edge_bytes) / 4)) {
        return NULL;
    }
    dfa->states = memory_copy(dfa->states, state_bytes);
    dfa->edges = memory_copy(dfa->edges, edge_bytes);
    struct terminal *terminal = memory_new(1, sizeof *terminal);
    *terminal = (struct terminal){language, is_quoted, is_open(dfa), is_endless(&language),
                                  .bytes = sizeof *terminal + state_bytes + edge_bytes};
    tabulate_excess(compilation, terminal);
    if (!terminal_can_finish(terminal, 0, 0)) {
        terminal_free(terminal);
        return NULL;
    }
    return terminal;
}

void terminal_free(struct terminal *terminal) {
    if (terminal) {
        free(terminal->language.dfa.states);
        free(terminal->language.dfa.edges);
        free(terminal->excess);
        free(terminal);
    }
}

bool terminal_takes_any(const struct terminal *terminal, const struct terminal_cursor *cursor, int32_t first,
                        int32_t last) {
    if (first > last) {
        return false;
    }
    const struct dfa_edge *edge = dfa_find_edge(&terminal->language.dfa, cursor->state, first);
    for (; !terminal_can_finish(terminal, edge->target, cursor->length + 1); edge++) {
        if (edge->last >= last) {
            return false;
        }
    }
    return true;
}

int32_t terminal_count_ways(const struct terminal *terminal, int32_t state, int32_t length) {
    const struct dfa *dfa = &terminal->language.dfa;
    int32_t count = dfa->states[state].shortest == 0 && length >= terminal->language.min_length;
    for (int32_t i = dfa->states[state].first_edge, first = 0; first <= LAST_EDGE_END; i++) {
        struct dfa_edge edge = dfa->edges[i];
        count += terminal_can_finish(terminal, edge.target, length + 1) ? edge.last - first + 1 : 0;
        first = edge.last + 1;
    }
    return count;
}

bool terminal_is_narrow(const struct terminal *terminal, const struct terminal_cursor *cursor) {
    enum {
        FEW = 4
    };
    const struct dfa_state *state = &terminal->language.dfa.states[cursor->state];
    return state[1].first_edge - state->first_edge <= 2 * FEW + 1 &&
           terminal_count_ways(terminal, cursor->state, cursor->length) <= FEW &&
           !terminal_takes_any(terminal, cursor, ' ', ' ');
}

bool terminal_has_begun(const struct terminal *terminal, const struct terminal_cursor *cursor) {
    return !terminal->is_quoted || cursor->position != AT_START;
}

bool terminal_is_between_characters(const struct terminal *terminal, const struct terminal_cursor *cursor) {
    return cursor->position == (terminal->is_quoted ? AT_CHARACTER : AT_START);
}

static bool terminal_is_complete(const struct terminal *terminal, const struct terminal_cursor *cursor) {
    return terminal_is_between_characters(terminal, cursor) &&
           cursor->length >= terminal->language.min_length &&
           terminal->language.dfa.states[cursor->state].shortest == 0;
}

bool terminal_may_end(const struct terminal *terminal, const struct terminal_cursor *cursor) {
    return !terminal->is_quoted && terminal_is_complete(terminal, cursor);
}

bool terminal_may_go_on(const struct terminal *terminal, const struct terminal_cursor *cursor) {
    return !terminal_may_end(terminal, cursor) || terminal_takes_any(terminal, cursor, 0, LAST_CODE_POINT);
}

/* The states that the texts of one length lead to. */
struct frontier {
    int32_t states[16];
    size_t count;
    bool has_refused;
    bool has_overflowed;
};

static void add_to_frontier(struct frontier *frontier, int32_t state) {
    for (size_t i = 0; i < frontier->count; i++) {
        if (frontier->states[i] == state) {
            return;
        }
    }
    if (frontier->count == COUNT_OF(frontier->states)) {
        frontier->has_overflowed = true;
    } else {
        frontier->states[frontier->count++] = state;
    }
}

static void advance(struct frontier *next, const struct terminal *terminal, int32_t state, int32_t length,
                    struct char_range range) {
    const struct dfa_edge *edge = dfa_find_edge(&terminal->language.dfa, state, range.first);
    do {
        if (terminal_can_finish(terminal, edge->target, length)) {
            add_to_frontier(next, edge->target);
        } else {
            next->has_refused = true;
        }
    } while (edge++->last < range.last && !(next->has_refused && next->count > 0));
}

int terminal_reach(const struct terminal *terminal, const struct terminal_cursor *cursor,
                   struct charset alphabet, int limit) {
    const struct language *language = &terminal->language;
    if (!terminal_is_between_characters(terminal, cursor)) {
        return -1;
    }
    if (terminal_takes_any_text(terminal)) {
        return MIN(limit, language->max_length - cursor->length);
    }
    if (terminal->is_open && language->max_length == UNLIMITED) {
        return limit;
    }
    struct frontier frontier = {{cursor->state}, 1};
    for (int reach = 0; reach < limit; reach++) {
        struct frontier next = {0};
        int32_t length = cursor->length + reach + 1;
        for (size_t i = 0; i < frontier.count; i++) {
            for (size_t range = 0; range < alphabet.count; range++) {
                advance(&next, terminal, frontier.states[i], length, alphabet.ranges[range]);
            }
        }
        if (next.has_refused || next.has_overflowed) {
            return next.count == 0 ? reach : -1;
        }
        if (language->max_length == UNLIMITED &&
            memcmp(next.states, frontier.states, sizeof next.states) == 0 && next.count == frontier.count) {
            break;
        }
        frontier = next;
    }
    return limit;
}

/* Reading bytes: UTF-8, and JSON's escapes. Each byte narrows the character to a block of 2^shift code
 * points. */

static const struct position {
    int16_t next;
    int shift;
    const char *expected; /* a byte that says nothing of the character */
} POSITIONS[] = {
    [AT_TRAIL_3] = {AT_TRAIL_2, 12},      [AT_TRAIL_2] = {AT_TRAIL_1, 6},
    [AT_TRAIL_1] = {AT_CHARACTER, 0},     [AT_HEX_4] = {AT_HEX_3, 12},
    [AT_HEX_3] = {AT_HEX_2, 8},           [AT_HEX_2] = {AT_HEX_1, 4},
    [AT_HEX_1] = {AT_CHARACTER, 0},       [AT_HIGH_2] = {AT_HIGH_1, 14},
    [AT_HIGH_1] = {AT_LOW_BACKSLASH, 10}, [AT_LOW_BACKSLASH] = {AT_LOW_U, 0, "\\"},
    [AT_LOW_U] = {AT_LOW_D, 0, "u"},      [AT_LOW_D] = {AT_LOW_3, 0, "dD"},
    [AT_LOW_3] = {AT_HEX_2, 8},
};

static const struct lead {
    struct char_range bytes;
    int bits;
    struct position position;
    int32_t lowest; /* anything lower has a shorter spelling */
} LEADS[] = {
    {{0x00, 0x7F}, 0x7F, {AT_CHARACTER, 0}},         {{0xC2, 0xDF}, 0x1F, {AT_TRAIL_1, 6}},
    {{0xE0, 0xE0}, 0x0F, {AT_TRAIL_2, 12}, 0x800},   {{0xE1, 0xEF}, 0x0F, {AT_TRAIL_2, 12}},
    {{0xF0, 0xF0}, 0x07, {AT_TRAIL_3, 18}, 0x10000}, {{0xF1, 0xF4}, 0x07, {AT_TRAIL_3, 18}},
};

struct reading {
    const struct terminal *terminal;
    struct terminal_cursor *cursor;
    int byte;
    struct char_range *alike;
};

static bool is_within(const struct reading *reading, int first, int last) {
    struct char_range *alike = reading->alike;
    if (reading->byte < first) {
        alike->last = MIN(alike->last, first - 1);
        return false;
    }
    if (reading->byte > last) {
        alike->first = MAX(alike->first, last + 1);
        return false;
    }
    *alike = (struct char_range){MAX(alike->first, first), MIN(alike->last, last)};
    return true;
}

static void single_out(const struct reading *reading) {
    *reading->alike = (struct char_range){reading->byte, reading->byte};
}

static bool move_to(const struct reading *reading, int16_t position) {
    bool is_finished = position == AT_CHARACTER;
    reading->cursor->position = is_finished && !reading->terminal->is_quoted ? AT_START : position;
    reading->cursor->is_counted &= !is_finished;
    return true;
}

/* Narrows the character to the block that starts at `first`. Adjacent bytes give adjacent blocks. */
static bool narrow(const struct reading *reading, int32_t first, struct position position, int32_t lowest) {
    const struct language *language = &reading->terminal->language;
    struct terminal_cursor *cursor = reading->cursor;
    if (cursor->is_counted) {
        return move_to(reading, position.next);
    }
    int32_t last = first + (1 << position.shift) - 1;
    const struct dfa_edge *edge = dfa_find_edge(&language->dfa, cursor->state, first);
    if (first < lowest || last > edge->last) {
        single_out(reading);
        cursor->partial = first;
        return terminal_takes_any(reading->terminal, cursor, MAX(first, lowest), last) &&
               move_to(reading, position.next);
    }
    bool is_first_edge = edge == language->dfa.edges + language->dfa.states[cursor->state].first_edge;
    int32_t edge_first = is_first_edge ? 0 : edge[-1].last + 1;
    is_within(reading, reading->byte - ((first - edge_first) >> position.shift),
              reading->byte + ((edge->last - last) >> position.shift));
    if (!terminal_can_finish(reading->terminal, edge->target, cursor->length + 1)) {
        return false;
    }
    cursor->length += language->max_length != UNLIMITED || cursor->length < language->min_length;
    cursor->state = edge->target;
    cursor->partial = 0;
    cursor->is_counted = true;
    return move_to(reading, position.next);
}

/* Where the text is prescribed, a needless escape would only give a model a way to put off writing it. */
static bool takes_needless_escapes(const struct terminal *terminal) {
    return terminal->is_open;
}

static bool takes_any_in_hex(const struct reading *reading, int32_t first, int32_t last) {
    const struct terminal *terminal = reading->terminal;
    if (takes_needless_escapes(terminal)) {
        return terminal_takes_any(terminal, reading->cursor, first, last);
    }
    return terminal_takes_any(terminal, reading->cursor, first, MIN(last, ' ' - 1)) ||
           terminal_takes_any(terminal, reading->cursor, MAX(first, '~' + 1), last);
}

static bool read_lead(const struct reading *reading) {
    if (reading->terminal->is_quoted && is_within(reading, 0, ' ' - 1)) {
        return false;
    }
    if (reading->terminal->is_quoted && is_within(reading, '\\', '\\')) {
        return (takes_any_in_hex(reading, 0, LAST_CODE_POINT) ||
                terminal_takes_any(reading->terminal, reading->cursor, '"', '"') ||
                terminal_takes_any(reading->terminal, reading->cursor, '\\', '\\')) &&
               move_to(reading, AT_ESCAPE);
    }
    for (const struct lead *lead = LEADS; lead < LEADS + COUNT_OF(LEADS); lead++) {
        if (is_within(reading, lead->bytes.first, lead->bytes.last)) {
            return narrow(reading, (reading->byte & lead->bits) << lead->position.shift, lead->position,
                          lead->lowest);
        }
    }
    return false;
}

static bool read_trail(const struct reading *reading) {
    const struct terminal_cursor *cursor = reading->cursor;
    struct position position = POSITIONS[cursor->position];
    int lowest_byte = 0x80;
    if (!cursor->is_counted && cursor->partial == 0) {
        lowest_byte = cursor->position == AT_TRAIL_3 ? 0x90 : 0xA0;
    }
    return is_within(reading, lowest_byte, 0xBF) &&
           narrow(reading, cursor->partial + ((reading->byte & 0x3F) << position.shift), position, 0);
}

static bool read_escape(const struct reading *reading) {
    static const char LETTERS[] = "\"\\/bfnrt";
    static const char MEANINGS[] = "\"\\/\b\f\n\r\t";
    single_out(reading);
    if (reading->byte == 'u') {
        return takes_any_in_hex(reading, 0, LAST_CODE_POINT) && move_to(reading, AT_HEX_4);
    }
    const char *letter = reading->byte ? strchr(LETTERS, reading->byte) : NULL;
    return letter && (*letter != '/' || takes_needless_escapes(reading->terminal)) &&
           narrow(reading, MEANINGS[letter - LETTERS], (struct position){AT_CHARACTER, 0}, 0);
}

static bool read_hex(const struct reading *reading) {
    struct terminal_cursor *cursor = reading->cursor;
    struct position position = POSITIONS[cursor->position];
    single_out(reading);
    if (position.expected) {
        return reading->byte && strchr(position.expected, reading->byte) && move_to(reading, position.next);
    }
    int digit = isdigit(reading->byte) ? reading->byte - '0' : tolower(reading->byte) - 'a' + 10;
    digit -= cursor->position == AT_LOW_3 ? 0xC : 0;
    if (!isxdigit(reading->byte) || digit < 0) {
        return false;
    }
    int32_t first = cursor->partial + (digit << position.shift);
    if (cursor->position == AT_HEX_4 && digit == 0xD) {
        cursor->partial = first;
        return (takes_any_in_hex(reading, first, FIRST_SURROGATE - 1) ||
                takes_any_in_hex(reading, 0x10000, LAST_CODE_POINT)) &&
               move_to(reading, AT_HEX_3);
    }
    if (cursor->position == AT_HEX_3 && first >= FIRST_SURROGATE && first <= LAST_SURROGATE) {
        return digit < 0xC &&
               narrow(reading, 0x10000 + ((digit - 8) << 18), (struct position){AT_HIGH_2, 18}, 0);
    }
    if (!cursor->is_counted && !takes_any_in_hex(reading, first, first + (1 << position.shift) - 1)) {
        return false;
    }
    /* A block with printable ASCII in it is not all alike if that may not be escaped. */
    if (!cursor->is_counted && first <= '~' && position.shift > 0 &&
        !takes_needless_escapes(reading->terminal)) {
        cursor->partial = first;
        return move_to(reading, position.next);
    }
    return narrow(reading, first, position, 0);
}

enum terminal_step terminal_read(const struct terminal *terminal, struct terminal_cursor *cursor, int byte,
                                 struct char_range *alike) {
    struct reading reading = {terminal, cursor, byte, alike};
    bool goes_on;
    if (!terminal_has_begun(terminal, cursor)) {
        goes_on = is_within(&reading, '"', '"') && move_to(&reading, AT_CHARACTER);
    } else if (terminal_is_between_characters(terminal, cursor)) {
        if (terminal->is_quoted && is_within(&reading, '"', '"')) {
            return terminal_is_complete(terminal, cursor) ? TERMINAL_CLOSES : TERMINAL_REFUSES;
        }
        goes_on = read_lead(&reading);
    } else if (cursor->position < AT_ESCAPE) {
        goes_on = read_trail(&reading);
    } else {
        goes_on = cursor->position == AT_ESCAPE ? read_escape(&reading) : read_hex(&reading);
    }
    return goes_on ? TERMINAL_GOES_ON : TERMINAL_REFUSES;
}
