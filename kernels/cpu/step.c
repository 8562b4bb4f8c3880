#include "kernels/cpu/step.h"

#include <string.h>

enum {
    ROWS_PER_ITEM = 8
};

bool step_rows_share(const struct pool_layer *layer, const struct row *left, const struct row *right,
                     int first_position) {
    int shorter = MIN(left->position, right->position) + 1;
    if (left->blocks == right->blocks && left->position <= right->position) {
        return shorter > first_position;
    }
    int first = first_position >> layer->block_shift;
    size_t bytes = (SPLIT_POSITIONS >> layer->block_shift) * sizeof *left->blocks;
    return shorter >= first_position + SPLIT_POSITIONS &&
           memcmp(left->blocks + first, right->blocks + first, bytes) == 0;
}

/* Orders rows by the last block of each whole split, as a dictionary orders words by their letters. */
static int compare_prefixes(const void *left_row, const void *right_row, void *layer) {
    const struct row *left = left_row;
    const struct row *right = right_row;
    int block_shift = ((const struct pool_layer *)layer)->block_shift;
    for (int last = SPLIT_POSITIONS - 1; last <= MIN(left->position, right->position);
         last += SPLIT_POSITIONS) {
        int difference = left->blocks[last >> block_shift] - right->blocks[last >> block_shift];
        if (difference != 0) {
            return difference;
        }
    }
    return left->position - right->position;
}

static void enter_group(struct step *step, int cache_group) {
    ptrdiff_t shift = (ptrdiff_t)(cache_group - step->cache_group) * step->batch->block_count;
    for (int i = 0; shift != 0 && i < step->batch->row_count; i++) {
        step->rows[i].blocks += shift;
        step->by_prefix[i].blocks += shift;
    }
    step->cache_group = cache_group;
}

static void sort_rows(struct step *step, const struct pool_layer *layer) {
    const struct batch *batch = step->batch;
    int decode_rows = 0;
    while (decode_rows < batch->span_count && batch->spans[decode_rows].row_count == 1) {
        decode_rows++;
    }
    memcpy(step->by_prefix, step->rows, batch->row_count * sizeof *step->rows);
    qsort_r(step->by_prefix, decode_rows, sizeof *step->by_prefix, compare_prefixes, (void *)layer);
}

static void group_rows(struct step *step, const struct pool_layer *layer) {
    const struct batch *batch = step->batch;
    const struct kv_shape *shape = &layer->shape;
    int fitting = TILE_QUERIES / (shape->query_heads / shape->kv_heads);
    int balanced = batch->row_count * shape->kv_heads / step_wanted_items(step);
    int most_rows = MAX(MIN(fitting, balanced), 1);
    if (most_rows == step->most_group_rows) {
        return;
    }
    enter_group(step, 0);
    step->most_group_rows = most_rows;
    step->row_group_count = 0;
    struct row_group *row_group = NULL;
    for (int i = 0; i < batch->row_count; i++) {
        const struct row *row = &step->by_prefix[i];
        if (!row_group || row_group->count >= most_rows || !step_rows_share(layer, row - 1, row, 0)) {
            row_group = &step->row_groups[step->row_group_count++];
            *row_group = (struct row_group){.first = i};
        }
        row_group->count++;
    }
}

const struct pool_layer *step_enter_layer(struct step *step, const struct kv_pool *pool, int layer) {
    const struct pool_layer *entered = &pool->layers[layer];
    if (step->sorted_for != pool) {
        step->sorted_for = pool;
        sort_rows(step, entered);
    }
    if (entered->shape.query_heads > 0) {
        group_rows(step, entered);
    }
    enter_group(step, pool->layout.layers[layer].group);
    return entered;
}

void step_prepare(struct step *step, const struct batch *batch, const struct sample_result *samples) {
    step->batch = batch;
    step->sorted_for = NULL;
    step->most_group_rows = 0;
    step->cache_group = 0;
    step->last_position = 0;
    for (const struct span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        step->last_position = MAX(step->last_position, span->first_position + span->row_count - 1);
        for (int i = 0; i < span->row_count; i++) {
            int index = span->first_row + i;
            int token = batch->tokens[index];
            if (token < 0) {
                /* A failed sample is -1. The host drops that row's result once it has seen so. */
                token = MAX(samples[batch_sampled_token(token)].sampled.token, 0);
            }
            step->rows[index] = (struct row){.index = index,
                                             .token = token,
                                             .position = span->first_position + i,
                                             .adapter = span->adapter,
                                             .blocks = batch->blocks + span->first_block};
        }
    }
}

struct row_loop {
    row_function *function;
    const void *task;
    int row_count;
};

static void run_rows(const void *task, int item, int thread) {
    (void)thread;
    const struct row_loop *loop = task;
    int end = MIN((item + 1) * ROWS_PER_ITEM, loop->row_count);
    for (int row = item * ROWS_PER_ITEM; row < end; row++) {
        loop->function(loop->task, row);
    }
}

void step_each_row(struct step *step, row_function *function, const void *task, int row_count) {
    struct row_loop loop = {function, task, row_count};
    threads_run(step->threads, run_rows, &loop, divide_up(row_count, ROWS_PER_ITEM));
}
