/* rope_store_kv and mla_store_kv: head norms and RoPE, and then each key and value is rounded and put in
 * its page. `element_bytes` is always a constant. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/kv_pool.h"
#include "kernels/cpu/ops/norm.h"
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

ALWAYS_INLINE void store_bf16(const struct pool_layer *layer, char *page, int slot, const float *key,
                              const float *value) {
    int head_size = layer->shape.head_size;
    _Alignas(LINE_BYTES) uint16_t rounded[MAX_KEY_SIZE];
    round_to_bf16(rounded, key, head_size);
    place_key(page, slot, rounded, head_size, sizeof *rounded);
    if (value) {
        round_to_bf16(rounded, value, head_size);
        place_value(page + values_offset(layer), slot, rounded, head_size, sizeof *rounded);
    }
}

ALWAYS_INLINE void store_fp8(const struct pool_layer *layer, char *page, int slot, const float *key,
                             const float *value) {
    int head_size = layer->shape.head_size;
    _Alignas(LINE_BYTES) uint8_t rounded[MAX_KEY_SIZE];
    bool non_finite = round_to_fp8(rounded, key, head_size);
    place_key(page, slot, rounded, head_size, sizeof *rounded);
    if (value) {
        non_finite |= round_to_fp8(rounded, value, head_size);
        place_value(page + values_offset(layer), slot, rounded, head_size, sizeof *rounded);
    }
    if (non_finite) {
        page[2 * slot] = FP8_NAN;
    }
}

/* `value` is NULL for an MLA layer. */
ALWAYS_INLINE void store_kv(const struct pool_layer *layer, const struct row *row, int kv_head,
                            const float *key, const float *value) {
    char *page = keys_at(layer, row->blocks, kv_head, row->position);
    if (layer->shape.fp8) {
        store_fp8(layer, page, row->position % PAGE_POSITIONS, key, value);
    } else {
        store_bf16(layer, page, row->position % PAGE_POSITIONS, key, value);
    }
}

/* A position has a part in every cache line of its page of keys, and in one line of each vector of values. */
ALWAYS_INLINE void prefetch_slots(const struct pool_layer *layer, const struct row *row) {
    size_t bytes = pair_bytes(layer->shape.fp8);
    for (int head = 0; head < layer->shape.kv_heads; head++) {
        const char *page = keys_at(layer, row->blocks, head, row->position);
        prefetch_for_writing(page, (size_t)layer->head_bytes * PAGE_POSITIONS);
        const char *values = page + values_offset(layer) + row->position % PAGE_POSITIONS / 2 * LANES * bytes;
        for (int first = 0; first < layer->shape.head_size; first += LANES) {
            prefetch_for_writing(values + first * PAGE_STEPS * bytes, LINE_BYTES);
        }
    }
}

struct rope_task {
    const struct row *rows;
    struct activation *queries;
    const struct pool_layer *layer;
    const struct activation *qkv;
    const struct rope_args *rope_args;
    struct qkv_layout layout;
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

ALWAYS_INLINE void store_operands(operand *out, const float *in, int count, float scale) {
    for (int i = 0; i < count; i += LANES) {
        vec_store_operands(out + i, vec_mul(vec_load(in + i), vec_all(scale)));
    }
}

/* QK-norm and RoPE, for one head of row `index`. */
ALWAYS_INLINE void prepare_head(float *restrict out, const float *in, const struct norm *norm,
                                const struct rope_task *rope, int index) {
    int head_size = rope->layer->shape.head_size;
    _Alignas(LINE_BYTES) float normed[MAX_KEY_SIZE];
    if (norm->epsilon > 0) {
        rms_norm_head(normed, in, head_size, norm);
        in = normed;
    }
    const struct activation *rope_table = rope->rope_args->rope_table;
    int rotated = rope_table ? rope_table->width : 0;
    if (rope_table) {
        rope_neox(out, in, activation_row(rope_table, index), rotated / 2);
    }
    if (rotated < head_size) {
        memcpy(out + rotated, in + rotated, (head_size - rotated) * sizeof *in);
    }
}

ALWAYS_INLINE void prepare_queries(const struct rope_task *rope, int index) {
    const struct kv_shape *shape = &rope->layer->shape;
    const float *in = activation_row(rope->qkv, index);
    operand *queries = activation_row(rope->queries, index);
    float scaling = query_scaling_at(rope->rope_args->query_scaling, rope->rows[index].position);
    _Alignas(LINE_BYTES) float query[MAX_KEY_SIZE];
    for (int head = 0; head < shape->query_heads; head++, queries += shape->head_size) {
        prepare_head(query, in + head * rope->layout.query_stride, &rope->rope_args->query_norm, rope, index);
        store_operands(queries, query, shape->head_size, scaling);
    }
}

ALWAYS_INLINE void store_keys_and_values(const struct rope_task *rope, int index) {
    int head_size = rope->layer->shape.head_size;
    const struct norm value_norm = {.epsilon = rope->rope_args->value_epsilon};
    const float *in = activation_row(rope->qkv, index);
    _Alignas(LINE_BYTES) float key[MAX_KEY_SIZE];
    _Alignas(LINE_BYTES) float normed[MAX_KEY_SIZE];
    for (int head = 0; head < rope->layer->shape.kv_heads; head++, in += head_size) {
        prepare_head(key, in + rope->layout.first_key, &rope->rope_args->key_norm, rope, index);
        const float *value = in + rope->layout.first_value;
        if (value_norm.epsilon > 0) {
            rms_norm_head(normed, value, head_size, &value_norm);
            value = normed;
        }
        store_kv(rope->layer, &rope->rows[index], head, key, value);
    }
}

static void rope_store_row(const void *task, int index) {
    const struct rope_task *rope = task;
    bool stores = rope->rope_args->kv != KV_STORED;
    prefetch_span(activation_row(rope->qkv, index), rope->qkv->width * sizeof(float));
    if (stores) {
        prefetch_slots(rope->layer, &rope->rows[index]);
    }
    prefetch_for_writing(activation_row(rope->queries, index), rope->queries->width * sizeof(operand));
    prepare_queries(rope, index);
    if (stores) {
        store_keys_and_values(rope, index);
    }
}

static void rope_store_kv(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                          const struct activation *qkv, const struct rope_args *rope_args) {
    const struct pool_layer *cached = step_enter_layer(step, pool, layer);
    kv_pool_touch(pool, step);
    struct rope_task rope = {step->rows, queries,
                             cached,     qkv,
                             rope_args,  qkv_layout_of(&cached->shape, rope_args->kv, rope_args->has_gates)};
    step_each_row(step, rope_store_row, &rope, step->batch->row_count);
}

struct mla_task {
    const struct row *rows;
    struct activation *queries;
    const struct pool_layer *layer;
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
    const struct kv_shape *shape = &storing->layer->shape;
    int size = shape->mla_rank;
    int rope_size = shape->head_size - size;
    const float *rope_table = activation_row(mla->rope_table, index);
    const float *absorbed = activation_row(mla->absorbed, index);
    const float *rope = activation_row(mla->rope_queries, index);
    operand *query = activation_row(storing->queries, index);
    float scaling = query_scaling_at(mla->query_scaling, storing->rows[index].position);
    _Alignas(LINE_BYTES) float key[MAX_KEY_SIZE];
    for (int head = 0; head < shape->query_heads; head++, query += shape->head_size) {
        store_operands(query, absorbed + head * size, size, scaling);
        rope_interleaved(key, rope + head * rope_size, rope_table, rope_size / 2);
        store_operands(query + size, key, rope_size, scaling);
    }
    const float *compressed = activation_row(mla->compressed, index);
    rms_norm_head(key, compressed, size, &mla->norm);
    rope_interleaved(key + size, compressed + size, rope_table, rope_size / 2);
    store_kv(storing->layer, &storing->rows[index], 0, key, NULL);
}

static void mla_store_kv(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct mla *mla) {
    const struct pool_layer *cached = step_enter_layer(step, pool, layer);
    kv_pool_touch(pool, step);
    struct mla_task storing = {step->rows, queries, cached, mla};
    step_each_row(step, mla_store_kv_row, &storing, step->batch->row_count);
}
