/* Parts an answer's text, as it arrives, into reasoning and the answer proper. The result does not depend on
 * where the pieces are cut. The markers, and the newlines that follow them, belong to neither part. */
#pragma once

#include "base/buffer.h"
#include "job/constraints.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

enum {
    MAX_THINKING_HELD = 32
};

/* Zeroed but for `phase`. */
struct thinking {
    enum thinking_phase phase;
    char held[MAX_THINKING_HELD]; /* what may become a marker, and white space before the first */
    size_t held_length;
    size_t matched; /* how much of that is the marker's */
};

static inline bool thinking_is_open(enum thinking_phase phase) {
    return phase == THINKING_OPENED || phase == THINKING_ON;
}

/* Appends what the piece settles to `reasoning` and `answer`. */
void thinking_feed(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer,
                   const struct buffer *piece);

/* At the end of the text: appends what was held back. */
void thinking_finish(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer);
