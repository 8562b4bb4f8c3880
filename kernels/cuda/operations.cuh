/* The operations of kernels/backend.h, a file for each. They only launch. */
#pragma once

#include "kernels/cuda/layout.cuh"

void cuda_embed(step *step, activation *out, const embedding *embedding);
void cuda_rope_table(step *step, activation *out, const weight *frequencies, float magnitude);
void cuda_norm(step *step, activation *out, const activation *in, const struct norm *norm);
void cuda_elementwise(step *step, activation *out, const struct elementwise *args);
void cuda_weigh_streams(step *step, activation *out, const stream_weighing *args);
void cuda_mix_streams(step *step, activation *out, const stream_mixing *args);
void cuda_match_streams(step *step, activation *out, const stream_matching *args);
void cuda_embed_ngrams(step *step, activation *out, const ngram_embedding *args);
void cuda_convolve(step *step, activation *out, const convolution *convolution);
void cuda_scan(step *step, activation *out, const scan *scan);
void cuda_matmul(step *step, activation *out, const activation *in, const weight *matrix, const weight *bias,
                 epilogue epilogue);
void cuda_rope_store_kv(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                        const rope_args *rope_args);
void cuda_mla_store_kv(step *step, activation *queries, kv_pool *pool, int layer, const mla *mla);
void cuda_attend(step *step, activation *out, const activation *queries, const kv_pool *pool, int layer,
                 float scale, int window, const weight *sinks);
void cuda_compress(step *step, activation *out, const compress_args *args);
void cuda_rope_heads(step *step, activation *out, const rope_heads_args *args);
void cuda_choose_entries(step *step, activation *out, const choose_entries_args *args);
void cuda_attend_sparse(step *step, activation *out, const attend_sparse_args *args);
void cuda_moe(step *step, activation *out, const activation *in, const activation *scores,
              const experts *experts);
void cuda_add_from_host(step *step, activation *out, const activation *in, const activation *scores,
                        host_function *function, void *context);
void cuda_gather(step *step, activation *out, const activation *in);

/* For cuda_norm. */
void group_norm_launch(step *step, activation *out, const activation *in, const struct norm *norm);

/* `host` is pinned, and aligned to 16 bytes. */
void cuda_copy_block(gpu *gpu, const kv_pool *pool, int block, void *host, cudaMemcpyKind direction);

/* What add_from_host needs: memory that both sides reach, and its arguments for as long as a graph may run.
 * They are made when a pass first asks, which is never while it is being recorded. */

/* Starts zeroed. */
struct host_calls {
    int most_rows;
    scratch pinned; /* the row count, and then `in`, `scores` and `out` */
    struct host_call *calls;
};

/* Once the GPU has finished. */
void host_calls_close(host_calls *calls);
