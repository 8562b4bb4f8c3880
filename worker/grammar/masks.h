/* Token bitmasks: the tokens that each state of the lazy DFA allows, computed on first use. */
#pragma once

#include "grammar/lazy_dfa.h"
#include "grammar/token_index.h"

struct masks {
    const struct token_index *index;
    struct lazy_dfa dfa;
    struct mask **by_state;
    size_t known; /* entries of `by_state` */
    size_t capacity;
    size_t bytes;
    struct tokens parts; /* scratch */
    struct tokens frames;
    struct tokens found;
    uint32_t *uncut; /* [word_count] */
};

void masks_init(struct masks *masks, const struct token_index *index, const struct rules *rules);
void masks_free(struct masks *masks);
size_t masks_bytes(const struct masks *masks);

/* Returns whether it allowed any. */
bool masks_fill(struct masks *masks, int32_t state, uint32_t *allowed);

/* DEAD_STATE exactly if the mask lacks `token`, which is in the index. */
int32_t masks_advance(struct masks *masks, int32_t state, int32_t token);
