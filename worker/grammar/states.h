/* The states of a grammar, found as they are needed.
 *
 * A frame is a place in a rule, with the frame to return to. A state is the list of the frames that could
 * read the next byte: one for each way to understand the text so far. Both are interned, so a state is a
 * number and its steps can be remembered in a table.
 *
 * Readings that are at one place in one string or number share a frame, which returns to all their parents.
 *
 * Any one frame can finish the text. So where they are too many, the later ones are dropped: fewer texts
 * are allowed, and all are still valid. Their order depends on the text alone, never on their numbers. */
#pragma once

#include "grammar/rules.h"

enum {
    UNKNOWN_STATE, /* in the table: not worked out yet */
    DEAD_STATE,
    NO_FRAME = -1,
    FORK = -1 /* in place of a rule: the frame returns to `parent`, and to the frame in `cursor.state` */
};

struct frame {
    int32_t parent; /* or NO_FRAME, where the text ends */
    int32_t rule;
    struct terminal_cursor cursor; /* for a sequence or a repeat, `state` counts the children done */
};

/* Valid until a state is added. */
struct state_view {
    bool may_end;
    const int32_t *frames;
    size_t count;
};

struct states {
    const struct rules *rules;
    struct interner frames;
    struct interner lists;
    uint32_t *rows; /* by state: where its 256 steps are in `steps`. The row at 0 is all unknown. */
    size_t row_capacity;
    int32_t *steps;
    size_t step_count;
    size_t step_capacity;
    /* For the state being made: */
    struct tokens list;
    struct tokens heavy; /* where in `list` the strings and numbers are */
    struct tokens pending;
    uint64_t *seen; /* by frame: the last `round` to meet it */
    size_t seen_capacity;
    uint64_t round;
    int weight;
    int visits;
};

void states_init(struct states *states, const struct rules *rules);
void states_free(struct states *states);
size_t states_bytes(const struct states *states);

int32_t states_start(struct states *states);
int32_t states_from(struct states *states, int32_t frame);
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

int32_t states_of_frame(struct states *states, struct frame frame);

/* `frames` is not inside a view. */
int32_t states_of_frames(struct states *states, const int32_t *frames, size_t count);
int32_t states_merge(struct states *states, const int32_t *parts, size_t count);

/* Copies states from another set for the same rules, and changes each number to that of its copy. */
void states_import(struct states *states, const struct states *from, int32_t *const *kept, size_t count);

struct state_view states_view(const struct states *states, int32_t state);
struct frame states_frame(const struct states *states, int32_t frame);
enum rule_weight states_weigh(const struct states *states, const struct frame *frame);

/* Whether the frame is a terminal that nothing follows, unless after a closing quote. */
bool states_reads_alone(const struct states *states, const struct frame *frame);
