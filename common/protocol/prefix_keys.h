/* Hashes of the prefixes of a job's prompt, made from its JSON alone. Jobs that share a key share that much
 * of their prompt, so any worker can route for any model, with no tokenizer and in bounded time. */
#pragma once

#include <stdint.h>

#include "protocol/job_body.h"

/* Keys are 32 tokens apart at first and a sixth of the depth later, up to about 130,000 tokens. */
enum {
    MAX_PREFIX_KEYS = 48
};

/* Lengths are estimates: a token for each token id, and for each four bytes of text. */
struct prefix_keys {
    int count;
    int tokens; /* of the whole prompt */
    uint64_t keys[MAX_PREFIX_KEYS];
};

/* NULL, and whatever is not a job, has no keys. `adapter` is the name of the job's, or NULL. */
void prefix_keys_read(struct prefix_keys *keys, const struct job_body *body, const char *adapter);

/* How many tokens the first `depth` keys cover. */
int prefix_keys_tokens(int depth);

/* How many leading keys the two share. */
int prefix_keys_common(const struct prefix_keys *left, const struct prefix_keys *right);
