/* The arguments of the operations of sparse and compressed attention, and the rules that both back ends
 * follow.
 *
 *     compress         pools each run of rows into one
 *     rope_heads       norms and rotates heads, and may store a key as an entry
 *     choose_entries   an indexer: scores a row's entries, and lists the best
 *     attend_sparse    attends over that list and over a window
 *
 * An entry is a key of a cached layer that has no query heads and is never FP8. It stands for `stride`
 * positions, and a row sees it once they have all come, its own included. A block's entries are rows of
 * operands. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernels/scalar_math.h"

struct activation;
struct kv_pool;
struct weight;

enum {
    MAX_ENTRY_SIZE = 512,
    MAX_INDEX_HEADS = 64,
    MAX_INDEX_SIZE = 256,
    MAX_CHOSEN = 4096,
    NO_LAYER = -1,
};

enum pooling {
    POOLING_MEAN,  /* `in` is [size] values */
    POOLING_GATED, /* [size] values, [size] gates: a softmax over the run's gates weighs each column */
    /* [2 size] values, [2 size] gates: the softmax is over the first halves of the run before, if there is
     * one, and the second halves of this one */
    POOLING_OVERLAPPED,
};

/* f32 out [rows, size] = the pool of each run of `stride` positions in its last row, and zeros in the others.
 */
struct compress_args {
    const struct activation *in;
    enum pooling pooling;
    int stride; /* a power of two */
    const struct weight
        *gate_bias; /* a vector [stride, gates], by the position in the run; NULL for a mean */
    struct kv_pool *pool;
    int state; /* one slice of pooling_state_size, for the unfinished runs */
};

/* operand out = each head of `in`, normed and then rotated. */
struct rope_heads_args {
    const struct activation *in; /* f32 or operand */
    int head_size;               /* a multiple of 16, up to MAX_ENTRY_SIZE */
    float epsilon;               /* 0 for no norm */
    const struct weight *scale;  /* these two as in struct norm; either may be NULL */
    const struct weight *bias;
    const struct weight *frequencies; /* [n], and their magnitude, as for rope_table */
    float magnitude;
    bool trailing;    /* the last 2n elements are rotated; otherwise the first */
    bool interleaved; /* element 2i with element 2i + 1; otherwise i with i + n */
    bool inverse;
    /* Unless NULL, there is one head. It is rotated for the first position of its run, and the run's last row
     * stores it as an entry of `layer`. */
    struct kv_pool *pool;
    int layer;
};

/* f32 out [rows, k] = the numbers of the k entries with the highest scores, ascending, and then -1 if the row
 * sees fewer. Of equal scores the earlier entry wins. A score is the sum over the heads of weight *
 * max(query . entry, 0). */
struct choose_entries_args {
    const struct activation *queries; /* operand [rows, heads * the entries' size] */
    const struct activation *weights; /* [rows, heads], or NULL for ones */
    struct kv_pool *pool;
    int layer;
};

/* operand out = as `attend` gives it, over a list of keys from one or two layers of one head size. An entry
 * is its own value. */
struct attend_sparse_args {
    const struct activation *queries; /* operand */
    struct kv_pool *pool;
    int layer; /* of entries, or of the keys and values that `attend` reads; or NO_LAYER */
    /* From choose_entries, or NULL for all that the row sees. Choice c stands for the `run` keys from c * run
     * on. Those after the last whole run are always listed. */
    const struct activation *chosen;
    int run;
    int window_layer; /* of entries with no stride, whose last `window` are listed too, unless that is 0 */
    int window;
    const struct weight *sinks; /* [heads] scores that take part in the softmax and have no value; or NULL */
    float scale;
};

/* ---- Pooling: an online softmax for each column, row by row, so that it is the same wherever spans are cut.
 * ---- */

/* Zeroed, it is empty. */
struct running_pool {
    float max_gate;
    float total;
    float sum;
};

/* A state has these for each column. */
struct pooling_state {
    struct running_pool own;
    struct running_pool next; /* what this run gives the next one, if they overlap */
};

/* In floats. */
SHARED_FUNCTION int pooling_state_size(int size) {
    return size * (int)(sizeof(struct pooling_state) / sizeof(float));
}

SHARED_FUNCTION int pooling_series(enum pooling pooling) {
    return pooling == POOLING_OVERLAPPED ? 2 : 1;
}

/* One span of a `compress`. Its rows are counted from its first. */
struct pooling_span {
    float *out;
    size_t out_stride;
    const float *in;
    size_t in_stride;
    const float *gate_bias;
    const struct pooling_state *state_in; /* NULL for zeros */
    struct pooling_state *state_out;
    enum pooling pooling;
    int size;
    int stride;
    int first_position;
    int row_count;
    int state_rows;
};

/* Narrows one that has the batch's rows. */
SHARED_FUNCTION void pooling_enter_span(struct pooling_span *span, int first_row, int row_count,
                                        int first_position, int state_rows) {
    span->out += first_row * span->out_stride;
    span->in += first_row * span->in_stride;
    span->row_count = row_count;
    span->first_position = first_position;
    span->state_rows = state_rows;
}

SHARED_FUNCTION void pooling_add(struct running_pool *pool, const struct pooling_span *span, int row,
                                 int column) {
    const float *in = span->in + row * span->in_stride + column;
    int gates = pooling_series(span->pooling) * span->size;
    int in_run = (span->first_position + row) & (span->stride - 1);
    float gate = span->gate_bias ? in[gates] + span->gate_bias[in_run * gates + column] : 0;
    float max_gate = pool->total == 0 ? gate : pool->max_gate;
    float shrunk = math_exp(-fabsf(gate - max_gate));
    float kept = gate > max_gate ? shrunk : 1;
    float added = gate > max_gate ? 1 : shrunk;
    pool->max_gate = gate > max_gate ? gate : max_gate;
    pool->total = fmaf(pool->total, kept, added);
    pool->sum = fmaf(pool->sum, kept, added * in[0]);
}

/* The earliest row that counts for `row`: negative if it was in an earlier span. */
SHARED_FUNCTION int pooling_first_row(const struct pooling_span *span, int row) {
    int run_start = (span->first_position + row) & -span->stride;
    return run_start - (pooling_series(span->pooling) - 1) * span->stride - span->first_position;
}

SHARED_FUNCTION struct pooling_state pooling_after(const struct pooling_span *span, int last_row,
                                                   int column) {
    const struct pooling_state empty = {{0, 0, 0}, {0, 0, 0}};
    int first_row = pooling_first_row(span, last_row);
    struct pooling_state state = first_row < 0 && span->state_in ? span->state_in[column] : empty;
    for (int row = first_row < 0 ? 0 : first_row; row <= last_row; row++) {
        if (((span->first_position + row) & (span->stride - 1)) == 0) {
            state.own = state.next;
            state.next = empty.next;
        }
        if (span->pooling == POOLING_OVERLAPPED) {
            pooling_add(&state.next, span, row, column);
        }
        pooling_add(&state.own, span, row, (pooling_series(span->pooling) - 1) * span->size + column);
    }
    return state;
}

SHARED_FUNCTION void pooling_write(const struct pooling_span *span, int row, int column) {
    struct running_pool pool = pooling_after(span, row, column).own;
    span->out[row * span->out_stride + column] = pool.sum / pool.total;
}

/* Calls for different rows and columns may run at once. The state may be rewritten in place, so the first
 * row's call does all that reads it. */
SHARED_FUNCTION void pooling_run(const struct pooling_span *span, int row, int column) {
    int to_run_end = ~(span->first_position + row) & (span->stride - 1);
    if (to_run_end > 0) {
        span->out[row * span->out_stride + column] = 0;
    } else if (pooling_first_row(span, row) >= 0) {
        pooling_write(span, row, column);
    }
    if (row > 0) {
        return;
    }
    for (int end = to_run_end; end < span->row_count && pooling_first_row(span, end) < 0;
         end += span->stride) {
        pooling_write(span, end, column);
    }
    span->state_out[column] = pooling_after(span, span->state_rows - 1, column);
}

/* ---- Choosing. The order is total, so the result is the same however a row's entries are cut into parts.
 * ----
 */

struct ranked_entry {
    uint32_t rank;
    int32_t entry;
};

/* Larger for a higher score, and largest for NaN. */
SHARED_FUNCTION uint32_t choice_rank(float score) {
    uint32_t bits = math_bits(score + 0.0F);
    return score != score ? UINT32_MAX : bits >> 31 ? ~bits : bits | 0x80000000;
}

/* A row's entries, in parts that each keep their best k. A second stage chooses among those. */
struct choice_parts {
    int length; /* of each but the last */
    int count;
    int candidates; /* that they keep together */
};

SHARED_FUNCTION struct choice_parts choice_cut(int entries, int most_parts, int k) {
    int even = (entries + most_parts - 1) / most_parts;
    struct choice_parts parts = {even > 2 * k ? even : 2 * k, 1, 0};
    parts.count += entries > 0 ? (entries - 1) / parts.length : 0;
    int last = entries - (parts.count - 1) * parts.length;
    parts.candidates = (parts.count - 1) * k + (last < k ? last : k);
    return parts;
}

/* ---- The list that a row attends over: the chosen keys, the rest of `layer`'s, and then the window. ---- */

struct key_list {
    const float *chosen;
    int run;
    int chosen_end; /* these three are places in the list */
    int layer_end;
    int end;
    int first_rest;
    int first_in_window;
};

/* `stride` is 0 without a layer, and `chosen` is the row's [k], or NULL. */
SHARED_FUNCTION struct key_list key_list_of(int position, int stride, const float *chosen, int k, int run,
                                            int window) {
    int seen = stride > 0 ? (position + 1) / stride : 0;
    int runs = chosen ? seen / run : 0;
    int in_window = position < window ? position + 1 : window;
    int chosen_end = (runs < k ? runs : k) * run;
    int layer_end = chosen_end + seen - runs * run;
    struct key_list list = {
        chosen, run, chosen_end, layer_end, layer_end + in_window, runs * run, position + 1 - in_window};
    return list;
}

/* The number of the key at a place: in the window's layer from `layer_end` on. */
SHARED_FUNCTION int key_list_at(const struct key_list *list, int place) {
    if (place < list->chosen_end) {
        return (int)list->chosen[place / list->run] * list->run + place % list->run;
    }
    return place < list->layer_end ? list->first_rest + place - list->chosen_end
                                   : list->first_in_window + place - list->layer_end;
}
