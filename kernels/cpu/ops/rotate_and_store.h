#pragma once

#include "kernels/cpu/kv_pool.h"
#include "kernels/cpu/vector/functions.h"

struct rotating {
    const struct row *rows;
    struct activation *queries;
    struct kv_pool *pool;
    int layer;
    const struct activation *qkv;
    const struct activation *angles;
};

/* Half a head is a multiple of 8, not of 16, so the compiler vectorises this one. */
ALWAYS_INLINE void rotate_head(float *restrict out, const float *in, const float *angles, int head_size) {
    int half = head_size / 2;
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

static void store_head(const struct kv_pool *pool, bf16_pair *page, int slot, const float *key,
                       const float *value) {
    int head_size = pool->shape.head_size;
    _Alignas(LINE_BYTES) uint16_t rounded[MAX_HEAD_SIZE];
    round_head(rounded, key, head_size);
    for (int i = 0; i < head_size; i += 2) {
        memcpy(&page[i / 2 * PAGE_POSITIONS + slot], &rounded[i], sizeof *page);
    }
    /* Half a pair at a time: another thread may be storing the neighbouring position. */
    uint16_t *halves = (uint16_t *)(page + values_offset(pool) + slot / 2 * LANES) + slot % 2;
    round_head(rounded, value, head_size);
    for (int first = 0; first < head_size; first += LANES) {
        for (int i = 0; i < LANES; i++) {
            halves[2 * (first * PAGE_STEPS + i)] = rounded[first + i];
        }
    }
}

static void rotate_row(const void *task, int index) {
    const struct rotating *rotating = task;
    const struct kv_shape *shape = &rotating->pool->shape;
    const struct row *row = &rotating->rows[index];
    int head_size = shape->head_size;
    const float *angles = activation_row(rotating->angles, index);
    const float *in = activation_row(rotating->qkv, index);
    operand *queries = activation_row(rotating->queries, index);
    _Alignas(LINE_BYTES) float rotated[MAX_HEAD_SIZE];
    for (int head = 0; head < shape->query_heads; head++) {
        rotate_head(rotated, in + head * head_size, angles, head_size);
        for (int i = 0; i < head_size; i += LANES) {
            vec_store_operands(queries + head * head_size + i, vec_load(rotated + i));
        }
    }
    const float *keys = in + shape->query_heads * head_size;
    const float *values = keys + shape->kv_heads * head_size;
    for (int head = 0; head < shape->kv_heads; head++) {
        rotate_head(rotated, keys + head * head_size, angles, head_size);
        bf16_pair *page = keys_at(rotating->pool, row->blocks, rotating->layer, head, row->position);
        store_head(rotating->pool, page, row->position % PAGE_POSITIONS, rotated, values + head * head_size);
    }
}

static void rotate_and_store(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                             const struct activation *qkv, const struct rotation *rotation) {
    kv_pool_touch(pool, step);
    struct rotating rotating = {step->rows, queries, pool, layer, qkv, rotation->angles};
    step_each_row(step, rotate_row, &rotating, step->batch->row_count);
}
