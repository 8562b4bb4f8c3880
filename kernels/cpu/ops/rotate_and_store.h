#pragma once

#include "kernels/cpu/kv_pool.h"
#include "kernels/cpu/ops/norm.h"
#include "kernels/cpu/ops/store_kv.h"

struct rotating {
    const struct row *rows;
    struct activation *queries;
    struct kv_pool *pool;
    int layer;
    const struct activation *qkv;
    const struct rotation *rotation;
};

/* `half` is a multiple of 4, not of 16, so the compiler vectorises this one. */
ALWAYS_INLINE void rotate_head(float *restrict out, const float *in, const float *angles, int half) {
    for (int i = 0; i < half; i++) {
        float cosine = angles[i];
        float sine = angles[half + i];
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
                                const struct rotating *rotating, int index) {
    int head_size = rotating->pool->shape.head_size;
    _Alignas(LINE_BYTES) float normed[MAX_KEY_SIZE];
    if (norm->scale) {
        normalise_head(normed, in, head_size, norm);
        in = normed;
    }
    const struct activation *angles = rotating->rotation->angles;
    int turned = angles ? angles->width : 0;
    if (angles) {
        rotate_head(out, in, activation_row(angles, index), turned / 2);
    }
    if (turned < head_size) {
        memcpy(out + turned, in + turned, (head_size - turned) * sizeof *in);
    }
}

static void rotate_row(const void *task, int index) {
    const struct rotating *rotating = task;
    const struct kv_pool *pool = rotating->pool;
    const struct row *row = &rotating->rows[index];
    int head_size = pool->shape.head_size;
    const float *in = activation_row(rotating->qkv, index);
    operand *queries = activation_row(rotating->queries, index);
    prefetch_span(in, rotating->qkv->width * sizeof *in);
    prefetch_slots(pool, row, rotating->layer);
    prefetch_for_writing(queries, rotating->queries->width * sizeof *queries);
    _Alignas(LINE_BYTES) float prepared[MAX_KEY_SIZE];
    for (int head = 0; head < pool->shape.query_heads; head++) {
        prepare_head(prepared, in + head * head_size, &rotating->rotation->query_norm, rotating, index);
        store_operands(queries + head * head_size, prepared, head_size);
    }
    const float *keys = in + pool->shape.query_heads * head_size;
    const float *values = keys + pool->shape.kv_heads * head_size;
    for (int head = 0; head < pool->shape.kv_heads; head++) {
        prepare_head(prepared, keys + head * head_size, &rotating->rotation->key_norm, rotating, index);
        store_kv(pool, row, rotating->layer, head, prepared, values + head * head_size);
    }
}

static void rotate_and_store(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                             const struct activation *qkv, const struct rotation *rotation) {
    kv_pool_touch(pool, step);
    struct rotating rotating = {step->rows, queries, pool, layer, qkv, rotation};
    step_each_row(step, rotate_row, &rotating, step->batch->row_count);
}
