/* A DFA over bytes for a whole grammar, built lazily. A state is a parse set. Those are interned, so a state
 * is a number and its transitions are cached in a table. */
#pragma once

#include "grammar/parse_set.h"

/* These have no frames. */
enum {
    UNKNOWN_STATE, /* in the table: not computed yet */
    DEAD_STATE,
    OVERFLOWED_STATE, /* there were too many parses. Every byte leads back here */
    FIRST_ORDINARY_STATE
};

/* Valid until a state is added. */
struct state_view {
    bool may_end;
    const int32_t *frames;
    size_t count;
};

struct lazy_dfa {
    const struct rules *rules;
    struct parse_set parse_set; /* has the frames */
    struct interner lists;
    uint32_t *rows; /* by state: where its 256 steps are in `steps`. The row at 0 is all unknown. */
    size_t row_capacity;
    int32_t *steps;
    size_t step_count;
    size_t step_capacity;
};

void lazy_dfa_init(struct lazy_dfa *dfa, const struct rules *rules);
void lazy_dfa_free(struct lazy_dfa *dfa);
size_t lazy_dfa_bytes(const struct lazy_dfa *dfa);

struct state_view lazy_dfa_view(const struct lazy_dfa *dfa, int32_t state);

static inline struct frame lazy_dfa_frame(const struct lazy_dfa *dfa, int32_t frame) {
    return frames_get(&dfa->parse_set.frames, frame);
}

int32_t lazy_dfa_start(struct lazy_dfa *dfa);

/* The state whose frames are the closure of `frame`. */
int32_t lazy_dfa_from(struct lazy_dfa *dfa, int32_t frame);

/* The slow half of lazy_dfa_after_byte. */
int32_t lazy_dfa_compute_step(struct lazy_dfa *dfa, int32_t state, int byte);

static inline int32_t lazy_dfa_after_byte(struct lazy_dfa *dfa, int32_t state, uint8_t byte) {
    int32_t next = dfa->steps[dfa->rows[state] + byte];
    return next != UNKNOWN_STATE ? next : lazy_dfa_compute_step(dfa, state, byte);
}

/* Steps the frames that ask for this very token. */
int32_t lazy_dfa_after_token(struct lazy_dfa *dfa, int32_t state, int32_t token);

static inline bool lazy_dfa_is_space(int byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* The same state, without the frames that skip whitespace. */
int32_t lazy_dfa_without_space(struct lazy_dfa *dfa, int32_t state);

/* The state of just these reading frames. `frames` is not inside a view. */
int32_t lazy_dfa_of_frames(struct lazy_dfa *dfa, const int32_t *frames, size_t count);
int32_t lazy_dfa_of_frame(struct lazy_dfa *dfa, struct frame frame);

int32_t lazy_dfa_merge(struct lazy_dfa *dfa, const int32_t *parts, size_t count);

/* Copies states from another set for the same rules, and changes each number to that of its copy. */
void lazy_dfa_import(struct lazy_dfa *dfa, const struct lazy_dfa *from, int32_t *const *kept, size_t count);
