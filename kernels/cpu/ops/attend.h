/* An item is one KV head for one team of rows. It goes through the splits from left to right, and takes
 * all the queries that read a split from the same blocks through it together. */
#pragma once

#include <float.h>

#include "kernels/cpu/ops/attend_split.h"

struct attention {
    const struct step *step;
    struct activation *out;
    const struct activation *queries;
    const struct kv_pool *pool;
    int layer;
    float scale;
};

/* The queries that a thread is working on. */
struct squad {
    struct query queries[TEAM_QUERIES];
    operand operands[TEAM_QUERIES][MAX_HEAD_SIZE];
    int count;
    int kv_head;
};

/* A split of one row's sequence, for one KV head. */
struct place {
    const struct row *row;
    int kv_head;
    int first_position;
};

/* Past the row's own position, its last page stands in. */
ALWAYS_INLINE void find_pages(const bf16_pair **pages, const struct attention *attention,
                              struct place place) {
    for (int page = 0; page < SPLIT_PAGES; page++) {
        int position = MIN(place.first_position + page * PAGE_POSITIONS, place.row->position);
        pages[page] = page_at(attention->pool, place.row->blocks, attention->layer, place.kv_head, position);
    }
}

static void attend_run(struct squad *squad, int first, int count, const struct attention *attention,
                       struct place place, struct place next) {
    struct split split;
    split.first_position = place.first_position;
    split.head_size = attention->pool->shape.head_size;
    split.scale = attention->scale * MATH_LOG2_E;
    find_pages(split.keys, attention, place);
    find_pages(split.next_keys, attention, next);
    for (int page = 0; page < SPLIT_PAGES; page++) {
        split.values[page] = split.keys[page] + page_key_pairs(attention->pool);
    }
    int tiles = divide_up(count, TILE_ROWS);
    for (int tile = 0; tile < tiles; tile++) {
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
static void attend_squad(struct squad *squad, const struct attention *attention, struct place after) {
    int position = 0;
    for (int first = 0; first < squad->count;) {
        int end = end_of_run(squad, first, attention->pool, position);
        /* Within a run, the last row sees the most. */
        struct place place = {squad->queries[end - 1].row, squad->kv_head, position};
        int next_first = first_seeing(squad, end, position);
        if (next_first == squad->count) {
            position += SPLIT_POSITIONS;
            next_first = first_seeing(squad, 0, position);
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
    operand *operands = squad->operands[squad->count];
    struct query *query = &squad->queries[squad->count++];
    query->row = row;
    query->out = (operand *)activation_row(attention->out, row->index) + head * head_size;
    query->top = -FLT_MAX;
    vec_store(query->mass, vec_all(0));
    for (int i = 0; i < head_size; i += LANES) {
        vec_store(query->sums + i, vec_all(0));
        memcpy(operands + i, from + i, LANES * sizeof *from);
    }
}

static void write_result(const struct query *query, int head_size) {
    vec inverse = vec_all(1 / vec_sum(vec_load(query->mass)));
    for (int i = 0; i < head_size; i += LANES) {
        vec_store_operands(query->out + i, vec_mul(vec_load(query->sums + i), inverse));
    }
}

/* Items go team by team within a head, so that a thread's next item often reads the same keys. */
static struct place start_of_item(const struct step *step, int item) {
    const struct team *team = &step->teams[item % step->team_count];
    return (struct place){&step->by_prefix[team->first], item / step->team_count, 0};
}

static void attend_team(const void *task, int item, int thread) {
    (void)thread;
    const struct attention *attention = task;
    const struct step *step = attention->step;
    const struct kv_shape *shape = &attention->pool->shape;
    struct place start = start_of_item(step, item);
    struct place after = start_of_item(step, MIN(item + 1, step->team_count * shape->kv_heads - 1));
    int group = shape->query_heads / shape->kv_heads;
    int query_count = step->teams[item % step->team_count].count * group;
    struct squad squad;
    squad.kv_head = start.kv_head;
    for (int first = 0; first < query_count; first += TEAM_QUERIES) {
        squad.count = 0;
        for (int i = first; i < MIN(first + TEAM_QUERIES, query_count); i++) {
            enlist(&squad, attention, start.row + i / group, start.kv_head * group + i % group);
        }
        attend_squad(&squad, attention, after);
        for (int i = 0; i < squad.count; i++) {
            write_result(&squad.queries[i], shape->head_size);
        }
    }
}

static void attend(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale) {
    step_form_teams(step, pool);
    struct attention attention = {step, out, queries, pool, layer, scale};
    threads_run(step->threads, attend_team, &attention, step->team_count * pool->shape.kv_heads);
}
