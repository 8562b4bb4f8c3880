/* The states of a grammar, found as they are needed. A state is a list of readings. Lists are interned, so a
 * state is a number and its steps can be remembered in a table. */
#pragma once

#include "grammar/readings.h"

/* These have no frames. */
enum {
    UNKNOWN_STATE, /* in the table: not worked out yet */
    DEAD_STATE,
    OVERFLOWED_STATE, /* the readings were too many. Every byte leads back here: none is known to be wrong */
    FIRST_ORDINARY_STATE
};

/* Valid until a state is added. */
struct state_view {
    bool may_end;
    const int32_t *frames;
    size_t count;
};

struct states {
    const struct rules *rules;
    struct readings readings; /* has the frames */
    struct interner lists;
    uint32_t *rows; /* by state: where its 256 steps are in `steps`. The row at 0 is all unknown. */
    size_t row_capacity;
    int32_t *steps;
    size_t step_count;
    size_t step_capacity;
};

void states_init(struct states *states, const struct rules *rules);
void states_free(struct states *states);
size_t states_bytes(const struct states *states);

struct state_view states_view(const struct states *states, int32_t state);

static inline struct frame states_frame(const struct states *states, int32_t frame) {
    return frames_get(&states->readings.frames, frame);
}

int32_t states_start(struct states *states);

/* The state of all that can read next, from `frame` on. */
int32_t states_from(struct states *states, int32_t frame);

/* The slow half of states_after_byte. */
int32_t states_work_out(struct states *states, int32_t state, int byte);

static inline int32_t states_after_byte(struct states *states, int32_t state, uint8_t byte) {
    int32_t next = states->steps[states->rows[state] + byte];
    return next != UNKNOWN_STATE ? next : states_work_out(states, state, byte);
}

/* Steps the frames that ask for this very token. */
int32_t states_after_token(struct states *states, int32_t state, int32_t token);

static inline bool states_is_space(int byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Lets no more whitespace be skipped here. */
int32_t states_without_space(struct states *states, int32_t state);

/* The state of just these frames, which read. `frames` is not inside a view. */
int32_t states_of_frames(struct states *states, const int32_t *frames, size_t count);
int32_t states_of_frame(struct states *states, struct frame frame);

int32_t states_merge(struct states *states, const int32_t *parts, size_t count);

/* Copies states from another set for the same rules, and changes each number to that of its copy. */
void states_import(struct states *states, const struct states *from, int32_t *const *kept, size_t count);
