#pragma once

#include "kernels/cpu/ops/rope_store_kv.h"

struct mla_task {
    const struct row *rows;
    struct activation *queries;
    struct kv_pool *pool;
    int layer;
    const struct mla *mla;
};

ALWAYS_INLINE void rope_interleaved(float *restrict out, const float *in, const float *rope_table,
                                    int pairs) {
    for (int i = 0; i < pairs; i++) {
        float cosine = rope_table[i];
        float sine = rope_table[pairs + i];
        out[2 * i] = in[2 * i] * cosine - in[2 * i + 1] * sine;
        out[2 * i + 1] = in[2 * i + 1] * cosine + in[2 * i] * sine;
    }
}

static void mla_store_kv_row(const void *task, int index) {
    const struct mla_task *storing = task;
    const struct mla *mla = storing->mla;
    const struct kv_shape *shape = &storing->pool->shape;
    int size = shape->mla_rank;
    int rope_size = shape->head_size - size;
    const float *rope_table = activation_row(mla->rope_table, index);
    const float *absorbed = activation_row(mla->absorbed, index);
    const float *rope = activation_row(mla->rope_queries, index);
    operand *query = activation_row(storing->queries, index);
    _Alignas(LINE_BYTES) float key[MAX_KEY_SIZE];
    for (int head = 0; head < shape->query_heads; head++, query += shape->head_size) {
        store_operands(query, absorbed + head * size, size);
        rope_interleaved(key, rope + head * rope_size, rope_table, rope_size / 2);
        store_operands(query + size, key, rope_size);
    }
    const float *compressed = activation_row(mla->compressed, index);
    rms_norm_head(key, compressed, size, &mla->norm);
    rope_interleaved(key + size, compressed + size, rope_table, rope_size / 2);
    store_kv(storing->pool, &storing->rows[index], storing->layer, 0, key, NULL);
}

static void mla_store_kv(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct mla *mla) {
    kv_pool_touch(pool, step);
    struct mla_task storing = {step->rows, queries, pool, layer, mla};
    step_each_row(step, mla_store_kv_row, &storing, step->batch->row_count);
}
