/* The gated delta rule and Mamba-2's scan.
 *
 * A slice of the state is [key_size] vectors, so each column is one lane and no sum crosses lanes. An item is
 * a few slices of one head, which stay in L1 over all rows of one span. A row goes through them once: it
 * updates them, reads them with its query, and reads them with the next row's key. */
#pragma once

#include "kernels/cpu/step.h"
#include "kernels/cpu/vector/vec_math.h"

enum {
    ITEM_SLICES = 4,
    /* How many go through the registers together. Each takes three vectors, and a fourth for a moment. */
    SWEPT_SLICES = TILE_ROWS >= 3 * ITEM_SLICES ? ITEM_SLICES : 1,
    SCAN_ROWS = 32, /* whose gates are computed together, so that their latencies overlap */
    SCAN_AHEAD_ROWS = 2,
};

_Static_assert((int)SCAN_SLICE == (int)LANES, "a slice is one vector wide");

struct scan_task {
    const struct batch *batch;
    struct activation *out;
    const struct scan *scan;
    int head_slices;
    int head_items;
    int item_count;
};

/* Where an item is. */
struct scan_place {
    const struct span *span;
    int head;
    int first_slice; /* of all heads' */
    int slices;
};

/* Some rows of an item. Pointers to activations are to the span's first row. */
struct scan_item {
    const float *queries;
    const float *keys;
    const float *values;
    float *out;
    size_t in_stride;
    size_t out_stride;
    int key_size;
    float skip;
    const struct span *span;
    int first_row; /* in the span */
    int end_row;
    struct scan_gates gates[SCAN_ROWS];
    const float *latest[ITEM_SLICES]; /* the state before first_row */
    float *kept[ITEM_SLICES];         /* in the pool */
    float *spare[ITEM_SLICES];        /* for the state after the span's state_rows */
    /* The next item's state, which arrives from memory during this one's first row; or NULL. */
    const float *ahead[ITEM_SLICES];
};

ALWAYS_INLINE struct scan_place scan_place_of(const struct scan_task *task, int index) {
    int of_span = index % (task->scan->shape.heads * task->head_items);
    int head = of_span / task->head_items;
    int in_head = of_span % task->head_items * ITEM_SLICES;
    return (struct scan_place){&task->batch->spans[index / (task->scan->shape.heads * task->head_items)],
                               head, head * task->head_slices + in_head,
                               MIN(ITEM_SLICES, task->head_slices - in_head)};
}

/* To L2, since L1 is full of the present item's state. */
ALWAYS_INLINE void prefetch_slices(const float *const *slices, int count, int offset) {
    UNROLLED
    for (int i = 0; i < count; i++) {
        __builtin_prefetch(slices[i] + offset, 0, 2);
    }
}

/* recalled = key . state. The first half of the next state is fetched meanwhile. */
ALWAYS_INLINE void scan_recall(vec *recalled, const float *const *state, const float *key, int key_size,
                               const float *const *ahead, int count) {
    for (int k = 0; k < key_size; k++) {
        if (ahead && k % 2 == 0) {
            prefetch_slices(ahead, count, k / 2 * LANES);
        }
        UNROLLED
        for (int i = 0; i < count; i++) {
            recalled[i] = vec_fma(vec_load(state[i] + k * LANES), vec_all(key[k]), recalled[i]);
        }
    }
}

/* One row for `count` slices from the item's `first`, whose state moves from `from` to `to`. If the rule
 * `erases`, `recalled` is this row's key . state, and becomes the next row's. */
ALWAYS_INLINE void scan_row(vec *recalled, float *const *to, const float *const *from,
                            const struct scan_item *item, int row, const float *const *ahead, int first,
                            int count, bool erases) {
    const struct scan_gates gates = item->gates[row - item->first_row];
    const float *query = item->queries + row * item->in_stride;
    const float *key = item->keys + row * item->in_stride;
    const float *next_key = row + 1 < item->end_row ? key + item->in_stride : key;
    const float *values = item->values + row * item->in_stride + first * LANES;
    vec changes[SWEPT_SLICES];
    vec sums[SWEPT_SLICES];
    UNROLLED
    for (int i = 0; i < count; i++) {
        changes[i] = vec_mul(vec_all(gates.write), vec_load(values + i * LANES));
        if (erases) {
            changes[i] = vec_fma(vec_all(-gates.erase), recalled[i], changes[i]);
        }
        recalled[i] = sums[i] = vec_all(0);
    }
    for (int k = 0, key_size = item->key_size; k < key_size; k++) {
        if (ahead && (!erases || k % 2 == 0)) {
            prefetch_slices(ahead, count, (erases ? (key_size + k) / 2 : k) * LANES);
        }
        /* Slices are a multiple of 4 KiB apart, so a load right after a store would seem to depend on it. */
        vec state[SWEPT_SLICES];
        UNROLLED
        for (int i = 0; i < count; i++) {
            vec decayed = vec_mul(vec_load(from[i] + k * LANES), vec_all(gates.decay));
            state[i] = vec_fma(vec_all(key[k]), changes[i], decayed);
            sums[i] = vec_fma(state[i], vec_all(query[k]), sums[i]);
            if (erases) {
                recalled[i] = vec_fma(state[i], vec_all(next_key[k]), recalled[i]);
            }
        }
        UNROLLED
        for (int i = 0; i < count; i++) {
            vec_store(to[i] + k * LANES, state[i]);
        }
    }
    float *out = item->out + row * item->out_stride + first * LANES;
    UNROLLED
    for (int i = 0; i < count; i++) {
        vec_store(out + i * LANES, erases
                                       ? vec_mul(vec_all(gates.read), sums[i])
                                       : vec_fma(vec_all(item->skip), vec_load(values + i * LANES), sums[i]));
    }
}

ALWAYS_INLINE void scan_prefetch_row(const struct scan_item *item, int row, int first, int count) {
    prefetch_span(item->queries + row * item->in_stride, item->key_size * sizeof(float));
    prefetch_span(item->keys + row * item->in_stride, item->key_size * sizeof(float));
    prefetch_span(item->values + row * item->in_stride + first * LANES, count * sizeof(vec));
    prefetch_for_writing(item->out + row * item->out_stride + first * LANES, count * sizeof(vec));
}

ALWAYS_INLINE void scan_slices(struct scan_item *item, int first, int count, bool erases) {
    const float *const *ahead = item->first_row == 0 && item->ahead[first] ? item->ahead + first : NULL;
    const float *from[SWEPT_SLICES];
    vec recalled[SWEPT_SLICES];
    UNROLLED
    for (int i = 0; i < count; i++) {
        from[i] = item->latest[first + i];
        recalled[i] = vec_all(0);
    }
    if (erases) {
        scan_recall(recalled, from, item->keys + item->first_row * item->in_stride, item->key_size, ahead,
                    count);
    }
    for (int row = item->first_row; row < item->end_row; row++, ahead = NULL) {
        float *to[SWEPT_SLICES];
        UNROLLED
        for (int i = 0; i < count; i++) {
            to[i] = (row < item->span->state_rows ? item->kept : item->spare)[first + i];
        }
        if (row + SCAN_AHEAD_ROWS < item->span->row_count) {
            scan_prefetch_row(item, row + SCAN_AHEAD_ROWS, first, count);
        }
        /* Most of a prompt's rows are of the first kind, whose few pointers fit in registers. */
        if (!ahead && from[0] == to[0]) {
            scan_row(recalled, to, (const float *const *)to, item, row, NULL, first, count, erases);
        } else {
            scan_row(recalled, to, from, item, row, ahead, first, count, erases);
        }
        UNROLLED
        for (int i = 0; i < count; i++) {
            item->latest[first + i] = from[i] = to[i];
        }
    }
}

ALWAYS_INLINE void scan_rows(struct scan_item *item, int slices, bool erases) {
    if (SWEPT_SLICES > 1 && slices == SWEPT_SLICES) {
        scan_slices(item, 0, SWEPT_SLICES, erases);
        return;
    }
    for (int slice = 0; slice < slices; slice++) {
        scan_slices(item, slice, 1, erases);
    }
}

NEVER_INLINE void scan_delta_rows(struct scan_item *item, int slices) {
    scan_rows(item, slices, true);
}

NEVER_INLINE void scan_mamba_rows(struct scan_item *item, int slices) {
    scan_rows(item, slices, false);
}

ALWAYS_INLINE float square_length(const float *values, int size) {
    vec squares = vec_all(0);
    for (int i = 0; i < size; i += LANES) {
        squares = vec_fma(vec_load(values + i), vec_load(values + i), squares);
    }
    return vec_sum(squares);
}

ALWAYS_INLINE float scan_gate_input(const struct column_range *columns, int row, int head) {
    return ((const float *)activation_row(columns->of, row))[columns_place(columns, head)];
}

static void scan_fill_gates(struct scan_item *item, const struct scan *scan, int head) {
    float rate = math_exp(scan->log_rates->values[head]);
    for (int row = item->first_row; row < item->end_row; row++) {
        int in_batch = item->span->first_row + row;
        float step = scan_gate_input(&scan->steps, in_batch, head) + scan->step_bias->values[head];
        item->gates[row - item->first_row] =
            scan->rule == SCAN_MAMBA
                ? scan_mamba_gates(step, rate)
                : scan_delta_gates(step, rate, scan_gate_input(&scan->strengths, in_batch, head),
                                   square_length(item->queries + row * item->in_stride, item->key_size),
                                   square_length(item->keys + row * item->in_stride, item->key_size),
                                   item->key_size);
    }
}

static void scan_find_state(struct scan_item *item, const struct scan_task *task, int index, float *spare) {
    const struct scan *scan = task->scan;
    const struct scan_place place = scan_place_of(task, index);
    const struct scan_place next = scan_place_of(task, MIN(index + 1, task->item_count - 1));
    for (int i = 0; i < place.slices; i++) {
        item->spare[i] = spare + i * item->key_size * LANES;
        item->kept[i] = state_out(scan->pool, task->batch, place.span, scan->state, place.first_slice + i);
        item->latest[i] = state_in(scan->pool, task->batch, place.span, scan->state, place.first_slice + i);
        if (!item->latest[i]) {
            item->latest[i] = memset(item->spare[i], 0, item->key_size * sizeof(vec));
        }
        item->ahead[i] = state_in(scan->pool, task->batch, next.span, scan->state,
                                  next.first_slice + MIN(i, next.slices - 1));
    }
}

static void scan_one_item(const void *context, int index, int thread) {
    (void)thread;
    const struct scan_task *task = context;
    const struct scan *scan = task->scan;
    const struct scan_place place = scan_place_of(task, index);
    const float *in = activation_row(scan->in, place.span->first_row);
    int key_column = scan_key_head(&scan->shape, place.head) * scan->shape.key_size;
    struct scan_item item = {
        .queries = in + scan->first_query + key_column,
        .keys = in + scan->first_key + key_column,
        .values = in + scan->first_value + place.first_slice * LANES,
        .out = (float *)activation_row(task->out, place.span->first_row) + place.first_slice * LANES,
        .in_stride = scan->in->stride,
        .out_stride = task->out->stride,
        .key_size = scan->shape.key_size,
        .skip = scan->rule == SCAN_MAMBA ? scan->skip->values[place.head] : 0,
        .span = place.span,
    };
    _Alignas(LINE_BYTES) float spare[ITEM_SLICES * MAX_SCAN_KEY_SIZE * LANES];
    scan_find_state(&item, task, index, spare);
    for (; item.first_row < place.span->row_count; item.first_row = item.end_row) {
        item.end_row = MIN(item.first_row + SCAN_ROWS, place.span->row_count);
        scan_fill_gates(&item, scan, place.head);
        (scan->rule == SCAN_DELTA ? scan_delta_rows : scan_mamba_rows)(&item, place.slices);
    }
}

static void scan_spans(struct step *step, struct activation *out, const struct scan *scan) {
    struct scan_task task = {step->batch, out, scan, scan->shape.value_size / SCAN_SLICE};
    task.head_items = divide_up(task.head_slices, ITEM_SLICES);
    task.item_count = step->batch->span_count * scan->shape.heads * task.head_items;
    threads_run(step->threads, scan_one_item, &task, task.item_count);
}
