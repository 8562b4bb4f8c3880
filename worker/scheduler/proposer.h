/* A proposer drafts the next tokens of sequences, for speculative decoding. drafts.h decides how many of them
 * are worth a row. A wrong draft costs only time. */
#pragma once

#include <stdint.h>

enum {
    MAX_DRAFT_TOKENS = 64
};

/* The start of what a proposer keeps for one sequence. */
struct draft {
    void (*free)(struct draft *draft); /* called when the sequence ends */
    int length;
    int32_t tokens[MAX_DRAFT_TOKENS]; /* to follow the sequence's `tokens` */
    float chances[MAX_DRAFT_TOKENS];  /* that each is right, if those before it are */
};

struct sequence;

/* The start of each proposer's own struct. */
struct proposer {
    /* At most once a step, with all the sequences that it samples: renews their `draft`, which is NULL at
     * first, with up to `most_tokens`. A sequence's tokens only grow, by any number between calls. */
    void (*propose)(const struct proposer *proposer, struct sequence *const *sequences, int count,
                    int most_tokens);
};
