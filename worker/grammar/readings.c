#include "grammar/readings.h"

#include <string.h>

#include "base/memory.h"

enum {
    MAX_VISITS = 8 * MAX_READINGS,
    NOT_CALLED = NO_FRAME - 1
};

void readings_init(struct readings *readings, const struct rules *rules) {
    *readings = (struct readings){.rules = rules};
    readings->returns = memory_new(rules->count, sizeof *readings->returns);
    for (size_t rule = 0; rule < rules->count; rule++) {
        readings->returns[rule] = NOT_CALLED;
    }
}

void readings_free(struct readings *readings) {
    interner_free(&readings->frames);
    tokens_free(&readings->list);
    tokens_free(&readings->heavy);
    tokens_free(&readings->pending);
    tokens_free(&readings->called);
    free(readings->returns);
    free(readings->seen);
}

size_t readings_bytes(const struct readings *readings) {
    return interner_bytes(&readings->frames) + readings->seen_count * sizeof *readings->seen;
}

void readings_begin(struct readings *readings, bool may_end) {
    readings->list.count = 0;
    readings->heavy.count = 0;
    tokens_push(&readings->list, may_end);
    readings->round++;
    readings->weight = 0;
    readings->visits = 0;
}

static bool are_too_many(const struct readings *readings) {
    return readings->list.count - 1 > MAX_READINGS || readings->weight > MAX_TOTAL_WEIGHT ||
           readings->visits > MAX_VISITS;
}

static bool is_first_visit(struct readings *readings, int32_t frame) {
    while (readings->seen_count <= (size_t)frame) {
        readings->seen = memory_grow(readings->seen, &readings->seen_capacity, frame + 1, sizeof(uint64_t));
        readings->seen[readings->seen_count++] = 0;
    }
    bool is_first = readings->seen[frame] != readings->round;
    readings->seen[frame] = readings->round;
    return is_first;
}

/* False unless the list has a frame that differs from this one only in where it returns to. */
static bool share(struct readings *readings, const struct frame *frame) {
    for (size_t i = 0; i < readings->heavy.count; i++) {
        int32_t *listed = &readings->list.ids[readings->heavy.ids[i]];
        struct frame twin = frames_get(&readings->frames, *listed);
        if (twin.rule == frame->rule && memcmp(&twin.cursor, &frame->cursor, sizeof twin.cursor) == 0) {
            twin.parent = frames_fork(&readings->frames, twin.parent, frame->parent);
            *listed = frames_add(&readings->frames, twin);
            return true;
        }
    }
    return false;
}

static void add_to_list(struct readings *readings, int32_t number, const struct frame *frame) {
    enum rule_weight weight = frame_weigh(readings->rules, frame);
    if (weight > WEIGHT_OF_WORDS) {
        if (share(readings, frame)) {
            return;
        }
        tokens_push(&readings->heavy, readings->list.count);
        readings->weight += weight;
    }
    tokens_push(&readings->list, number);
}

void readings_keep(struct readings *readings, int32_t number) {
    if (!are_too_many(readings) && is_first_visit(readings, number)) {
        struct frame frame = frames_get(&readings->frames, number);
        add_to_list(readings, number, &frame);
    }
}

static void enter(struct readings *readings, int32_t parent, const struct rule *rule, int32_t child) {
    struct frame frame = {parent, readings->rules->children.ids[rule->first_child + child]};
    readings->visits++;
    tokens_push(&readings->pending, frames_add(&readings->frames, frame));
}

static void call(struct readings *readings, struct frame frame) {
    int32_t *returns = &readings->returns[frame.rule];
    if (*returns == NOT_CALLED) {
        tokens_push(&readings->called, frame.rule);
        *returns = frame.parent;
    } else {
        *returns = frames_fork(&readings->frames, *returns, frame.parent);
    }
}

/* Returns whether the rule may end here. A last child returns straight to its parent's parent. */
static bool expand_rule(struct readings *readings, int32_t number, struct frame frame) {
    const struct rule *rule = &readings->rules->all[frame.rule];
    int32_t done = frame.cursor.state;
    switch (rule->kind) {
    case RULE_CHOICE:
        for (int32_t child = rule->child_count - 1; child >= 0; child--) {
            enter(readings, frame.parent, rule, child);
        }
        return false;
    case RULE_SEQUENCE:
        if (rule->child_count > 0) {
            frame.cursor.state++;
            bool is_last = done + 1 == rule->child_count;
            enter(readings, is_last ? frame.parent : frames_add(&readings->frames, frame), rule, done);
        }
        return rule->child_count == 0;
    case RULE_REPEAT:
        if (done < rule->max) {
            frame.cursor.state += rule->max != UNLIMITED || done < rule->min;
            enter(readings, frames_add(&readings->frames, frame), rule, 0);
        }
        return done >= rule->min;
    case RULE_TERMINAL:
        if (terminal_may_go_on(rule->terminal, &frame.cursor)) {
            add_to_list(readings, number, &frame);
        }
        return terminal_may_end(rule->terminal, &frame.cursor);
    default:
        add_to_list(readings, number, &frame);
        return rule->kind == RULE_SPACE;
    }
}

static void expand(struct readings *readings, int32_t number) {
    struct frame frame = frames_get(&readings->frames, number);
    if (frame.rule == FORK) {
        readings->visits++;
        tokens_push(&readings->pending, frame.cursor.state);
        tokens_push(&readings->pending, frame.parent);
    } else if (readings->rules->all[frame.rule].is_declared) {
        call(readings, frame);
    } else if (expand_rule(readings, number, frame)) {
        tokens_push(&readings->pending, frame.parent);
    }
}

static void expand_pending(struct readings *readings) {
    struct tokens *pending = &readings->pending;
    while (pending->count > 0 && !are_too_many(readings)) {
        int32_t number = pending->ids[--pending->count];
        if (number == NO_FRAME) {
            readings->list.ids[0] = true;
        } else if (is_first_visit(readings, number)) {
            expand(readings, number);
        }
    }
    pending->count = 0;
}

void readings_follow(struct readings *readings, int32_t frame) {
    tokens_push(&readings->pending, frame);
    expand_pending(readings);
}

bool readings_finish(struct readings *readings) {
    for (size_t i = 0; i < readings->called.count; i++) {
        int32_t rule = readings->called.ids[i];
        enter(readings, readings->returns[rule], &readings->rules->all[rule], 0);
        readings->returns[rule] = NOT_CALLED;
        expand_pending(readings);
    }
    readings->called.count = 0;
    return !are_too_many(readings);
}
