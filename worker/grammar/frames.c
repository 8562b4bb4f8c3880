#include "grammar/frames.h"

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
