#include "grammar/parse_set.h"

#include <string.h>

#include "base/memory.h"

/* `copies` has each new number plus one. False if the frame has to be copied first. */
static bool renumber(int32_t *frame, const int32_t *copies, struct tokens *pending) {
    if (*frame != NO_FRAME && !copies[*frame]) {
        tokens_push(pending, *frame);
        return false;
    }
    *frame = *frame == NO_FRAME ? NO_FRAME : copies[*frame] - 1;
    return true;
}

/* Not by recursion, since a stack is as deep as the answer nests. */
int32_t frames_import(struct interner *frames, const struct interner *from, int32_t number, int32_t *copies) {
    struct tokens pending = {0};
    tokens_push(&pending, number);
    while (pending.count > 0) {
        int32_t at = pending.ids[pending.count - 1];
        struct frame frame = frames_get(from, at);
        if (renumber(&frame.parent, copies, &pending) &&
            (frame.rule != FORK || renumber(&frame.cursor.state, copies, &pending))) {
            copies[at] = frames_add(frames, frame) + 1;
            pending.count--;
        }
    }
    tokens_free(&pending);
    return copies[number] - 1;
}

enum rule_weight frame_weigh(const struct rules *rules, const struct frame *frame) {
    const struct rule *rule = &rules->all[frame->rule];
    bool awaits_quote = rule->terminal && !terminal_has_begun(rule->terminal, &frame->cursor);
    if (awaits_quote) {
        return WEIGHT_OF_WORDS;
    }
    bool is_narrow = rule->weight == WEIGHT_OF_PATTERN && rule->terminal && rule->terminal->is_quoted &&
                     terminal_is_narrow(rule->terminal, &frame->cursor);
    return is_narrow ? WEIGHT_OF_VALUE : rule->weight;
}

bool frame_reads_alone(const struct rules *rules, const struct frame *frame) {
    const struct terminal *terminal = rules->all[frame->rule].terminal;
    return terminal && (terminal->is_quoted || frame->parent == NO_FRAME);
}

enum {
    MAX_VISITS = 8 * MAX_PARSES,
    NOT_CALLED = NO_FRAME - 1
};

void parse_set_init(struct parse_set *set, const struct rules *rules) {
    *set = (struct parse_set){.rules = rules};
    set->returns = memory_new(rules->count, sizeof *set->returns);
    for (size_t rule = 0; rule < rules->count; rule++) {
        set->returns[rule] = NOT_CALLED;
    }
}

void parse_set_free(struct parse_set *set) {
    interner_free(&set->frames);
    tokens_free(&set->list);
    tokens_free(&set->heavy);
    tokens_free(&set->pending);
    tokens_free(&set->called);
    free(set->returns);
    free(set->seen);
}

size_t parse_set_bytes(const struct parse_set *set) {
    return interner_bytes(&set->frames) + set->seen_count * sizeof *set->seen;
}

void parse_set_begin(struct parse_set *set, bool may_end) {
    set->list.count = 0;
    set->heavy.count = 0;
    tokens_push(&set->list, may_end);
    set->round++;
    set->weight = 0;
    set->visits = 0;
}

static bool are_too_many(const struct parse_set *set) {
    return set->list.count - 1 > MAX_PARSES || set->weight > MAX_TOTAL_WEIGHT || set->visits > MAX_VISITS;
}

static bool is_first_visit(struct parse_set *set, int32_t frame) {
    while (set->seen_count <= (size_t)frame) {
        set->seen = memory_grow(set->seen, &set->seen_capacity, frame + 1, sizeof(uint64_t));
        set->seen[set->seen_count++] = 0;
    }
    bool is_first = set->seen[frame] != set->round;
    set->seen[frame] = set->round;
    return is_first;
}

/* False unless the list has a frame that differs from this one only in where it returns to. */
static bool share(struct parse_set *set, const struct frame *frame) {
    for (size_t i = 0; i < set->heavy.count; i++) {
        int32_t *listed = &set->list.ids[set->heavy.ids[i]];
        struct frame twin = frames_get(&set->frames, *listed);
        if (twin.rule == frame->rule && memcmp(&twin.cursor, &frame->cursor, sizeof twin.cursor) == 0) {
            twin.parent = frames_fork(&set->frames, twin.parent, frame->parent);
            *listed = frames_add(&set->frames, twin);
            return true;
        }
    }
    return false;
}

static void add_to_list(struct parse_set *set, int32_t number, const struct frame *frame) {
    enum rule_weight weight = frame_weigh(set->rules, frame);
    if (weight > WEIGHT_OF_WORDS) {
        if (share(set, frame)) {
            return;
        }
        tokens_push(&set->heavy, set->list.count);
        set->weight += weight;
    }
    tokens_push(&set->list, number);
}

void parse_set_keep(struct parse_set *set, int32_t number) {
    if (!are_too_many(set) && is_first_visit(set, number)) {
        struct frame frame = frames_get(&set->frames, number);
        add_to_list(set, number, &frame);
    }
}

static void enter(struct parse_set *set, int32_t parent, const struct rule *rule, int32_t child) {
    struct frame frame = {parent, set->rules->children.ids[rule->first_child + child]};
    set->visits++;
    tokens_push(&set->pending, frames_add(&set->frames, frame));
}

static void call(struct parse_set *set, struct frame frame) {
    int32_t *returns = &set->returns[frame.rule];
    if (*returns == NOT_CALLED) {
        tokens_push(&set->called, frame.rule);
        *returns = frame.parent;
    } else {
        *returns = frames_fork(&set->frames, *returns, frame.parent);
    }
}

/* Returns whether the rule may end here. A last child returns straight to its parent's parent. */
static bool expand_rule(struct parse_set *set, int32_t number, struct frame frame) {
    const struct rule *rule = &set->rules->all[frame.rule];
    int32_t done = frame.cursor.state;
    switch (rule->kind) {
    case RULE_CHOICE:
        for (int32_t child = rule->child_count - 1; child >= 0; child--) {
            enter(set, frame.parent, rule, child);
        }
        return false;
    case RULE_SEQUENCE:
        if (rule->child_count > 0) {
            frame.cursor.state++;
            bool is_last = done + 1 == rule->child_count;
            enter(set, is_last ? frame.parent : frames_add(&set->frames, frame), rule, done);
        }
        return rule->child_count == 0;
    case RULE_REPEAT:
        if (done < rule->max) {
            frame.cursor.state += rule->max != UNLIMITED || done < rule->min;
            enter(set, frames_add(&set->frames, frame), rule, 0);
        }
        return done >= rule->min;
    case RULE_TERMINAL:
        if (terminal_may_go_on(rule->terminal, &frame.cursor)) {
            add_to_list(set, number, &frame);
        }
        return terminal_may_end(rule->terminal, &frame.cursor);
    default:
        add_to_list(set, number, &frame);
        return rule->kind == RULE_SPACE;
    }
}

static void expand(struct parse_set *set, int32_t number) {
    struct frame frame = frames_get(&set->frames, number);
    if (frame.rule == FORK) {
        set->visits++;
        tokens_push(&set->pending, frame.cursor.state);
        tokens_push(&set->pending, frame.parent);
    } else if (set->rules->all[frame.rule].is_declared) {
        call(set, frame);
    } else if (expand_rule(set, number, frame)) {
        tokens_push(&set->pending, frame.parent);
    }
}

static void expand_pending(struct parse_set *set) {
    struct tokens *pending = &set->pending;
    while (pending->count > 0 && !are_too_many(set)) {
        int32_t number = pending->ids[--pending->count];
        if (number == NO_FRAME) {
            set->list.ids[0] = true;
        } else if (is_first_visit(set, number)) {
            expand(set, number);
        }
    }
    pending->count = 0;
}

void parse_set_follow(struct parse_set *set, int32_t frame) {
    tokens_push(&set->pending, frame);
    expand_pending(set);
}

bool parse_set_finish(struct parse_set *set) {
    for (size_t i = 0; i < set->called.count; i++) {
        int32_t rule = set->called.ids[i];
        enter(set, set->returns[rule], &set->rules->all[rule], 0);
        set->returns[rule] = NOT_CALLED;
        expand_pending(set);
    }
    set->called.count = 0;
    return !are_too_many(set);
}
