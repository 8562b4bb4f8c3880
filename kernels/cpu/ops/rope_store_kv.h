#pragma once

#include "kernels/cpu/kv_pool.h"
#include "kernels/cpu/ops/norm.h"
#include "kernels/cpu/ops/store_kv.h"

struct rope_task {
    const struct row *rows;
    struct activation *queries;
    struct kv_pool *pool;
    int layer;
    const struct activation *qkv;
    const struct rope_args *rope_args;
};

/* `half` is a multiple of 4, not of 16, so the compiler vectorises this one. */
ALWAYS_INLINE void rope_neox(float *restrict out, const float *in, const float *rope_table, int half) {
    for (int i = 0; i < half; i++) {
        float cosine = rope_table[i];
        float sine = rope_table[half + i];
        out[i] = in[i] * cosine - in[half + i] * sine;
        out[half + i] = in[half + i] * cosine + in[i] * sine;
    }
}

ALWAYS_INLINE void store_operands(operand *out, const float *in, int count) {
    for (int i = 0; i < count; i += LANES) {
        vec_store_operands(out + i, vec_load(in + i));
    }
}

/* Norms and turns one head of row `index`. */
ALWAYS_INLINE void prepare_head(float *restrict out, const float *in, const struct norm *norm,
                                const struct rope_task *rope_task, int index) {
    int head_size = rope_task->pool->shape.head_size;
    _Alignas(LINE_BYTES) float normed[MAX_KEY_SIZE];
    if (norm->scale) {
        rms_norm_head(normed, in, head_size, norm);
        in = normed;
    }
    const struct activation *rope_table = rope_task->rope_args->rope_table;
    int rotated = rope_table ? rope_table->width : 0;
    if (rope_table) {
        rope_neox(out, in, activation_row(rope_table, index), rotated / 2);
    }
    if (rotated < head_size) {
        memcpy(out + rotated, in + rotated, (head_size - rotated) * sizeof *in);
    }
}

static void rope_store_row(const void *task, int index) {
    const struct rope_task *rope_task = task;
    const struct kv_pool *pool = rope_task->pool;
    const struct row *row = &rope_task->rows[index];
    int head_size = pool->shape.head_size;
    const float *in = activation_row(rope_task->qkv, index);
    operand *queries = activation_row(rope_task->queries, index);
    prefetch_span(in, rope_task->qkv->width * sizeof *in);
    prefetch_slots(pool, row, rope_task->layer);
    prefetch_for_writing(queries, rope_task->queries->width * sizeof *queries);
    _Alignas(LINE_BYTES) float prepared[MAX_KEY_SIZE];
    for (int head = 0; head < pool->shape.query_heads; head++) {
        prepare_head(prepared, in + head * head_size, &rope_task->rope_args->query_norm, rope_task, index);
        store_operands(queries + head * head_size, prepared, head_size);
    }
    const float *keys = in + pool->shape.query_heads * head_size;
    const float *values = keys + pool->shape.kv_heads * head_size;
    for (int head = 0; head < pool->shape.kv_heads; head++) {
        prepare_head(prepared, keys + head * head_size, &rope_task->rope_args->key_norm, rope_task, index);
        store_kv(pool, row, rope_task->layer, head, prepared, values + head * head_size);
    }
}

static void rope_store_kv(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                          const struct activation *qkv, const struct rope_args *rope_args) {
    kv_pool_touch(pool, step);
    struct rope_task rope_task = {step->rows, queries, pool, layer, qkv, rope_args};
    step_each_row(step, rope_store_row, &rope_task, step->batch->row_count);
}
