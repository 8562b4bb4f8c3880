/* How a terminal's characters are spelt: UTF-8, and JSON's escapes. Each byte of a spelling narrows the
 * character to a block of 2^shift code points. */
#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/terminal.h"

/* A position is named for what comes next, and how many of those are left. */
enum {
    AT_TRAIL_3 = AT_CHARACTER + 1,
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

/* Blocks of the bytes beside this one lie beside its block. */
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
