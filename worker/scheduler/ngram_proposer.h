/* Guesses a sequence's next tokens: those that followed an earlier occurrence of its last few. It learns how
 * often its guesses come true, whether or not they are used. */
#pragma once

#include <stdbool.h>

#include "base/tokens.h"

enum {
    MATCH_GRADES = 6
};

/* A zeroed one is new. */
struct ngram_proposer {
    int32_t *ends; /* [capacity] by the hash of a few tokens: the position after their latest occurrence */
    int capacity;
    int seen;   /* how many of the tokens */
    int source; /* where the guess starts among them, or 0 if there is none */
    int match;  /* how many tokens before `source` equal the last ones, up to a limit */
    float hits[MATCH_GRADES];
    float tries[MATCH_GRADES];
};

/* Takes in the tokens that are new. They are always the same sequence, which only grows. */
void ngram_proposer_update(struct ngram_proposer *ngram_proposer, const struct tokens *tokens);

/* The chance that token `index` of the guess is right, if those before it are. */
float ngram_proposer_chance(const struct ngram_proposer *ngram_proposer, int index);

/* Only if it has a chance. A guess that runs into the end of the tokens goes on by repeating itself. */
int32_t ngram_proposer_token(const struct ngram_proposer *ngram_proposer, const struct tokens *tokens,
                             int index);

void ngram_proposer_free(struct ngram_proposer *ngram_proposer);
