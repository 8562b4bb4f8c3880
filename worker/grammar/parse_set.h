/* The parser: a pushdown automaton with a graph-structured stack, as in GLL. A parse set is the frames that
 * could read the next byte, one for each parse of the text so far.
 *
 * Parses that enter one declared rule at the same byte share its frames until it ends, so ambiguity does not
 * multiply as an answer nests. Parses at the same place in a string or a number share a frame too. The set
 * depends on the calls alone, never on the frames' numbers. */
#pragma once

#include "grammar/rules.h"

/* A frame is a position in a rule, and the frame to return to. Stacks may share their tails. Frames are
 * numbered by an interner. */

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

/* These two are for reading frames: those at a terminal, a token or whitespace. */
enum rule_weight frame_weigh(const struct rules *rules, const struct frame *frame);

/* Whether the frame is a terminal that nothing follows, unless after a closing quote. */
bool frame_reads_alone(const struct rules *rules, const struct frame *frame);

enum {
    MAX_PARSES = 8192
};

struct parse_set {
    const struct rules *rules;
    struct interner frames;
    struct tokens list; /* whether the text may end, and then the frames */

    struct tokens heavy;   /* where in `list` the strings and numbers are */
    struct tokens pending; /* frames to expand */
    struct tokens called;  /* declared rules to enter, once all their callers are known */
    int32_t *returns;      /* by rule: where those return to */
    uint64_t *seen;        /* by frame: the last `round` to meet it */
    size_t seen_count;
    size_t seen_capacity;
    uint64_t round;
    int weight; /* of the heavy ones */
    int visits;
};

void parse_set_init(struct parse_set *set, const struct rules *rules);
void parse_set_free(struct parse_set *set);
size_t parse_set_bytes(const struct parse_set *set);

/* Empties the list. */
void parse_set_begin(struct parse_set *set, bool may_end);

/* Adds a reading frame as it is. */
void parse_set_keep(struct parse_set *set, int32_t number);

/* Adds the closure of `frame`: the reading frames that it leads to without input. */
void parse_set_follow(struct parse_set *set, int32_t frame);

/* Completes the list. False, and the list is of no use, if there are too many parses. */
bool parse_set_finish(struct parse_set *set);
