#include "grammar/states.h"

#include <string.h>

#include "base/memory.h"

enum {
    ROW_LENGTH = 256,
    MAX_ROWS = 8 * 1024
};

static int32_t add_list(struct states *states, const void *list, size_t size) {
    int32_t count = states->lists.count;
    int32_t state = interner_add(&states->lists, list, size);
    if (state == count) {
        states->rows = memory_grow(states->rows, &states->row_capacity, count + 1, sizeof *states->rows);
        states->rows[state] = 0;
    }
    return state;
}

void states_init(struct states *states, const struct rules *rules) {
    *states = (struct states){rules, .step_count = ROW_LENGTH, .step_capacity = ROW_LENGTH};
    states->steps = memory_new(ROW_LENGTH, sizeof *states->steps);
    readings_init(&states->readings, rules);
    /* No list is one byte long, so these only take the first numbers. */
    for (int state = 0; state < FIRST_ORDINARY_STATE; state++) {
        add_list(states, &(uint8_t){state}, 1);
    }
}

void states_free(struct states *states) {
    readings_free(&states->readings);
    interner_free(&states->lists);
    free(states->rows);
    free(states->steps);
}

size_t states_bytes(const struct states *states) {
    return readings_bytes(&states->readings) + interner_bytes(&states->lists) +
           states->step_count * sizeof *states->steps;
}

struct state_view states_view(const struct states *states, int32_t state) {
    if (state < FIRST_ORDINARY_STATE) {
        return (struct state_view){0};
    }
    size_t size;
    const int32_t *list = interner_key(&states->lists, state, &size);
    return (struct state_view){list[0], list + 1, size / sizeof *list - 1};
}

static int32_t state_of_readings(struct states *states) {
    const struct tokens *list = &states->readings.list;
    if (!readings_finish(&states->readings)) {
        return OVERFLOWED_STATE;
    }
    bool is_dead = list->count == 1 && !list->ids[0];
    return is_dead ? DEAD_STATE : add_list(states, list->ids, list->count * sizeof *list->ids);
}

int32_t states_from(struct states *states, int32_t frame) {
    readings_begin(&states->readings, false);
    readings_follow(&states->readings, frame);
    return state_of_readings(states);
}

int32_t states_start(struct states *states) {
    struct frame root = {NO_FRAME, states->rules->root};
    return states_from(states, frames_add(&states->readings.frames, root));
}

/* When the table is full it is emptied; the states keep their numbers. */
static int32_t *own_row(struct states *states, int32_t state) {
    if (states->rows[state] == 0) {
        if (states->step_count == MAX_ROWS * ROW_LENGTH) {
            memset(states->rows, 0, states->lists.count * sizeof *states->rows);
            states->step_count = ROW_LENGTH;
        }
        states->steps = memory_grow(states->steps, &states->step_capacity, states->step_count + ROW_LENGTH,
                                    sizeof *states->steps);
        states->rows[state] = states->step_count;
        memset(states->steps + states->step_count, 0, ROW_LENGTH * sizeof *states->steps);
        states->step_count += ROW_LENGTH;
    }
    return states->steps + states->rows[state];
}

static bool read_space(int byte, struct char_range *alike) {
    if (byte > ' ') {
        alike->first = MAX(alike->first, ' ' + 1);
        return false;
    }
    *alike = (struct char_range){byte, byte};
    return states_is_space(byte);
}

/* Also narrows `alike`, as terminal_read does. */
static int32_t read_byte(struct states *states, int32_t state, int byte, struct char_range *alike) {
    struct readings *readings = &states->readings;
    struct state_view view = states_view(states, state);
    readings_begin(readings, false);
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = states_frame(states, view.frames[i]);
        const struct rule *rule = &states->rules->all[frame.rule];
        if (rule->kind == RULE_SPACE && read_space(byte, alike)) {
            readings_follow(readings, view.frames[i]);
        } else if (rule->terminal) {
            enum terminal_step step = terminal_read(rule->terminal, &frame.cursor, byte, alike);
            if (step == TERMINAL_GOES_ON) {
                readings_follow(readings, frames_add(&readings->frames, frame));
            } else if (step == TERMINAL_CLOSES) {
                readings_follow(readings, frame.parent);
            }
        }
    }
    return state_of_readings(states);
}

int32_t states_work_out(struct states *states, int32_t state, int byte) {
    struct char_range alike = {0, ROW_LENGTH - 1};
    int32_t next = state == OVERFLOWED_STATE ? state : read_byte(states, state, byte, &alike);
    int32_t *row = own_row(states, state);
    for (int32_t other = alike.first; other <= alike.last; other++) {
        row[other] = next;
    }
    return next;
}

int32_t states_after_token(struct states *states, int32_t state, int32_t token) {
    struct state_view view = states_view(states, state);
    readings_begin(&states->readings, false);
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = states_frame(states, view.frames[i]);
        const struct rule *rule = &states->rules->all[frame.rule];
        if (rule->kind == RULE_TOKEN && rule->token == token) {
            readings_follow(&states->readings, frame.parent);
        }
    }
    return state_of_readings(states);
}

int32_t states_without_space(struct states *states, int32_t state) {
    struct state_view view = states_view(states, state);
    readings_begin(&states->readings, view.may_end);
    for (size_t i = 0; i < view.count; i++) {
        if (states_frame(states, view.frames[i]).rule != WHITESPACE) {
            readings_keep(&states->readings, view.frames[i]);
        }
    }
    return state_of_readings(states);
}

int32_t states_of_frames(struct states *states, const int32_t *frames, size_t count) {
    readings_begin(&states->readings, false);
    tokens_append(&states->readings.list, frames, count);
    return state_of_readings(states);
}

int32_t states_of_frame(struct states *states, struct frame frame) {
    return states_of_frames(states, &(int32_t){frames_add(&states->readings.frames, frame)}, 1);
}

int32_t states_merge(struct states *states, const int32_t *parts, size_t count) {
    bool may_end = false;
    for (size_t part = 0; part < count; part++) {
        if (parts[part] == OVERFLOWED_STATE) {
            return OVERFLOWED_STATE;
        }
        may_end |= states_view(states, parts[part]).may_end;
    }
    readings_begin(&states->readings, may_end);
    for (size_t part = 0; part < count; part++) {
        struct state_view view = states_view(states, parts[part]);
        for (size_t i = 0; i < view.count; i++) {
            readings_keep(&states->readings, view.frames[i]);
        }
    }
    return state_of_readings(states);
}

void states_import(struct states *states, const struct states *from, int32_t *const *kept, size_t count) {
    struct readings *readings = &states->readings;
    const struct interner *old_frames = &from->readings.frames;
    int32_t *copies = memory_new(old_frames->count, sizeof *copies);
    for (size_t i = 0; i < count; i++) {
        if (*kept[i] < FIRST_ORDINARY_STATE) {
            continue;
        }
        struct state_view view = states_view(from, *kept[i]);
        readings_begin(readings, view.may_end);
        for (size_t at = 0; at < view.count; at++) {
            tokens_push(&readings->list,
                        frames_import(&readings->frames, old_frames, view.frames[at], copies));
        }
        *kept[i] = state_of_readings(states);
    }
    free(copies);
}
