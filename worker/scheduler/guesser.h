/* Guesses a sequence's next tokens: those that followed an earlier occurrence of its last few. It learns how
 * often its guesses come true, whether or not they are used. */
#pragma once

#include <stdbool.h>

#include "base/tokens.h"

enum {
    MATCH_GRADES = 6
};

/* A zeroed one is new. */
struct guesser {
    int32_t *ends; /* [capacity] by the hash of a few tokens: the position after their latest occurrence */
    int capacity;
    int seen;   /* how many of the tokens */
    int source; /* where the guess starts among them, or 0 if there is none */
    int match;  /* how many tokens before `source` equal the last ones, up to a limit */
    float hits[MATCH_GRADES];
    float tries[MATCH_GRADES];
};

/* Takes in the tokens that are new. They are always the same sequence, which only grows. */
void guesser_update(struct guesser *guesser, const struct tokens *tokens);

/* The chance that token `index` of the guess is right, if those before it are. */
float guesser_chance(const struct guesser *guesser, int index);

/* Only if it has a chance. A guess that runs into the end of the tokens goes on by repeating itself. */
int32_t guesser_token(const struct guesser *guesser, const struct tokens *tokens, int index);

void guesser_free(struct guesser *guesser);
