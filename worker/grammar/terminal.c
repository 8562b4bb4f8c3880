/* Which characters a terminal takes. terminal_read.c knows how they are spelt. */
#include "grammar/terminal.h"

#include <string.h>

#include "base/memory.h"

bool language_has(const struct language *language, struct word word) {
    int32_t length = dfa_measure(language->dfa, word);
    return length >= language->min_length && length <= language->max_length;
}

/* Length by length. A text with more characters than there are states has been round a circle. */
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

bool terminal_can_finish(const struct terminal *terminal, int32_t state, int32_t length) {
    if (state == NO_STATE) {
        return false;
    }
    const struct language *language = &terminal->language;
    int32_t missing = MAX(language->min_length - length, 0);
    int32_t excess =
        terminal->excess[MIN(missing, terminal->excess_rows - 1) * language->dfa.state_count + state];
    return excess != UNLIMITED && length + missing + excess <= language->max_length;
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

bool terminal_is_complete(const struct terminal *terminal, const struct terminal_cursor *cursor) {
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
