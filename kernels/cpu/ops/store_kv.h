/* Rounds a position's key and value, and puts them in their pages. `element_bytes` is always a constant. */
#pragma once

#include "kernels/cpu/ops/prefetch.h"
#include "kernels/cpu/step.h"
#include "kernels/fp8.h"

ALWAYS_INLINE void round_to_bf16(uint16_t *restrict out, const float *in, int head_size) {
    for (int i = 0; i < head_size; i++) {
        out[i] = math_to_bf16(in[i]);
    }
}

/* Returns whether any element is not finite. */
ALWAYS_INLINE bool round_to_fp8(uint8_t *restrict out, const float *in, int head_size) {
    uint8_t non_finite = 0;
    for (int i = 0; i < head_size; i++) {
        out[i] = fp8_round_saturating(math_from_bf16(math_to_bf16(in[i])));
        non_finite |= out[i] == FP8_NAN;
    }
    return non_finite;
}

ALWAYS_INLINE void place_key(char *page, int slot, const void *key, int head_size, size_t element_bytes) {
    for (int i = 0; i < head_size; i += 2) {
        memcpy(page + (i * PAGE_POSITIONS + 2 * slot) * element_bytes, (const char *)key + i * element_bytes,
               2 * element_bytes);
    }
}

/* Half a pair at a time: another thread may be storing the neighbouring position. */
ALWAYS_INLINE void place_value(char *page, int slot, const void *value, int head_size, size_t element_bytes) {
    char *halves = page + (slot / 2 * 2 * LANES + slot % 2) * element_bytes;
    for (int first = 0; first < head_size; first += LANES) {
        for (int i = 0; i < LANES; i++) {
            memcpy(halves + 2 * (first * PAGE_STEPS + i) * element_bytes,
                   (const char *)value + (first + i) * element_bytes, element_bytes);
        }
    }
}

ALWAYS_INLINE void store_bf16(const struct kv_pool *pool, char *page, int slot, const float *key,
                              const float *value) {
    int head_size = pool->shape.head_size;
    _Alignas(LINE_BYTES) uint16_t rounded[MAX_KEY_SIZE];
    round_to_bf16(rounded, key, head_size);
    place_key(page, slot, rounded, head_size, sizeof *rounded);
    if (value) {
        round_to_bf16(rounded, value, head_size);
        place_value(page + values_offset(pool), slot, rounded, head_size, sizeof *rounded);
    }
}

ALWAYS_INLINE void store_fp8(const struct kv_pool *pool, char *page, int slot, const float *key,
                             const float *value) {
    int head_size = pool->shape.head_size;
    _Alignas(LINE_BYTES) uint8_t rounded[MAX_KEY_SIZE];
    bool non_finite = round_to_fp8(rounded, key, head_size);
    place_key(page, slot, rounded, head_size, sizeof *rounded);
    if (value) {
        non_finite |= round_to_fp8(rounded, value, head_size);
        place_value(page + values_offset(pool), slot, rounded, head_size, sizeof *rounded);
    }
    if (non_finite) {
        page[2 * slot] = FP8_NAN;
    }
}

/* `value` is NULL for a latent pool. */
ALWAYS_INLINE void store_kv(const struct kv_pool *pool, const struct row *row, int layer, int kv_head,
                            const float *key, const float *value) {
    char *page = keys_at(pool, row->blocks, layer, kv_head, row->position);
    if (pool->shape.fp8) {
        store_fp8(pool, page, row->position % PAGE_POSITIONS, key, value);
    } else {
        store_bf16(pool, page, row->position % PAGE_POSITIONS, key, value);
    }
}

/* A position has a part in every cache line of its page of keys, and in one line of each vector of values. */
ALWAYS_INLINE void prefetch_slots(const struct kv_pool *pool, const struct row *row, int layer) {
    size_t bytes = pair_bytes(pool->shape.fp8);
    for (int head = 0; head < pool->shape.kv_heads; head++) {
        const char *page = keys_at(pool, row->blocks, layer, head, row->position);
        prefetch_for_writing(page, (size_t)pool->head_bytes * PAGE_POSITIONS);
        const char *values = page + values_offset(pool) + row->position % PAGE_POSITIONS / 2 * LANES * bytes;
        for (int first = 0; first < pool->shape.head_size; first += LANES) {
            prefetch_for_writing(values + first * PAGE_STEPS * bytes, LINE_BYTES);
        }
    }
}
