/* An item is one KV head for one team of rows. It goes through the splits from left to right, and takes
 * all the queries that read a split from the same blocks through it together.
 *
 * When that would leave threads idle, as one long sequence does, an item is a single split, and a second
 * loop folds the splits in the same order. */
#pragma once

#include "kernels/cpu/ops/attend_split.h"

enum {
    APART_POSITION = 2 * SPLIT_POSITIONS, /* shorter sequences gain less than the second loop costs */
    LOOKAHEAD_HALVES = 4                  /* how far ahead a tile prefetches while it waits on memory */
};

struct attention {
    const struct step *step;
    struct activation *out;
    const struct activation *queries;
    const struct kv_pool *pool;
    int layer;
    float scale;
    int apart_splits; /* items for each team and head; more than 1 if splits are apart */
};

/* The queries that a thread is working on. */
struct squad {
    struct query queries[TEAM_QUERIES];
    operand operands[TEAM_QUERIES][MAX_HEAD_SIZE];
    int count;
    int kv_head;
    int end_position; /* of the splits that are this item's */
};

/* A split of one row's sequence, for one KV head. */
struct place {
    const struct row *row;
    int kv_head;
    int first_position;
};

/* Lists the halves of a split's pages in the order that they are read: keys, then values. Returns how many.
 */
ALWAYS_INLINE int list_halves(const bf16_pair **halves, const struct attention *attention,
                              struct place place) {
    const struct kv_pool *pool = attention->pool;
    int pages =
        divide_up(MIN(place.row->position + 1 - place.first_position, SPLIT_POSITIONS), PAGE_POSITIONS);
    pages = MAX(pages, 0);
    for (int page = 0; page < pages; page++) {
        int position = place.first_position + page * PAGE_POSITIONS;
        halves[page] = keys_at(pool, place.row->blocks, attention->layer, place.kv_head, position);
        halves[pages + page] = halves[page] + values_offset(pool);
    }
    return 2 * pages;
}

static void attend_run(struct squad *squad, int first, int count, const struct attention *attention,
                       struct place place, struct place next) {
    const bf16_pair *halves[2 * SPLIT_HALVES];
    int own = list_halves(halves, attention, place);
    for (int i = own + list_halves(halves + own, attention, next); i < 2 * SPLIT_HALVES; i++) {
        halves[i] = halves[0];
    }
    struct split split = {.first_position = place.first_position,
                          .head_size = attention->pool->shape.head_size,
                          .scale = attention->scale * MATH_LOG2_E,
                          .keys = halves,
                          .values = halves + own / 2};
    int tiles = divide_up(count, TILE_ROWS);
    for (int tile = 0; tile < tiles; tile++) {
        /* The first tile brings the split in, which leaves the others free to fetch the next. */
        split.lookahead = tile == 0 ? LOOKAHEAD_HALVES : own;
        int start = first + part_start(count, tiles, tile);
        int end = first + part_start(count, tiles, tile + 1);
        attend_split(&squad->queries[start], squad->operands[start], end - start, &split);
    }
}

/* The first query from `index` on that sees `position`, or the squad's count. */
static int first_seeing(const struct squad *squad, int index, int position) {
    while (index < squad->count && squad->queries[index].row->position < position) {
        index++;
    }
    return index;
}

/* The end of the run of queries, from `first`, that read a split from the same blocks. */
static int end_of_run(const struct squad *squad, int first, const struct kv_pool *pool, int position) {
    int end = first + 1;
    while (end < squad->count &&
           step_rows_share(pool, squad->queries[end - 1].row, squad->queries[end].row, position)) {
        end++;
    }
    return end;
}

/* `after` is where the thread will probably go next. */
static void attend_squad(struct squad *squad, const struct attention *attention, int position,
                         struct place after) {
    for (int first = first_seeing(squad, 0, position); first < squad->count;) {
        int end = end_of_run(squad, first, attention->pool, position);
        /* Within a run, the last row sees the most. */
        struct place place = {squad->queries[end - 1].row, squad->kv_head, position};
        int next_first = first_seeing(squad, end, position);
        if (next_first == squad->count) {
            position += SPLIT_POSITIONS;
            next_first = position < squad->end_position ? first_seeing(squad, 0, position) : squad->count;
        }
        struct place next = after;
        if (next_first < squad->count) {
            next = (struct place){squad->queries[next_first].row, squad->kv_head, position};
        }
        attend_run(squad, first, end - first, attention, place, next);
        first = next_first;
    }
}

static void enlist(struct squad *squad, const struct attention *attention, const struct row *row, int head) {
    int head_size = attention->pool->shape.head_size;
    const operand *from = (const operand *)activation_row(attention->queries, row->index) + head * head_size;
    for (int i = 0; i < head_size; i += LANES) {
        memcpy(&squad->operands[squad->count][i], from + i, LANES * sizeof *from);
    }
    struct query *query = &squad->queries[squad->count++];
    query->row = row;
    query->head = head;
    clear_partial(&query->result, head_size);
}

static void write_result(const struct attention *attention, const struct query *query) {
    int head_size = attention->pool->shape.head_size;
    operand *out = (operand *)activation_row(attention->out, query->row->index) + query->head * head_size;
    vec inverse = vec_all(1 / vec_sum(vec_load(query->result.mass)));
    for (int i = 0; i < head_size; i += LANES) {
        /* Adding zero drops the sign of a zero, which splits that were apart have lost already. */
        vec_store_operands(out + i, vec_fma(vec_load(query->result.sums + i), inverse, vec_all(0)));
    }
}

/* A query's results for each split, when splits are apart. */
static struct partial *partials_of(const struct attention *attention, const struct query *query) {
    const struct kv_pool *pool = attention->pool;
    return pool->partials +
           (query->row->index * pool->shape.query_heads + query->head) * attention->apart_splits;
}

/* Items go team by team within a head, so that a thread's next item often reads the same keys. */
static const struct team *team_of_item(const struct attention *attention, int item) {
    return &attention->step->teams[item / attention->apart_splits % attention->step->team_count];
}

static struct place start_of_item(const struct attention *attention, int item) {
    return (struct place){.row = &attention->step->by_prefix[team_of_item(attention, item)->first],
                          .kv_head = item / attention->apart_splits / attention->step->team_count,
                          .first_position = item % attention->apart_splits * SPLIT_POSITIONS};
}

static int item_count(const struct attention *attention) {
    return attention->pool->shape.kv_heads * attention->step->team_count * attention->apart_splits;
}

static void attend_item(const void *task, int item, int thread) {
    (void)thread;
    const struct attention *attention = task;
    const struct kv_shape *shape = &attention->pool->shape;
    bool apart = attention->apart_splits > 1;
    struct place start = start_of_item(attention, item);
    struct place after = start_of_item(attention, MIN(item + 1, item_count(attention) - 1));
    int group = shape->query_heads / shape->kv_heads;
    int query_count = team_of_item(attention, item)->count * group;
    struct squad squad;
    squad.kv_head = start.kv_head;
    squad.end_position = apart ? start.first_position + SPLIT_POSITIONS : INT32_MAX;
    for (int first = 0; first < query_count; first += TEAM_QUERIES) {
        squad.count = 0;
        for (int i = first; i < MIN(first + TEAM_QUERIES, query_count); i++) {
            enlist(&squad, attention, start.row + i / group, start.kv_head * group + i % group);
        }
        attend_squad(&squad, attention, start.first_position, after);
        for (const struct query *query = squad.queries; query < squad.queries + squad.count; query++) {
            if (apart) {
                partials_of(attention, query)[item % attention->apart_splits] = query->result;
            } else {
                write_result(attention, query);
            }
        }
    }
}

/* An item is one query. */
static void fold_splits(const void *task, int item, int thread) {
    (void)thread;
    const struct attention *attention = task;
    const struct kv_shape *shape = &attention->pool->shape;
    struct query query;
    query.row = &attention->step->rows[item / shape->query_heads];
    query.head = item % shape->query_heads;
    clear_partial(&query.result, shape->head_size);
    const struct partial *split = partials_of(attention, &query);
    for (int position = 0; position <= query.row->position; position += SPLIT_POSITIONS, split++) {
        fold(&query.result, split->sums, vec_load(split->mass), split->top, shape->head_size);
    }
    write_result(attention, &query);
}

static void attend(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale, int window) {
    (void)window;
    step_form_teams(step, pool);
    int rows = step->batch->row_count;
    bool apart =
        rows * pool->shape.kv_heads < step_wanted_items(step) && step->last_position >= APART_POSITION;
    struct attention attention = {
        step, out, queries, pool, layer, scale, apart ? step->last_position / SPLIT_POSITIONS + 1 : 1};
    threads_run(step->threads, attend_item, &attention, item_count(&attention));
    if (apart) {
        threads_run(step->threads, fold_splits, &attention, rows * pool->shape.query_heads);
    }
}
