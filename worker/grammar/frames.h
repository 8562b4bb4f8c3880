/* A frame is a place in a rule, with the frame to return to: a stack, of which others may share any tail.
 * Frames are numbered by an interner. */
#pragma once

#include "grammar/rules.h"

enum {
    NO_FRAME = -1,
    FORK = -1 /* in place of a rule: the frame returns to `parent`, and to the frame in `cursor.state` */
};

struct frame {
    int32_t parent; /* or NO_FRAME, where the text ends */
    int32_t rule;
    struct terminal_cursor cursor; /* for a sequence or a repeat, `state` counts the children done */
};

static inline int32_t frames_add(struct interner *frames, struct frame frame) {
    return interner_add(frames, &frame, sizeof frame);
}

static inline struct frame frames_get(const struct interner *frames, int32_t number) {
    return *(const struct frame *)interner_key(frames, number, NULL);
}

/* A frame that returns to both. */
static inline int32_t frames_fork(struct interner *frames, int32_t one, int32_t other) {
    return frames_add(frames, (struct frame){one, FORK, {other}});
}

/* Copies a frame and all that it returns to, and gives the copy's number. `copies` is zeroed at first, has an
 * entry for each frame of `from`, and serves all the calls for one pair of interners. */
int32_t frames_import(struct interner *frames, const struct interner *from, int32_t number, int32_t *copies);

/* These two are for frames that read. */
enum rule_weight frame_weigh(const struct rules *rules, const struct frame *frame);

/* Whether the frame is a terminal that nothing follows, unless after a closing quote. */
bool frame_reads_alone(const struct rules *rules, const struct frame *frame);
