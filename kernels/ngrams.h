/* Embeddings of the n-grams that end at a row, by hashing, for C and for CUDA C++. */
#pragma once

#include <stdint.h>

#include "kernels/kv_layout.h"
#include "kernels/scalar_math.h"

enum {
    MAX_NGRAM_SIZE = 8,
    MAX_NGRAM_HEADS = 32,
    NGRAM_STATE_SIZE = 16,
};

/* Each length from 2 to `size` has as many of the heads, the shortest first. Head h takes the XOR of its
 * n-gram's tokens, each times its multiplier, modulo head_rows[h]. Its rows follow the earlier heads'. */
struct ngram_hash {
    int64_t multipliers[MAX_NGRAM_SIZE]; /* the row's own token's first. No product overflows */
    int64_t head_rows[MAX_NGRAM_HEADS];
    int size;
    int heads;
    int separator; /* stands for the tokens before the sequence, and for those before an earlier separator */
};

/* out [heads, the table's width] = each head's row of the table. */
struct ngram_embedding {
    const struct weight *table; /* as for `embed` */
    struct ngram_hash hash;
    struct kv_pool *pool;
    int state; /* one slice of NGRAM_STATE_SIZE: 1 + each of the latest tokens, the latest first */
};

/* `tokens` are the row's own and then those before it, with -1 for those before the sequence. */
SHARED_FUNCTION int ngram_table_row(const struct ngram_hash *hash, const int tokens[MAX_NGRAM_SIZE],
                                    int head) {
    int length = 2 + head / (hash->heads / (hash->size - 1));
    int64_t mixed = tokens[0] * hash->multipliers[0];
    bool has_ended = false;
    for (int back = 1; back < MAX_NGRAM_SIZE; back++) {
        has_ended = has_ended || tokens[back] < 0 || tokens[back] == hash->separator;
        mixed ^= back < length ? (has_ended ? hash->separator : tokens[back]) * hash->multipliers[back] : 0;
    }
    int64_t row = 0;
    for (int i = 0; i < MAX_NGRAM_HEADS; i++) {
        row += i < head ? hash->head_rows[i] : 0;
    }
    return (int)(row + mixed % hash->head_rows[head]);
}

/* The token that is `back` positions before a span's first, from its state, which may be NULL. */
SHARED_FUNCTION int ngram_earlier_token(const float *state, int back) {
    return state ? (int)state[back - 1] - 1 : -1;
}
