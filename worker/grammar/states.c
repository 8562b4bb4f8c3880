#include "grammar/states.h"

#include <string.h>

#include "base/memory.h"

enum {
    ROW_LENGTH = 256,
    MAX_ROWS = 8 * 1024,
    MAX_VISITS = 8 * MAX_TOTAL_WEIGHT
};

struct frame states_frame(const struct states *states, int32_t frame) {
    return *(const struct frame *)interner_key(&states->frames, frame, NULL);
}

/* A list starts with whether the text may end. */
struct state_view states_view(const struct states *states, int32_t state) {
    size_t size;
    const int32_t *list = interner_key(&states->lists, state, &size);
    return (struct state_view){list[0], list + 1, size / sizeof *list - 1};
}

enum rule_weight states_weigh(const struct states *states, const struct frame *frame) {
    const struct rule *rule = &states->rules->all[frame->rule];
    return rule->terminal && !terminal_has_begun(rule->terminal, &frame->cursor) ? WEIGHT_OF_WORDS
                                                                                 : rule->weight;
}

bool states_reads_alone(const struct states *states, const struct frame *frame) {
    const struct terminal *terminal = states->rules->all[frame->rule].terminal;
    return terminal && (terminal->is_quoted || frame->parent == NO_FRAME);
}

static int32_t add_frame(struct states *states, struct frame frame) {
    int32_t count = states->frames.count;
    int32_t number = interner_add(&states->frames, &frame, sizeof frame);
    if (number == count) {
        states->seen = memory_grow(states->seen, &states->seen_capacity, count + 1, sizeof *states->seen);
        states->seen[number] = 0;
    }
    return number;
}

static void begin_state(struct states *states) {
    states->list.count = 0;
    states->heavy.count = 0;
    tokens_push(&states->list, false);
    states->round++;
    states->weight = 0;
    states->visits = 0;
}

static int32_t end_state(struct states *states) {
    int32_t count = states->lists.count;
    if (count > DEAD_STATE && states->list.count == 1 && !states->list.ids[0]) {
        return DEAD_STATE;
    }
    int32_t state = interner_add(&states->lists, states->list.ids, states->list.count * sizeof(int32_t));
    if (state == count) {
        states->rows = memory_grow(states->rows, &states->row_capacity, count + 1, sizeof *states->rows);
        states->rows[state] = 0;
    }
    return state;
}

static bool is_first_visit(struct states *states, int32_t frame) {
    bool is_first = states->seen[frame] != states->round;
    states->seen[frame] = states->round;
    return is_first;
}

/* False unless the list has a frame that differs from this one only in where it returns to. */
static bool share(struct states *states, const struct frame *frame) {
    for (size_t i = 0; i < states->heavy.count; i++) {
        int32_t *listed = &states->list.ids[states->heavy.ids[i]];
        struct frame twin = states_frame(states, *listed);
        if (twin.rule == frame->rule && memcmp(&twin.cursor, &frame->cursor, sizeof twin.cursor) == 0) {
            twin.parent = add_frame(states, (struct frame){twin.parent, FORK, {frame->parent}});
            *listed = add_frame(states, twin);
            return true;
        }
    }
    return false;
}

static void keep(struct states *states, int32_t number, const struct frame *frame) {
    enum rule_weight weight = states_weigh(states, frame);
    bool is_heavy = weight > WEIGHT_OF_WORDS;
    if (is_heavy && share(states, frame)) {
        return;
    }
    states->weight += weight;
    if (states->weight > MAX_TOTAL_WEIGHT) {
        return;
    }
    if (is_heavy) {
        tokens_push(&states->heavy, states->list.count);
    }
    tokens_push(&states->list, number);
}

static void keep_once(struct states *states, int32_t number) {
    struct frame frame = states_frame(states, number);
    if (is_first_visit(states, number)) {
        keep(states, number, &frame);
    }
}

static bool is_full(const struct states *states) {
    return states->weight > MAX_TOTAL_WEIGHT || (states->visits > MAX_VISITS && states->list.count > 1);
}

static void enter(struct states *states, int32_t parent, const struct rule *rule, int32_t child) {
    struct frame frame = {parent, states->rules->children.ids[rule->first_child + child]};
    states->visits++;
    tokens_push(&states->pending, add_frame(states, frame));
}

/* What is pushed last is looked at first. A last child returns straight to its parent's parent. */
static void expand(struct states *states, int32_t number) {
    struct frame frame = states_frame(states, number);
    if (frame.rule == FORK) {
        states->visits++;
        tokens_push(&states->pending, frame.cursor.state);
        tokens_push(&states->pending, frame.parent);
        return;
    }
    const struct rule *rule = &states->rules->all[frame.rule];
    int32_t done = frame.cursor.state;
    bool returns = false;
    switch (rule->kind) {
    case RULE_CHOICE:
        for (int32_t child = rule->child_count - 1; child >= 0; child--) {
            enter(states, frame.parent, rule, child);
        }
        break;
    case RULE_SEQUENCE:
        returns = rule->child_count == 0;
        if (!returns) {
            frame.cursor.state++;
            enter(states, done + 1 == rule->child_count ? frame.parent : add_frame(states, frame), rule,
                  done);
        }
        break;
    case RULE_REPEAT:
        returns = done >= rule->min;
        if (done < rule->max) {
            frame.cursor.state += rule->max != UNLIMITED || done < rule->min;
            enter(states, add_frame(states, frame), rule, 0);
        }
        break;
    default:
        returns = rule->terminal ? terminal_may_end(rule->terminal, &frame.cursor) : rule->kind == RULE_SPACE;
        if (!rule->terminal || terminal_may_go_on(rule->terminal, &frame.cursor)) {
            keep(states, number, &frame);
        }
    }
    if (returns) {
        tokens_push(&states->pending, frame.parent);
    }
}

/* Adds the frames that can read next, from `frame` on. */
static void follow(struct states *states, int32_t frame) {
    struct tokens *pending = &states->pending;
    pending->count = 0;
    tokens_push(pending, frame);
    while (pending->count > 0 && !is_full(states)) {
        int32_t number = pending->ids[--pending->count];
        if (number == NO_FRAME) {
            states->list.ids[0] = true;
        } else if (is_first_visit(states, number)) {
            expand(states, number);
        }
        if (states->list.ids[0] && states->visits > MAX_VISITS) {
            return;
        }
    }
}

void states_init(struct states *states, const struct rules *rules) {
    *states = (struct states){rules, .step_count = ROW_LENGTH, .step_capacity = ROW_LENGTH};
    states->steps = memory_new(ROW_LENGTH, sizeof *states->steps);
    begin_state(states);
    tokens_push(&states->list, NO_FRAME); /* which no real state has: this one takes UNKNOWN_STATE's number */
    end_state(states);
    begin_state(states);
    end_state(states);
}

void states_free(struct states *states) {
    interner_free(&states->frames);
    interner_free(&states->lists);
    free(states->rows);
    free(states->steps);
    tokens_free(&states->list);
    tokens_free(&states->heavy);
    tokens_free(&states->pending);
    free(states->seen);
}

size_t states_bytes(const struct states *states) {
    return interner_bytes(&states->frames) + interner_bytes(&states->lists) +
           states->frames.count * sizeof *states->seen + states->step_count * sizeof *states->steps;
}

int32_t states_from(struct states *states, int32_t frame) {
    begin_state(states);
    follow(states, frame);
    return end_state(states);
}

int32_t states_start(struct states *states) {
    return states_from(states, add_frame(states, (struct frame){NO_FRAME, states->rules->root}));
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

int32_t states_work_out(struct states *states, int32_t state, int byte) {
    struct state_view view = states_view(states, state);
    struct char_range alike = {0, ROW_LENGTH - 1};
    begin_state(states);
    for (size_t i = 0; i < view.count && !is_full(states); i++) {
        struct frame frame = states_frame(states, view.frames[i]);
        const struct rule *rule = &states->rules->all[frame.rule];
        if (rule->kind == RULE_SPACE && read_space(byte, &alike)) {
            follow(states, view.frames[i]);
        } else if (rule->terminal) {
            enum terminal_step step = terminal_read(rule->terminal, &frame.cursor, byte, &alike);
            if (step != TERMINAL_REFUSES) {
                follow(states, step == TERMINAL_CLOSES ? frame.parent : add_frame(states, frame));
            }
        }
    }
    int32_t next = end_state(states);
    int32_t *row = own_row(states, state);
    for (int32_t other = alike.first; other <= alike.last; other++) {
        row[other] = next;
    }
    return next;
}

int32_t states_after_token(struct states *states, int32_t state, int32_t token) {
    struct state_view view = states_view(states, state);
    begin_state(states);
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = states_frame(states, view.frames[i]);
        const struct rule *rule = &states->rules->all[frame.rule];
        if (rule->kind == RULE_TOKEN && rule->token == token) {
            follow(states, frame.parent);
        }
    }
    return end_state(states);
}

int32_t states_without_space(struct states *states, int32_t state) {
    struct state_view view = states_view(states, state);
    begin_state(states);
    states->list.ids[0] = view.may_end;
    for (size_t i = 0; i < view.count; i++) {
        if (states_frame(states, view.frames[i]).rule != WHITESPACE) {
            keep_once(states, view.frames[i]);
        }
    }
    return end_state(states);
}

int32_t states_of_frames(struct states *states, const int32_t *frames, size_t count) {
    begin_state(states);
    for (size_t i = 0; i < count; i++) {
        tokens_push(&states->list, frames[i]);
    }
    return end_state(states);
}

int32_t states_of_frame(struct states *states, struct frame frame) {
    return states_of_frames(states, &(int32_t){add_frame(states, frame)}, 1);
}

int32_t states_merge(struct states *states, const int32_t *parts, size_t count) {
    begin_state(states);
    for (size_t part = 0; part < count; part++) {
        struct state_view view = states_view(states, parts[part]);
        states->list.ids[0] |= view.may_end;
        for (size_t i = 0; i < view.count && !is_full(states); i++) {
            keep_once(states, view.frames[i]);
        }
    }
    return end_state(states);
}

/* `imported` has, for each frame, its new number plus one. False if the frame has to be imported first. */
static bool renumber(int32_t *frame, const int32_t *imported, struct tokens *pending) {
    if (*frame != NO_FRAME && !imported[*frame]) {
        tokens_push(pending, *frame);
        return false;
    }
    *frame = *frame == NO_FRAME ? NO_FRAME : imported[*frame] - 1;
    return true;
}

static int32_t import_frame(struct states *states, const struct states *from, int32_t number,
                            int32_t *imported) {
    struct tokens *pending = &states->pending;
    pending->count = 0;
    tokens_push(pending, number);
    while (pending->count > 0) {
        int32_t at = pending->ids[pending->count - 1];
        struct frame frame = states_frame(from, at);
        if (renumber(&frame.parent, imported, pending) &&
            (frame.rule != FORK || renumber(&frame.cursor.state, imported, pending))) {
            imported[at] = add_frame(states, frame) + 1;
            pending->count--;
        }
    }
    return imported[number] - 1;
}

void states_import(struct states *states, const struct states *from, int32_t *const *kept, size_t count) {
    int32_t *imported = memory_new(from->frames.count, sizeof *imported);
    for (size_t i = 0; i < count; i++) {
        struct state_view view = states_view(from, *kept[i]);
        begin_state(states);
        states->list.ids[0] = view.may_end;
        for (size_t frame = 0; frame < view.count; frame++) {
            tokens_push(&states->list, import_frame(states, from, view.frames[frame], imported));
        }
        *kept[i] = end_state(states);
    }
    free(imported);
}
