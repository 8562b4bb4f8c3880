/* The operations of kernels/backend.h, a file for each. They only launch. */
#pragma once

#include "kernels/cuda/layout.cuh"

void cuda_embed(step *step, activation *out, const weight *table);
void cuda_angles(step *step, activation *out, const weight *frequencies);
void cuda_rms_norm(step *step, activation *out, const activation *in, const weight *scale, float epsilon);
void cuda_matmul(step *step, activation *out, const activation *in, const weight *matrix, const weight *bias,
                 epilogue epilogue);
void cuda_rotate_and_store(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                           const activation *angles);
void cuda_attend(step *step, activation *out, const activation *queries, const kv_pool *pool, int layer,
                 float scale);
void cuda_gather(step *step, activation *out, const activation *in);

/* `host` is pinned, and aligned to 16 bytes. */
void cuda_copy_block(gpu *gpu, const kv_pool *pool, int block, void *host, cudaMemcpyKind direction);
