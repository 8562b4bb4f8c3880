/* What a decode worker asks for: the blocks of `tokens` from `first_block` on.
 *
 *     first block: 4 | blocks in a piece: 4 | priority: 4 | the salt's length: 4 | adapter: 32 | salt |
 *     token ids: 4 each
 */
#pragma once

#include "job/job.h"
#include "model/model.h"

struct prefill_request {
    int first_block;
    int piece_blocks; /* the most in one frame */
    enum priority priority;
    struct buffer cache_salt;
    struct tokens tokens;         /* whole blocks */
    struct digest adapter_digest; /* zeroed for the model's own name */
    int adapter;                  /* this worker's number for it, once read */
};

void prefill_request_write(struct buffer *out, const struct prefill_request *prefill_request);

/* The size of the longest request that this worker can run. */
size_t prefill_request_max_bytes(const struct model_info *info);

/* Fills a zeroed request, which then owns its salt and tokens, and is one that this worker can run. */
bool prefill_request_read(struct prefill_request *prefill_request, const struct buffer *bytes,
                          const struct model_info *info, struct error *error);

/* A job whose prompt is the request's tokens, and which ends at its first token. */
struct job *prefill_request_job(const struct prefill_request *prefill_request);

void prefill_request_free(struct prefill_request *prefill_request);
