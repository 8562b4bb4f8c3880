#include "grammar/lazy_dfa.h"

#include <string.h>

#include "base/memory.h"

enum {
    ROW_LENGTH = 256,
    MAX_ROWS = 8 * 1024
};

static int32_t add_list(struct lazy_dfa *dfa, const void *list, size_t size) {
    int32_t count = dfa->lists.count;
    int32_t state = interner_add(&dfa->lists, list, size);
    if (state == count) {
        dfa->rows = memory_grow(dfa->rows, &dfa->row_capacity, count + 1, sizeof *dfa->rows);
        dfa->rows[state] = 0;
    }
    return state;
}

void lazy_dfa_init(struct lazy_dfa *dfa, const struct rules *rules) {
    *dfa = (struct lazy_dfa){rules, .step_count = ROW_LENGTH, .step_capacity = ROW_LENGTH};
    dfa->steps = memory_new(ROW_LENGTH, sizeof *dfa->steps);
    parse_set_init(&dfa->parse_set, rules);
    /* No list is one byte long, so these only take the first numbers. */
    for (int state = 0; state < FIRST_ORDINARY_STATE; state++) {
        add_list(dfa, &(uint8_t){state}, 1);
    }
}

void lazy_dfa_free(struct lazy_dfa *dfa) {
    parse_set_free(&dfa->parse_set);
    interner_free(&dfa->lists);
    free(dfa->rows);
    free(dfa->steps);
}

size_t lazy_dfa_bytes(const struct lazy_dfa *dfa) {
    return parse_set_bytes(&dfa->parse_set) + interner_bytes(&dfa->lists) +
           dfa->step_count * sizeof *dfa->steps;
}

struct state_view lazy_dfa_view(const struct lazy_dfa *dfa, int32_t state) {
    if (state < FIRST_ORDINARY_STATE) {
        return (struct state_view){0};
    }
    size_t size;
    const int32_t *list = interner_key(&dfa->lists, state, &size);
    return (struct state_view){list[0], list + 1, size / sizeof *list - 1};
}

static int32_t state_of_parse_set(struct lazy_dfa *dfa) {
    const struct tokens *list = &dfa->parse_set.list;
    if (!parse_set_finish(&dfa->parse_set)) {
        return OVERFLOWED_STATE;
    }
    bool is_dead = list->count == 1 && !list->ids[0];
    return is_dead ? DEAD_STATE : add_list(dfa, list->ids, list->count * sizeof *list->ids);
}

int32_t lazy_dfa_from(struct lazy_dfa *dfa, int32_t frame) {
    parse_set_begin(&dfa->parse_set, false);
    parse_set_follow(&dfa->parse_set, frame);
    return state_of_parse_set(dfa);
}

int32_t lazy_dfa_start(struct lazy_dfa *dfa) {
    struct frame root = {NO_FRAME, dfa->rules->root};
    return lazy_dfa_from(dfa, frames_add(&dfa->parse_set.frames, root));
}

/* When the table is full it is emptied; the states keep their numbers. */
static int32_t *own_row(struct lazy_dfa *dfa, int32_t state) {
    if (dfa->rows[state] == 0) {
        if (dfa->step_count == MAX_ROWS * ROW_LENGTH) {
            memset(dfa->rows, 0, dfa->lists.count * sizeof *dfa->rows);
            dfa->step_count = ROW_LENGTH;
        }
        dfa->steps =
            memory_grow(dfa->steps, &dfa->step_capacity, dfa->step_count + ROW_LENGTH, sizeof *dfa->steps);
        dfa->rows[state] = dfa->step_count;
        memset(dfa->steps + dfa->step_count, 0, ROW_LENGTH * sizeof *dfa->steps);
        dfa->step_count += ROW_LENGTH;
    }
    return dfa->steps + dfa->rows[state];
}

static bool read_space(int byte, struct char_range *alike) {
    if (byte > ' ') {
        alike->first = MAX(alike->first, ' ' + 1);
        return false;
    }
    *alike = (struct char_range){byte, byte};
    return lazy_dfa_is_space(byte);
}

/* Also narrows `alike`, as terminal_read does. */
static int32_t read_byte(struct lazy_dfa *dfa, int32_t state, int byte, struct char_range *alike) {
    struct parse_set *parse_set = &dfa->parse_set;
    struct state_view view = lazy_dfa_view(dfa, state);
    parse_set_begin(parse_set, false);
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = lazy_dfa_frame(dfa, view.frames[i]);
        const struct rule *rule = &dfa->rules->all[frame.rule];
        if (rule->kind == RULE_SPACE && read_space(byte, alike)) {
            parse_set_follow(parse_set, view.frames[i]);
        } else if (rule->terminal) {
            enum terminal_step step = terminal_read(rule->terminal, &frame.cursor, byte, alike);
            if (step == TERMINAL_GOES_ON) {
                parse_set_follow(parse_set, frames_add(&parse_set->frames, frame));
            } else if (step == TERMINAL_CLOSES) {
                parse_set_follow(parse_set, frame.parent);
            }
        }
    }
    return state_of_parse_set(dfa);
}

int32_t lazy_dfa_compute_step(struct lazy_dfa *dfa, int32_t state, int byte) {
    struct char_range alike = {0, ROW_LENGTH - 1};
    int32_t next = state == OVERFLOWED_STATE ? state : read_byte(dfa, state, byte, &alike);
    int32_t *row = own_row(dfa, state);
    for (int32_t other = alike.first; other <= alike.last; other++) {
        row[other] = next;
    }
    return next;
}

int32_t lazy_dfa_after_token(struct lazy_dfa *dfa, int32_t state, int32_t token) {
    struct state_view view = lazy_dfa_view(dfa, state);
    parse_set_begin(&dfa->parse_set, false);
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = lazy_dfa_frame(dfa, view.frames[i]);
        const struct rule *rule = &dfa->rules->all[frame.rule];
        if (rule->kind == RULE_TOKEN && rule->token == token) {
            parse_set_follow(&dfa->parse_set, frame.parent);
        }
    }
    return state_of_parse_set(dfa);
}

int32_t lazy_dfa_without_space(struct lazy_dfa *dfa, int32_t state) {
    struct state_view view = lazy_dfa_view(dfa, state);
    parse_set_begin(&dfa->parse_set, view.may_end);
    for (size_t i = 0; i < view.count; i++) {
        if (lazy_dfa_frame(dfa, view.frames[i]).rule != WHITESPACE) {
            parse_set_keep(&dfa->parse_set, view.frames[i]);
        }
    }
    return state_of_parse_set(dfa);
}

int32_t lazy_dfa_of_frames(struct lazy_dfa *dfa, const int32_t *frames, size_t count) {
    parse_set_begin(&dfa->parse_set, false);
    tokens_append(&dfa->parse_set.list, frames, count);
    return state_of_parse_set(dfa);
}

int32_t lazy_dfa_of_frame(struct lazy_dfa *dfa, struct frame frame) {
    return lazy_dfa_of_frames(dfa, &(int32_t){frames_add(&dfa->parse_set.frames, frame)}, 1);
}

int32_t lazy_dfa_merge(struct lazy_dfa *dfa, const int32_t *parts, size_t count) {
    bool may_end = false;
    for (size_t part = 0; part < count; part++) {
        if (parts[part] == OVERFLOWED_STATE) {
            return OVERFLOWED_STATE;
        }
        may_end |= lazy_dfa_view(dfa, parts[part]).may_end;
    }
    parse_set_begin(&dfa->parse_set, may_end);
    for (size_t part = 0; part < count; part++) {
        struct state_view view = lazy_dfa_view(dfa, parts[part]);
        for (size_t i = 0; i < view.count; i++) {
            parse_set_keep(&dfa->parse_set, view.frames[i]);
        }
    }
    return state_of_parse_set(dfa);
}

void lazy_dfa_import(struct lazy_dfa *dfa, const struct lazy_dfa *from, int32_t *const *kept, size_t count) {
    struct parse_set *parse_set = &dfa->parse_set;
    const struct interner *old_frames = &from->parse_set.frames;
    int32_t *copies = memory_new(old_frames->count, sizeof *copies);
    for (size_t i = 0; i < count; i++) {
        if (*kept[i] < FIRST_ORDINARY_STATE) {
            continue;
        }
        struct state_view view = lazy_dfa_view(from, *kept[i]);
        parse_set_begin(parse_set, view.may_end);
        for (size_t at = 0; at < view.count; at++) {
            tokens_push(&parse_set->list,
                        frames_import(&parse_set->frames, old_frames, view.frames[at], copies));
        }
        *kept[i] = state_of_parse_set(dfa);
    }
    free(copies);
}
