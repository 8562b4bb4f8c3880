/* What a decode worker asks for: the blocks of `tokens` from `first_block` on.
 *
 *     first block: 4 | blocks in a piece: 4 | priority: 4 | the salt's length: 4 | adapter: 32 | salt |
 *     token ids: 4 each
 */
#pragma once

#include "job/job.h"
#include "model/model.h"

struct order {
    int first_block;
    int piece_blocks; /* the most in one frame */
    enum priority priority;
    struct buffer cache_salt;
    struct tokens tokens;         /* whole blocks */
    struct digest adapter_digest; /* zeroed for the model's own name */
    int adapter;                  /* this worker's number for it, once read */
};

void order_write(struct buffer *out, const struct order *order);

/* The size of the longest order that this worker can run. */
size_t order_max_bytes(const struct model_facts *facts);

/* Fills a zeroed order, which then owns its salt and tokens, and is one that this worker can run. */
bool order_read(struct order *order, const struct buffer *bytes, const struct model_facts *facts,
                struct error *error);

/* A job whose prompt is the order's tokens, and which ends at its first token. */
struct job *order_job(const struct order *order);

void order_free(struct order *order);
