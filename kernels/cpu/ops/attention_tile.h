/* Takes a query tile through the splits, from left to right. The queries that read a split from the same
 * blocks go through it together. Splits and pages outside their sliding windows are skipped. */
#pragma once

#include "kernels/cpu/ops/attention_split.h"
#include "kernels/cpu/ops/kv_pages.h"

enum {
    LOOKAHEAD_HALVES = 4 /* how far ahead a tile prefetches while it waits on memory */
};

/* The queries that a thread is working on. */
struct query_tile {
    struct query queries[TILE_QUERIES];
    operand operands[TILE_QUERIES][MAX_KEY_SIZE];
    int count;
    const struct pool_layer *layer;
    int kv_head;
    float scale;
    int end_position; /* of the splits that it is to do */
};

/* The rest of a split of one row's sequence, for one KV head. */
struct kv_cursor {
    const struct row *row;
    int kv_head;
    int first_position; /* of a page */
};

/* Queries that read one split from the same blocks. */
struct run {
    int first;
    int end;
    int position; /* where the split starts */
};

ALWAYS_INLINE int split_start(int position) {
    return position & -SPLIT_POSITIONS;
}

ALWAYS_INLINE int page_start(int position) {
    return position & -PAGE_POSITIONS;
}

/* Lists the cursor's half pages in the order that they are read: keys, then values. Returns how many. */
ALWAYS_INLINE int list_halves(const void **halves, const struct query_tile *tile, struct kv_cursor cursor) {
    const struct pool_layer *layer = tile->layer;
    int end = MIN(cursor.row->position + 1, split_start(cursor.first_position) + SPLIT_POSITIONS);
    int pages = divide_up(MAX(end - cursor.first_position, 0), PAGE_POSITIONS);
    size_t to_values = (layer->page_kinds - 1) * values_offset(layer);
    for (int page = 0; page < pages; page++) {
        int position = cursor.first_position + page * PAGE_POSITIONS;
        const char *keys = keys_at(layer, cursor.row->blocks, cursor.kv_head, position);
        halves[page] = keys;
        halves[pages + page] = keys + to_values;
    }
    return 2 * pages;
}

ALWAYS_INLINE void attend_microtiles(struct query_tile *tile, struct run run, struct split *split,
                                     int pages) {
    int count = run.end - run.first;
    int tiles = divide_up(count, TILE_ROWS);
    int near = split->fp8 ? 2 * LOOKAHEAD_HALVES : LOOKAHEAD_HALVES; /* as many bytes either way */
    for (int index = 0; index < tiles; index++) {
        /* The first tile brings the split in, which leaves the others free to fetch the next. */
        split->lookahead = index == 0 ? near : 2 * pages;
        int start = run.first + part_start(count, tiles, index);
        int end = run.first + part_start(count, tiles, index + 1);
        attend_split(&tile->queries[start], tile->operands[start], end - start, split);
    }
}

/* Attends over copies of the pages: e4m3 is widened, and an MLA pool's values are made from its keys. */
NEVER_INLINE void attend_copied_pages(struct query_tile *tile, struct run run, struct split split,
                                      int pages) {
    const void *halves[2 * SPLIT_HALVES];
    memcpy(halves, split.keys, sizeof halves);
    _Alignas(LINE_BYTES) bf16_pair copies[SPLIT_HALVES * MAX_KEY_SIZE * PAGE_STEPS];
    size_t page_pairs = (size_t)split.head_size * PAGE_STEPS;
    for (int page = 0; page < pages; page++) {
        bf16_pair *values = copies + page * page_pairs;
        if (split.fp8) {
            bf16_pair *keys = values + pages * page_pairs;
            widen_keys(keys, halves[page], split.head_size);
            halves[page] = keys;
        }
        if (tile->layer->shape.mla_rank > 0) {
            values_from_keys(values, halves[page], split.value_size);
        } else {
            widen_page(values, halves[pages + page], split.head_size);
        }
        halves[pages + page] = values;
    }
    split.keys = halves;
    split.values = halves + pages;
    split.fp8 = false;
    attend_microtiles(tile, run, &split, pages);
}

/* `halves` are as list_halves makes them, and go on with what to prefetch. */
ALWAYS_INLINE void attend_halves(struct query_tile *tile, struct run run, const void *const *halves,
                                 int pages, int first_position) {
    const struct kv_shape *shape = &tile->layer->shape;
    struct split split = {.first_position = first_position,
                          .end_position = run.position + SPLIT_POSITIONS,
                          .head_size = shape->head_size,
                          .value_size = kv_value_size(shape),
                          .scale = tile->scale * MATH_LOG2_E * kv_unit(tile->layer),
                          .keys = halves,
                          .values = halves + pages,
                          .fp8 = shape->fp8};
    /* One tile widens e4m3 in registers. Several would each do so again. */
    if (shape->mla_rank > 0 || (shape->fp8 && run.end - run.first > TILE_ROWS)) {
        attend_copied_pages(tile, run, split, pages);
    } else {
        attend_microtiles(tile, run, &split, pages);
    }
}

static void attend_run(struct query_tile *tile, struct run run, struct kv_cursor cursor,
                       struct kv_cursor next) {
    const void *halves[2 * SPLIT_HALVES];
    int own = list_halves(halves, tile, cursor);
    for (int i = own + list_halves(halves + own, tile, next); i < 2 * SPLIT_HALVES; i++) {
        halves[i] = halves[0];
    }
    attend_halves(tile, run, halves, own / 2, cursor.first_position);
}

ALWAYS_INLINE bool sees_split(const struct query *query, int position) {
    return query->row->position >= position && query->first_seen < position + SPLIT_POSITIONS;
}

/* The first split from `position` on that any query sees, or else the query tile's end. */
static int first_split_seen(const struct query_tile *tile, int position) {
    int first = tile->end_position;
    for (int i = 0; i < tile->count && first > position; i++) {
        if (tile->queries[i].row->position >= position) {
            first = MIN(first, MAX(position, split_start(tile->queries[i].first_seen)));
        }
    }
    return first;
}

/* The run that follows `previous`, in its split or a later one. It is empty if none does. */
static struct run run_after(const struct query_tile *tile, struct run previous) {
    struct run run = {.first = previous.end, .position = previous.position};
    while (run.position < tile->end_position &&
           (run.first == tile->count || !sees_split(&tile->queries[run.first], run.position))) {
        if (++run.first >= tile->count) {
            run = (struct run){.position = first_split_seen(tile, run.position + SPLIT_POSITIONS)};
        }
    }
    if (run.position >= tile->end_position) {
        return (struct run){0};
    }
    run.end = run.first + 1;
    while (run.end < tile->count && sees_split(&tile->queries[run.end], run.position) &&
           step_rows_share(tile->layer, tile->queries[run.end - 1].row, tile->queries[run.end].row,
                           run.position)) {
        run.end++;
    }
    return run;
}

/* Within a run, the last row sees the furthest. */
static struct kv_cursor cursor_of_run(const struct query_tile *tile, struct run run) {
    int first_seen = INT32_MAX;
    for (int i = run.first; i < run.end && first_seen > run.position; i++) {
        first_seen = MIN(first_seen, tile->queries[i].first_seen);
    }
    return (struct kv_cursor){tile->queries[run.end - 1].row, tile->kv_head,
                              MAX(run.position, page_start(first_seen))};
}

/* Starts with the split at `position`. `after` is where the thread will probably go next. */
static void attend_query_tile(struct query_tile *tile, int position, struct kv_cursor after) {
    struct run run = run_after(tile, (struct run){.position = first_split_seen(tile, position)});
    while (run.end > run.first) {
        struct run next = run_after(tile, run);
        attend_run(tile, run, cursor_of_run(tile, run),
                   next.end > next.first ? cursor_of_run(tile, next) : after);
        run = next;
    }
}
