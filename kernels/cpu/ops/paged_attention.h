/* Paged attention. One work item is a query tile: a group of rows by a group of query heads. A head group is
 * all the heads that share a KV head (GQA), or as many of them as a tile holds.
 *
 * When that would leave threads idle, as one long sequence does, it uses split-KV: an item is a single split
 * of one row, and a second loop merges the splits in the same order. */
#pragma once

#include "kernels/cpu/ops/attention_tile.h"

enum {
    SPLIT_KV_POSITION = 2 * SPLIT_POSITIONS /* shorter sequences gain less than the second loop costs */
};

struct attention {
    const struct step *step;
    struct activation *out;
    const struct activation *queries;
    const struct pool_layer *layer;
    struct partial *partials;
    float scale;
    const float *sinks; /* or NULL */
    int window;         /* INT32_MAX for none */
    int head_groups;    /* for each KV head */
    int kv_splits;      /* items for each query tile; more than 1 with split-KV */
};

ALWAYS_INLINE int first_seen_by(const struct attention *attention, const struct row *row) {
    return MAX(row->position + 1 - attention->window, 0);
}

ALWAYS_INLINE void start_query(struct query *query, const struct attention *attention, const struct row *row,
                               int head) {
    query->row = row;
    query->head = head;
    query->first_seen = first_seen_by(attention, row);
    clear_partial(&query->result, kv_value_size(&attention->layer->shape));
}

static void add_query(struct query_tile *tile, const struct attention *attention, const struct row *row,
                      int head) {
    int head_size = attention->layer->shape.head_size;
    const operand *from = (const operand *)activation_row(attention->queries, row->index) + head * head_size;
    for (int i = 0; i < head_size; i += LANES) {
        memcpy(&tile->operands[tile->count][i], from + i, LANES * sizeof *from);
    }
    start_query(&tile->queries[tile->count++], attention, row, head);
}

static void write_result(const struct attention *attention, const struct query *query) {
    int value_size = kv_value_size(&attention->layer->shape);
    operand *out = (operand *)activation_row(attention->out, query->row->index) + query->head * value_size;
    float exp_sum = vec_sum(vec_load(query->result.exp_sum));
    if (attention->sinks) {
        exp_sum += math_exp2(attention->sinks[query->head] * MATH_LOG2_E - query->result.max_score);
    }
    vec inverse = vec_all(kv_unit(attention->layer) / exp_sum);
    for (int i = 0; i < value_size; i += LANES) {
        /* Adding zero drops the sign of a zero, which split-KV has lost already. */
        vec_store_operands(out + i, vec_fma(vec_load(query->result.sums + i), inverse, vec_all(0)));
    }
}

/* A query's results for each split that it sees, with split-KV. */
static struct partial *partials_of(const struct attention *attention, const struct query *query) {
    return attention->partials +
           (query->row->index * attention->layer->shape.query_heads + query->head) * attention->kv_splits;
}

/* A head group's items are consecutive, so that a thread's next item often reads the same keys. */
static const struct row_group *row_group_of_item(const struct attention *attention, int item) {
    return &attention->step->row_groups[item / attention->kv_splits % attention->step->row_group_count];
}

/* Counting through the head groups of all KV heads. */
static int head_group_of_item(const struct attention *attention, int item) {
    return item / attention->kv_splits / attention->step->row_group_count;
}

/* Where the first row of the item's row group starts. */
static struct kv_cursor start_of_item(const struct attention *attention, int item) {
    const struct row *row = &attention->step->by_prefix[row_group_of_item(attention, item)->first];
    int first_seen = first_seen_by(attention, row);
    int split = split_start(first_seen) + item % attention->kv_splits * SPLIT_POSITIONS;
    return (struct kv_cursor){row, head_group_of_item(attention, item) / attention->head_groups,
                              MAX(split, page_start(first_seen))};
}

static int item_count(const struct attention *attention) {
    return attention->layer->shape.kv_heads * attention->head_groups * attention->step->row_group_count *
           attention->kv_splits;
}

static struct range heads_of_item(const struct attention *attention, int item) {
    const struct kv_shape *shape = &attention->layer->shape;
    int head_group = head_group_of_item(attention, item);
    int all_head_groups = shape->kv_heads * attention->head_groups;
    return (struct range){part_start(shape->query_heads, all_head_groups, head_group),
                          part_start(shape->query_heads, all_head_groups, head_group + 1)};
}

ALWAYS_INLINE void start_query_tile(struct query_tile *tile, const struct attention *attention, int kv_head) {
    tile->count = 0;
    tile->layer = attention->layer;
    tile->kv_head = kv_head;
    tile->scale = attention->scale;
}

static void form_query_tile(struct query_tile *tile, const struct attention *attention, int item,
                            struct kv_cursor start) {
    start_query_tile(tile, attention, start.kv_head);
    struct range heads = heads_of_item(attention, item);
    for (int i = 0; i < row_group_of_item(attention, item)->count; i++) {
        for (int head = heads.first; head < heads.end; head++) {
            add_query(tile, attention, start.row + i, head);
        }
    }
}

/* An item's queries were written, and its results will be read, mostly by other threads. */
ALWAYS_INLINE void prefetch_item(const struct attention *attention, int item) {
    const struct kv_shape *shape = &attention->layer->shape;
    const struct row_group *row_group = row_group_of_item(attention, item);
    struct range heads = heads_of_item(attention, item);
    size_t query_bytes = shape->head_size * sizeof(operand);
    size_t result_bytes = kv_value_size(shape) * sizeof(operand);
    for (int i = row_group->first; i < row_group->first + row_group->count; i++) {
        int row = attention->step->by_prefix[i].index;
        prefetch_span((char *)activation_row(attention->queries, row) + heads.first * query_bytes,
                      (heads.end - heads.first) * query_bytes);
        prefetch_for_writing((char *)activation_row(attention->out, row) + heads.first * result_bytes,
                             (heads.end - heads.first) * result_bytes);
    }
}

static void attend_item(const void *task, int item, int thread) {
    (void)thread;
    const struct attention *attention = task;
    bool is_split_kv = attention->kv_splits > 1;
    struct kv_cursor start = start_of_item(attention, item);
    int next = MIN(item + 1, item_count(attention) - 1);
    struct kv_cursor after = start_of_item(attention, next);
    prefetch_item(attention, next);
    struct query_tile tile;
    form_query_tile(&tile, attention, item, start);
    int position = is_split_kv ? split_start(start.first_position) : 0;
    tile.end_position = is_split_kv ? position + SPLIT_POSITIONS : INT32_MAX;
    attend_query_tile(&tile, position, after);
    size_t used = offsetof(struct partial, sums) + kv_value_size(&attention->layer->shape) * sizeof(float);
    for (const struct query *query = tile.queries; query < tile.queries + tile.count; query++) {
        if (is_split_kv) {
            memcpy(&partials_of(attention, query)[item % attention->kv_splits], &query->result, used);
        } else {
            write_result(attention, query);
        }
    }
}

/* An item is one query. */
static void merge_splits(const void *task, int item, int thread) {
    (void)thread;
    const struct attention *attention = task;
    const struct kv_shape *shape = &attention->layer->shape;
    struct query query;
    start_query(&query, attention, &attention->step->rows[item / shape->query_heads],
                item % shape->query_heads);
    const struct partial *split = partials_of(attention, &query);
    for (int position = split_start(query.first_seen); position <= query.row->position;
         position += SPLIT_POSITIONS, split++) {
        merge(&query.result, split->sums, vec_load(split->exp_sum), split->max_score, kv_value_size(shape));
    }
    write_result(attention, &query);
}

static void attend(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale, int window,
                   const struct weight *sinks) {
    const struct pool_layer *cached = step_enter_layer(step, pool, layer);
    const struct kv_shape *shape = &cached->shape;
    struct attention attention = {step,
                                  out,
                                  queries,
                                  cached,
                                  pool->partials,
                                  scale,
                                  .sinks = sinks ? sinks->values : NULL,
                                  .window = window > 0 ? window : INT32_MAX,
                                  .head_groups =
                                      divide_up(shape->query_heads / shape->kv_heads, TILE_QUERIES),
                                  .kv_splits = 1};
    int rows = step->batch->row_count;
    int reach = MIN(step->last_position, attention.window - 1); /* the furthest that a row looks back */
    if (rows * shape->kv_heads * attention.head_groups < step_wanted_items(step) &&
        reach >= SPLIT_KV_POSITION) {
        attention.kv_splits =
            1 + MIN(step->last_position / SPLIT_POSITIONS, divide_up(reach, SPLIT_POSITIONS));
    }
    threads_run(step->threads, attend_item, &attention, item_count(&attention));
    if (attention.kv_splits > 1) {
        threads_run(step->threads, merge_splits, &attention, rows * shape->query_heads);
    }
}
