/* Gathers the frames that could read the next byte: one for each way to understand the text so far.
 *
 * Readings that begin one declared rule at the same byte go through it together, and part again when it ends;
 * so ambiguity does not multiply as an answer nests. Readings at one place in a string or a number likewise
 * share a frame. What is gathered depends on the calls alone, never on the frames' numbers. */
#pragma once

#include "grammar/frames.h"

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

void parse_set_init(struct parse_set *parse_set, const struct rules *rules);
void parse_set_free(struct parse_set *parse_set);
size_t parse_set_bytes(const struct parse_set *parse_set);

/* Empties the list. */
void parse_set_begin(struct parse_set *parse_set, bool may_end);

/* Adds the frame with this number, which is one that reads. */
void parse_set_keep(struct parse_set *parse_set, int32_t number);

/* Adds the frames that can read next, from `frame` on. */
void parse_set_follow(struct parse_set *parse_set, int32_t frame);

/* Completes the list. False, and the list is of no use, if the readings are too many. */
bool parse_set_finish(struct parse_set *parse_set);
