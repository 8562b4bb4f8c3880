#pragma once

#include "kernels/cpu/kv_pool.h"
#include "kernels/cpu/ops/norm.h"
#include "kernels/cpu/ops/prefetch.h"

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

ALWAYS_INLINE void round_head(uint16_t *restrict out, const float *in, int head_size) {
    for (int i = 0; i < head_size; i++) {
        out[i] = math_to_bf16(in[i]);
    }
}

ALWAYS_INLINE void store_operands(operand *out, const float *in, int count) {
    for (int i = 0; i < count; i += LANES) {
        vec_store_operands(out + i, vec_load(in + i));
    }
}

ALWAYS_INLINE void store_key(bf16_pair *page, int slot, const float *key, int head_size) {
    _Alignas(LINE_BYTES) uint16_t rounded[MAX_KEY_SIZE];
    round_head(rounded, key, head_size);
    for (int i = 0; i < head_size; i += 2) {
        memcpy(&page[i / 2 * PAGE_POSITIONS + slot], &rounded[i], sizeof *page);
    }
}

ALWAYS_INLINE void store_value(bf16_pair *page, int slot, const float *value, int head_size) {
    _Alignas(LINE_BYTES) uint16_t rounded[MAX_KEY_SIZE];
    /* Half a pair at a time: another thread may be storing the neighbouring position. */
    uint16_t *halves = (uint16_t *)(page + slot / 2 * LANES) + slot % 2;
    round_head(rounded, value, head_size);
    for (int first = 0; first < head_size; first += LANES) {
        for (int i = 0; i < LANES; i++) {
            halves[2 * (first * PAGE_STEPS + i)] = rounded[first + i];
        }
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

/* A position has a part in every cache line of its page of keys, and in one line of each vector of values. */
ALWAYS_INLINE void prefetch_slots(const struct kv_pool *pool, const struct row *row, int layer) {
    for (int head = 0; head < pool->shape.kv_heads; head++) {
        const bf16_pair *page = keys_at(pool, row->blocks, layer, head, row->position);
        prefetch_for_writing(page, (size_t)pool->shape.head_size / 2 * LINE_BYTES);
        const bf16_pair *values = page + values_offset(pool) + row->position % PAGE_POSITIONS / 2 * LANES;
        for (int first = 0; first < pool->shape.head_size; first += LANES) {
            prefetch_for_writing(values + first * PAGE_STEPS, LINE_BYTES);
        }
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
    int slot = row->position % PAGE_POSITIONS;
    for (int head = 0; head < pool->shape.kv_heads; head++) {
        prepare_head(prepared, keys + head * head_size, &rotating->rotation->key_norm, rotating, index);
        bf16_pair *page = keys_at(pool, row->blocks, rotating->layer, head, row->position);
        store_key(page, slot, prepared, head_size);
        store_value(page + values_offset(pool), slot, values + head * head_size, head_size);
    }
}

static void rotate_and_store(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                             const struct activation *qkv, const struct rotation *rotation) {
    kv_pool_touch(pool, step);
    struct rotating rotating = {step->rows, queries, pool, layer, qkv, rotation};
    step_each_row(step, rotate_row, &rotating, step->batch->row_count);
}
