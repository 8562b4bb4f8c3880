/* An item is one squad: a team of rows, and a band of query heads. A band is all the heads that share a KV
 * head, or as many of them as a squad can take.
 *
 * When that would leave threads idle, as one long sequence does, an item is a single split, and a second
 * loop folds the splits in the same order. Each row is then a team. */
#pragma once

#include "kernels/cpu/ops/attend_squad.h"

enum {
    APART_POSITION = 2 * SPLIT_POSITIONS /* shorter sequences gain less than the second loop costs */
};

struct attention {
    const struct step *step;
    struct activation *out;
    const struct activation *queries;
    const struct kv_pool *pool;
    int layer;
    float scale;
    int window;       /* INT32_MAX for none */
    int bands;        /* for each KV head */
    int apart_splits; /* items for each team and band; more than 1 if splits are apart */
};

ALWAYS_INLINE int first_seen_by(const struct attention *attention, const struct row *row) {
    return MAX(row->position + 1 - attention->window, 0);
}

ALWAYS_INLINE void start_query(struct query *query, const struct attention *attention, const struct row *row,
                               int head) {
    query->row = row;
    query->head = head;
    query->first_seen = first_seen_by(attention, row);
    clear_partial(&query->result, kv_value_size(&attention->pool->shape));
}

static void enlist(struct squad *squad, const struct attention *attention, const struct row *row, int head) {
    int head_size = attention->pool->shape.head_size;
    const operand *from = (const operand *)activation_row(attention->queries, row->index) + head * head_size;
    for (int i = 0; i < head_size; i += LANES) {
        memcpy(&squad->operands[squad->count][i], from + i, LANES * sizeof *from);
    }
    start_query(&squad->queries[squad->count++], attention, row, head);
}

static void write_result(const struct attention *attention, const struct query *query) {
    int value_size = kv_value_size(&attention->pool->shape);
    operand *out = (operand *)activation_row(attention->out, query->row->index) + query->head * value_size;
    vec inverse = vec_all(kv_unit(attention->pool) / vec_sum(vec_load(query->result.mass)));
    for (int i = 0; i < value_size; i += LANES) {
        /* Adding zero drops the sign of a zero, which splits that were apart have lost already. */
        vec_store_operands(out + i, vec_fma(vec_load(query->result.sums + i), inverse, vec_all(0)));
    }
}

/* A query's results for each split that it sees, when splits are apart. */
static struct partial *partials_of(const struct attention *attention, const struct query *query) {
    const struct kv_pool *pool = attention->pool;
    return pool->partials +
           (query->row->index * pool->shape.query_heads + query->head) * attention->apart_splits;
}

/* Items go team by team within a band, so that a thread's next item often reads the same keys. */
static const struct team *team_of_item(const struct attention *attention, int item) {
    return &attention->step->teams[item / attention->apart_splits % attention->step->team_count];
}

/* Counting through the bands of all KV heads. */
static int band_of_item(const struct attention *attention, int item) {
    return item / attention->apart_splits / attention->step->team_count;
}

/* Where the first row of the item's team starts. */
static struct place start_of_item(const struct attention *attention, int item) {
    const struct row *row = &attention->step->by_prefix[team_of_item(attention, item)->first];
    int first_seen = first_seen_by(attention, row);
    int split = split_start(first_seen) + item % attention->apart_splits * SPLIT_POSITIONS;
    return (struct place){row, band_of_item(attention, item) / attention->bands,
                          MAX(split, page_start(first_seen))};
}

static int item_count(const struct attention *attention) {
    return attention->pool->shape.kv_heads * attention->bands * attention->step->team_count *
           attention->apart_splits;
}

static struct stretch heads_of_item(const struct attention *attention, int item) {
    const struct kv_shape *shape = &attention->pool->shape;
    int band = band_of_item(attention, item);
    int all_bands = shape->kv_heads * attention->bands;
    return (struct stretch){part_start(shape->query_heads, all_bands, band),
                            part_start(shape->query_heads, all_bands, band + 1)};
}

static void form_squad(struct squad *squad, const struct attention *attention, int item, struct place start) {
    squad->count = 0;
    squad->pool = attention->pool;
    squad->layer = attention->layer;
    squad->kv_head = start.kv_head;
    squad->scale = attention->scale;
    struct stretch heads = heads_of_item(attention, item);
    for (int i = 0; i < team_of_item(attention, item)->count; i++) {
        for (int head = heads.first; head < heads.end; head++) {
            enlist(squad, attention, start.row + i, head);
        }
    }
}

/* An item's queries were written, and its results will be read, mostly by other threads. */
ALWAYS_INLINE void prefetch_item(const struct attention *attention, int item) {
    const struct kv_shape *shape = &attention->pool->shape;
    const struct team *team = team_of_item(attention, item);
    struct stretch heads = heads_of_item(attention, item);
    size_t query_bytes = shape->head_size * sizeof(operand);
    size_t result_bytes = kv_value_size(shape) * sizeof(operand);
    for (int i = team->first; i < team->first + team->count; i++) {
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
    bool apart = attention->apart_splits > 1;
    struct place start = start_of_item(attention, item);
    int next = MIN(item + 1, item_count(attention) - 1);
    struct place after = start_of_item(attention, next);
    prefetch_item(attention, next);
    struct squad squad;
    form_squad(&squad, attention, item, start);
    int position = apart ? split_start(start.first_position) : 0;
    squad.end_position = apart ? position + SPLIT_POSITIONS : INT32_MAX;
    attend_squad(&squad, position, after);
    size_t used = offsetof(struct partial, sums) + kv_value_size(&attention->pool->shape) * sizeof(float);
    for (const struct query *query = squad.queries; query < squad.queries + squad.count; query++) {
        if (apart) {
            memcpy(&partials_of(attention, query)[item % attention->apart_splits], &query->result, used);
        } else {
            write_result(attention, query);
        }
    }
}

/* An item is one query. */
static void fold_splits(const void *task, int item, int thread) {
    (void)thread;
    const struct attention *attention = task;
    const struct kv_shape *shape = &attention->pool->shape;
    struct query query;
    start_query(&query, attention, &attention->step->rows[item / shape->query_heads],
                item % shape->query_heads);
    const struct partial *split = partials_of(attention, &query);
    for (int position = split_start(query.first_seen); position <= query.row->position;
         position += SPLIT_POSITIONS, split++) {
        fold(&query.result, split->sums, vec_load(split->mass), split->top, kv_value_size(shape));
    }
    write_result(attention, &query);
}

static void attend(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale, int window) {
    step_form_teams(step, pool);
    const struct kv_shape *shape = &pool->shape;
    struct attention attention = {step,
                                  out,
                                  queries,
                                  pool,
                                  layer,
                                  scale,
                                  .window = window > 0 ? window : INT32_MAX,
                                  .bands = divide_up(shape->query_heads / shape->kv_heads, TEAM_QUERIES),
                                  .apart_splits = 1};
    int rows = step->batch->row_count;
    int reach = MIN(step->last_position, attention.window - 1); /* the furthest that a row looks back */
    if (rows * shape->kv_heads * attention.bands < step_wanted_items(step) && reach >= APART_POSITION) {
        attention.apart_splits =
            1 + MIN(step->last_position / SPLIT_POSITIONS, divide_up(reach, SPLIT_POSITIONS));
    }
    threads_run(step->threads, attend_item, &attention, item_count(&attention));
    if (attention.apart_splits > 1) {
        threads_run(step->threads, fold_splits, &attention, rows * shape->query_heads);
    }
}
