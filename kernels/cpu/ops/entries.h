/* compress and rope_heads, which make the entries of kernels/sparse.h, and how those are read. */
#pragma once

#include "kernels/cpu/ops/store_kv.h"

ALWAYS_INLINE int entry_stride(const struct pool_layer *layer) {
    return MAX(layer->shape.stride, 1);
}

ALWAYS_INLINE void *entry_at(const struct pool_layer *layer, const int32_t *blocks, int entry) {
    int position = (entry + 1) * entry_stride(layer) - 1;
    size_t index = (position & (layer->shape.block_size - 1)) >> __builtin_ctz(entry_stride(layer));
    return pool_layer_block(layer, blocks[position >> layer->block_shift]) + index * layer->head_bytes;
}

/* Makes a page of keys, as layout.h has them. */
ALWAYS_INLINE void page_of_entries(bf16_pair *restrict page, const bf16_pair *const entries[PAGE_POSITIONS],
                                   int size) {
    for (int first = 0; first < size / 2; first += LANES / 2) {
        VECTORISED
        for (int pair = first; pair < first + LANES / 2; pair++) {
            UNROLLED
            for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
                page[pair * PAGE_POSITIONS + slot] = entries[slot][pair];
            }
        }
    }
}

struct compress_task {
    const struct batch *batch;
    struct activation *out;
    const struct compress_args *args;
};

/* An item is LANES columns of a span. */
static void compress_columns(const void *task, int item, int thread) {
    (void)thread;
    const struct compress_task *compressing = task;
    const struct compress_args *args = compressing->args;
    const struct batch *batch = compressing->batch;
    const struct activation *out = compressing->out;
    const struct span *span = &batch->spans[item / (out->width / LANES)];
    struct pooling_span own = {
        .out = activation_row(out, 0),
        .out_stride = out->stride,
        .in = activation_row(args->in, 0),
        .in_stride = args->in->stride,
        .gate_bias = args->gate_bias ? args->gate_bias->values : NULL,
        .state_in = (const struct pooling_state *)state_in(args->pool, batch, span, args->state, 0),
        .state_out = (struct pooling_state *)state_out(args->pool, batch, span, args->state, 0),
        .pooling = args->pooling,
        .size = out->width,
        .stride = args->stride,
    };
    pooling_enter_span(&own, span->first_row, span->row_count, span->first_position, span->state_rows);
    int first = item * LANES % out->width;
    for (int row = 0; row < span->row_count; row++) {
        for (int column = first; column < first + LANES; column++) {
            pooling_run(&own, row, column);
        }
    }
}

static void compress(struct step *step, struct activation *out, const struct compress_args *args) {
    struct compress_task compressing = {step->batch, out, args};
    threads_run(step->threads, compress_columns, &compressing,
                step->batch->span_count * (out->width / LANES));
}

struct rope_heads_task {
    const struct row *rows;
    struct activation *out;
    const struct rope_heads_args *args;
    const struct pool_layer *layer; /* or NULL */
};

ALWAYS_INLINE void read_normed_head(float *head, const struct rope_heads_args *args, int row, int first) {
    int size = args->head_size;
    const void *in = activation_row(args->in, row);
    for (int i = 0; i < size; i += LANES) {
        vec_store(head + i, args->in->precision == PRECISION_F32
                                ? vec_load((const float *)in + first + i)
                                : vec_load_operands((const operand *)in + first + i));
    }
    if (args->epsilon == 0) {
        return;
    }
    vec centre = args->bias ? mean_of(head, size) : vec_all(0);
    vec inverse = inverse_rms(head, size, centre, args->epsilon);
    for (int i = 0; i < size; i += LANES) {
        vec value = vec_mul(vec_sub(vec_load(head + i), centre), inverse);
        value = args->scale ? vec_mul(value, vec_load(args->scale->values + i)) : value;
        vec_store(head + i, args->bias ? vec_add(value, vec_load(args->bias->values + i)) : value);
    }
}

static void rope_heads_row(const void *task, int index) {
    const struct rope_heads_task *rope = task;
    const struct rope_heads_args *args = rope->args;
    const struct row *row = &rope->rows[index];
    int stride = rope->layer ? entry_stride(rope->layer) : 1;
    int pairs = args->frequencies->outputs;
    float table[MAX_ENTRY_SIZE];
    for (int i = 0; i < pairs; i++) {
        math_sincos(&table[pairs + i], &table[i],
                    (float)(row->position & -stride) * args->frequencies->values[i]);
        table[i] *= args->magnitude;
        table[pairs + i] *= args->inverse ? -args->magnitude : args->magnitude;
    }
    _Alignas(LINE_BYTES) float head[MAX_ENTRY_SIZE];
    float *rotated = head + (args->trailing ? args->head_size - 2 * pairs : 0);
    for (int first = 0; first < rope->out->width; first += args->head_size) {
        read_normed_head(head, args, index, first);
        float before[MAX_ENTRY_SIZE];
        memcpy(before, rotated, 2 * sizeof *before * pairs);
        if (args->interleaved) {
            rope_interleaved(rotated, before, table, pairs);
        } else {
            rope_neox(rotated, before, table, pairs);
        }
        store_operands((operand *)activation_row(rope->out, index) + first, head, args->head_size, 1);
        if (rope->layer && (row->position + 1) % stride == 0) {
            round_to_bf16(entry_at(rope->layer, row->blocks, row->position / stride), head, args->head_size);
        }
    }
}

static void rope_heads(struct step *step, struct activation *out, const struct rope_heads_args *args) {
    struct rope_heads_task rope = {step->rows, out, args};
    if (args->pool) {
        rope.layer = step_enter_layer(step, args->pool, args->layer);
        kv_pool_touch(args->pool, step);
    }
    step_each_row(step, rope_heads_row, &rope, step->batch->row_count);
}
