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

void parse_set_init(struct parse_set *parse_set, const struct rules *rules) {
    *parse_set = (struct parse_set){.rules = rules};
    parse_set->returns = memory_new(rules->count, sizeof *parse_set->returns);
    for (size_t rule = 0; rule < rules->count; rule++) {
        parse_set->returns[rule] = NOT_CALLED;
    }
}

void parse_set_free(struct parse_set *parse_set) {
    interner_free(&parse_set->frames);
    tokens_free(&parse_set->list);
    tokens_free(&parse_set->heavy);
    tokens_free(&parse_set->pending);
    tokens_free(&parse_set->called);
    free(parse_set->returns);
    free(parse_set->seen);
}

size_t parse_set_bytes(const struct parse_set *parse_set) {
    return interner_bytes(&parse_set->frames) + parse_set->seen_count * sizeof *parse_set->seen;
}

void parse_set_begin(struct parse_set *parse_set, bool may_end) {
    parse_set->list.count = 0;
    parse_set->heavy.count = 0;
    tokens_push(&parse_set->list, may_end);
    parse_set->round++;
    parse_set->weight = 0;
    parse_set->visits = 0;
}

static bool are_too_many(const struct parse_set *parse_set) {
    return parse_set->list.count - 1 > MAX_PARSES || parse_set->weight > MAX_TOTAL_WEIGHT ||
           parse_set->visits > MAX_VISITS;
}

static bool is_first_visit(struct parse_set *parse_set, int32_t frame) {
    while (parse_set->seen_count <= (size_t)frame) {
        parse_set->seen =
            memory_grow(parse_set->seen, &parse_set->seen_capacity, frame + 1, sizeof(uint64_t));
        parse_set->seen[parse_set->seen_count++] = 0;
    }
    bool is_first = parse_set->seen[frame] != parse_set->round;
    parse_set->seen[frame] = parse_set->round;
    return is_first;
}

/* False unless the list has a frame that differs from this one only in where it returns to. */
static bool share(struct parse_set *parse_set, const struct frame *frame) {
    for (size_t i = 0; i < parse_set->heavy.count; i++) {
        int32_t *listed = &parse_set->list.ids[parse_set->heavy.ids[i]];
        struct frame twin = frames_get(&parse_set->frames, *listed);
        if (twin.rule == frame->rule && memcmp(&twin.cursor, &frame->cursor, sizeof twin.cursor) == 0) {
            twin.parent = frames_fork(&parse_set->frames, twin.parent, frame->parent);
            *listed = frames_add(&parse_set->frames, twin);
            return true;
        }
    }
    return false;
}

static void add_to_list(struct parse_set *parse_set, int32_t number, const struct frame *frame) {
    enum rule_weight weight = frame_weigh(parse_set->rules, frame);
    if (weight > WEIGHT_OF_WORDS) {
        if (share(parse_set, frame)) {
            return;
        }
        tokens_push(&parse_set->heavy, parse_set->list.count);
        parse_set->weight += weight;
    }
    tokens_push(&parse_set->list, number);
}

void parse_set_keep(struct parse_set *parse_set, int32_t number) {
    if (!are_too_many(parse_set) && is_first_visit(parse_set, number)) {
        struct frame frame = frames_get(&parse_set->frames, number);
        add_to_list(parse_set, number, &frame);
    }
}

static void enter(struct parse_set *parse_set, int32_t parent, const struct rule *rule, int32_t child) {
    struct frame frame = {parent, parse_set->rules->children.ids[rule->first_child + child]};
    parse_set->visits++;
    tokens_push(&parse_set->pending, frames_add(&parse_set->frames, frame));
}

static void call(struct parse_set *parse_set, struct frame frame) {
    int32_t *returns = &parse_set->returns[frame.rule];
    if (*returns == NOT_CALLED) {
        tokens_push(&parse_set->called, frame.rule);
        *returns = frame.parent;
    } else {
        *returns = frames_fork(&parse_set->frames, *returns, frame.parent);
    }
}

/* Returns whether the rule may end here. A last child returns straight to its parent's parent. */
static bool expand_rule(struct parse_set *parse_set, int32_t number, struct frame frame) {
    const struct rule *rule = &parse_set->rules->all[frame.rule];
    int32_t done = frame.cursor.state;
    switch (rule->kind) {
    case RULE_CHOICE:
        for (int32_t child = rule->child_count - 1; child >= 0; child--) {
            enter(parse_set, frame.parent, rule, child);
        }
        return false;
    case RULE_SEQUENCE:
        if (rule->child_count > 0) {
            frame.cursor.state++;
            bool is_last = done + 1 == rule->child_count;
            enter(parse_set, is_last ? frame.parent : frames_add(&parse_set->frames, frame), rule, done);
        }
        return rule->child_count == 0;
    case RULE_REPEAT:
        if (done < rule->max) {
            frame.cursor.state += rule->max != UNLIMITED || done < rule->min;
            enter(parse_set, frames_add(&parse_set->frames, frame), rule, 0);
        }
        return done >= rule->min;
    case RULE_TERMINAL:
        if (terminal_may_go_on(rule->terminal, &frame.cursor)) {
            add_to_list(parse_set, number, &frame);
        }
        return terminal_may_end(rule->terminal, &frame.cursor);
    default:
        add_to_list(parse_set, number, &frame);
        return rule->kind == RULE_SPACE;
    }
}

static void expand(struct parse_set *parse_set, int32_t number) {
    struct frame frame = frames_get(&parse_set->frames, number);
    if (frame.rule == FORK) {
        parse_set->visits++;
        tokens_push(&parse_set->pending, frame.cursor.state);
        tokens_push(&parse_set->pending, frame.parent);
    } else if (parse_set->rules->all[frame.rule].is_declared) {
        call(parse_set, frame);
    } else if (expand_rule(parse_set, number, frame)) {
        tokens_push(&parse_set->pending, frame.parent);
    }
}

static void expand_pending(struct parse_set *parse_set) {
    struct tokens *pending = &parse_set->pending;
    while (pending->count > 0 && !are_too_many(parse_set)) {
        int32_t number = pending->ids[--pending->count];
        if (number == NO_FRAME) {
            parse_set->list.ids[0] = true;
        } else if (is_first_visit(parse_set, number)) {
            expand(parse_set, number);
        }
    }
    pending->count = 0;
}

void parse_set_follow(struct parse_set *parse_set, int32_t frame) {
    tokens_push(&parse_set->pending, frame);
    expand_pending(parse_set);
}

bool parse_set_finish(struct parse_set *parse_set) {
    for (size_t i = 0; i < parse_set->called.count; i++) {
        int32_t rule = parse_set->called.ids[i];
        enter(parse_set, parse_set->returns[rule], &parse_set->rules->all[rule], 0);
        parse_set->returns[rule] = NOT_CALLED;
        expand_pending(parse_set);
    }
    parse_set->called.count = 0;
    return !are_too_many(parse_set);
}
