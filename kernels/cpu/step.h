/* A batch, as the CPU's operations want it. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/threads.h"

struct row {
    int index; /* in the batch */
    int token;
    int position;
    int adapter;           /* from 1, or 0 for none */
    const int32_t *blocks; /* its sequence's table */
};

/* Rows that attend together, because they read the same keys: a run of struct step's `by_prefix`. */
struct row_group {
    int first;
    int count;
};

struct step {
    struct threads *threads;
    const struct batch *batch;
    struct row *rows;      /* [row_count] */
    struct row *by_prefix; /* [row_count] the same, with rows that share blocks next to each other */
    struct row_group *row_groups;
    int row_group_count;
    int last_position;                /* the largest of any row */
    const struct kv_pool *sorted_for; /* NULL until the step first uses a pool */
    int most_group_rows;              /* that `row_groups` were made for, or 0 */
    int cache_group;                  /* whose tables the rows point at */
};

enum {
    SPLIT_POSITIONS = 256, /* split-KV: attention merges splits this long, from left to right */
    TILE_QUERIES = 48      /* the most queries that attention takes through a split at once */
};

/* Makes `batch` the step's. `samples` are the results of the latest submit_sample. */
void step_prepare(struct step *step, const struct batch *batch, const struct sample_result *samples);

/* Before an operation on the pool: points the rows at the tables of the layer's cache group, and fills
 * `by_prefix`, and `row_groups` if the layer has query heads. */
const struct pool_layer *step_enter_layer(struct step *step, const struct kv_pool *pool, int layer);

/* Whether two rows read the split that starts at `first_position` from the same blocks, and `right`
 * reads no less of it. */
bool step_rows_share(const struct pool_layer *layer, const struct row *left, const struct row *right,
                     int first_position);

static inline int step_row_count(const struct step *step, const struct activation *activation) {
    return activation->extent == EXTENT_ROWS ? step->batch->row_count : step->batch->output_count;
}

/* The fewest items that leave the threads something to balance. */
static inline int step_wanted_items(const struct step *step) {
    return 2 * threads_count(step->threads);
}

typedef void row_function(const void *task, int row);

/* Shares rows among the threads, a few at a time: for operations that do little to each. */
void step_each_row(struct step *step, row_function *function, const void *task, int row_count);
