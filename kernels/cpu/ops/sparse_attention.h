/* Attention over a list of keys. An item is some heads of one row. It gathers each split of the list into
 * pages, and takes its queries through those as if they were a sequence's. */
#pragma once

#include "kernels/cpu/ops/entries.h"
#include "kernels/cpu/ops/paged_attention.h"

enum {
    ITEM_TILES = 3, /* the most query tiles that share a gather: enough for DeepSeek's 128 heads */
    QUAD = 4        /* positions that are copied as one, if runs are as long */
};

/* One of the two layers that a list names. */
struct key_source {
    const struct pool_layer *layer; /* or NULL */
    const int32_t *blocks;          /* the first row's table, in its group */
};

struct sparse_attention {
    struct attention attention;
    const struct attend_sparse_args *args;
    struct key_source keys;
    struct key_source window;
    int heads;
};

/* A row's list, for one KV head. */
struct listed_keys {
    struct key_list list;
    struct key_source keys; /* with the row's own tables */
    struct key_source window;
    int kv_head;
};

/* `bytes` are a pair's, and always a constant. */
ALWAYS_INLINE void gather_keys(char *restrict page, const char *const *pages, const int *slots, int size,
                               size_t bytes) {
    for (int pair = 0; pair < size / 2; pair++) {
        UNROLLED
        for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
            memcpy(page + (pair * PAGE_POSITIONS + slot) * bytes,
                   pages[slot] + (pair * PAGE_POSITIONS + slots[slot]) * bytes, bytes);
        }
    }
}

/* One position's elements of a vector of pairs. */
ALWAYS_INLINE uint32_t half_of_pair(const char *pairs, int lane, int slot, size_t bytes) {
    uint32_t pair = 0;
    memcpy(&pair, pairs + (slot / 2 * LANES + lane) * bytes, bytes);
    return pair >> (slot % 2 * 4 * bytes) & ((1U << 4 * bytes) - 1);
}

ALWAYS_INLINE void gather_values(char *restrict page, const char *const *pages, const int *slots, int size,
                                 size_t offset, size_t bytes) {
    for (int slot = 0; slot < PAGE_POSITIONS; slot += 2) {
        for (size_t first = 0; first < size * bytes * PAGE_STEPS; first += bytes * LANES * PAGE_STEPS) {
            VECTORISED
            for (int lane = 0; lane < LANES; lane++) {
                uint32_t pair = half_of_pair(pages[slot] + offset + first, lane, slots[slot], bytes) |
                                half_of_pair(pages[slot + 1] + offset + first, lane, slots[slot + 1], bytes)
                                    << 4 * bytes;
                memcpy(page + first + (slot / 2 * LANES + lane) * bytes, &pair, bytes);
            }
        }
    }
}

/* Both of the above, where slots come in aligned fours. */
ALWAYS_INLINE void gather_quads(char *restrict page, size_t to_values, const struct pool_layer *layer,
                                const char *const *pages, const int *slots, size_t bytes) {
    size_t size = layer->shape.head_size;
    size_t step_bytes = LANES * bytes;
    for (size_t first = 0; first < size / 2 * step_bytes; first += step_bytes) {
        UNROLLED
        for (int slot = 0; slot < PAGE_POSITIONS; slot += QUAD) {
            memcpy(page + first + slot * bytes, pages[slot] + first + (slots[slot] & -QUAD) * bytes,
                   QUAD * bytes);
        }
    }
    for (size_t first = 0; first < to_values; first += PAGE_STEPS * step_bytes) {
        UNROLLED
        for (int slot = 0; slot < PAGE_POSITIONS; slot += QUAD) {
            memcpy(page + to_values + first + slot / 2 * step_bytes,
                   pages[slot] + values_offset(layer) + first + (slots[slot] & -QUAD) / 2 * step_bytes,
                   QUAD / 2 * step_bytes);
        }
    }
}

ALWAYS_INLINE void gather_page(char *page, size_t to_values, const struct listed_keys *listed,
                               const char *const *pages, const int *slots, size_t bytes) {
    const struct pool_layer *layer = listed->keys.layer;
    int size = layer->shape.head_size;
    if (listed->list.run % QUAD == 0) {
        gather_quads(page, to_values, layer, pages, slots, bytes);
    } else {
        gather_keys(page, pages, slots, size, bytes);
        gather_values(page + to_values, pages, slots, to_values > 0 ? size : 0, values_offset(layer), bytes);
    }
}

/* Returns a page of the keys from place `first` on: the pool's own if it has just those, or else `copy`. Its
 * values are `*to_values` further. */
static const char *gather_positions(char *copy, size_t *to_values, const struct listed_keys *listed,
                                    int first) {
    const struct pool_layer *layer = listed->keys.layer;
    const char *pages[PAGE_POSITIONS];
    int slots[PAGE_POSITIONS];
    bool is_in_place = true;
    for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
        int position = key_list_at(&listed->list, MIN(first + slot, listed->list.end - 1));
        pages[slot] = keys_at(layer, listed->keys.blocks, listed->kv_head, position);
        slots[slot] = position % PAGE_POSITIONS;
        is_in_place &= first + slot >= listed->list.end || (pages[slot] == pages[0] && slots[slot] == slot);
    }
    *to_values = is_in_place ? (layer->page_kinds - 1) * values_offset(layer)
                             : (size_t)(layer->page_kinds - 1) * layer->head_bytes * PAGE_POSITIONS;
    if (is_in_place) {
        return pages[0];
    }
    if (layer->shape.fp8) {
        gather_page(copy, *to_values, listed, pages, slots, pair_bytes(true));
    } else {
        gather_page(copy, *to_values, listed, pages, slots, pair_bytes(false));
    }
    return copy;
}

static const char *gather_entries(char *copy, const struct listed_keys *listed, int first, int size) {
    const bf16_pair *entries[PAGE_POSITIONS];
    for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
        int place = MIN(first + slot, listed->list.end - 1);
        const struct key_source *source = place < listed->list.layer_end ? &listed->keys : &listed->window;
        entries[slot] = entry_at(source->layer, source->blocks, key_list_at(&listed->list, place));
    }
    page_of_entries((bf16_pair *)copy, entries, size);
    return copy;
}

NEVER_INLINE void attend_listed_split(struct query_tile *tiles, int tile_count,
                                      const struct listed_keys *listed, int first) {
    const struct kv_shape *shape = &tiles->layer->shape;
    int pages = divide_up(MIN(listed->list.end - first, SPLIT_POSITIONS), PAGE_POSITIONS);
    _Alignas(LINE_BYTES) char copies[sizeof(uint16_t) * 2 * MAX_KEY_SIZE * SPLIT_POSITIONS];
    const void *halves[2 * SPLIT_HALVES];
    for (int page = 0; page < pages; page++) {
        char *copy = copies + (size_t)page * PAGE_POSITIONS * kv_entry_bytes(shape);
        int place = first + page * PAGE_POSITIONS;
        size_t to_values = 0;
        const char *keys = shape->query_heads > 0 ? gather_positions(copy, &to_values, listed, place)
                                                  : gather_entries(copy, listed, place, shape->head_size);
        halves[page] = keys;
        halves[pages + page] = keys + to_values;
    }
    for (int i = 2 * pages; i < 2 * SPLIT_HALVES; i++) {
        halves[i] = halves[0];
    }
    for (struct query_tile *tile = tiles; tile < tiles + tile_count; tile++) {
        attend_halves(tile, (struct run){0, tile->count, first}, halves, pages, first);
    }
}

static void attend_listed(const void *task, int item, int thread) {
    (void)thread;
    const struct sparse_attention *sparse = task;
    const struct attention *attention = &sparse->attention;
    const struct attend_sparse_args *args = sparse->args;
    int all_head_groups = attention->layer->shape.kv_heads * attention->head_groups;
    int head_group = item % all_head_groups;
    struct row row = attention->step->rows[item / all_head_groups];
    struct listed_keys listed = {
        .list = key_list_of(row.position, sparse->keys.layer ? entry_stride(sparse->keys.layer) : 0,
                            args->chosen ? activation_row(args->chosen, row.index) : NULL,
                            args->chosen ? args->chosen->width : 0, args->run, args->window),
        .keys = sparse->keys,
        .window = sparse->window,
        .kv_head = head_group / attention->head_groups,
    };
    ptrdiff_t table = row.blocks - attention->step->rows[0].blocks;
    listed.keys.blocks += table;
    listed.window.blocks += table;
    row.position = listed.list.end - 1;

    int first_head = part_start(sparse->heads, all_head_groups, head_group);
    int heads = part_start(sparse->heads, all_head_groups, head_group + 1) - first_head;
    struct query_tile tiles[ITEM_TILES];
    for (int i = 0; i < heads; i++) {
        if (i % TILE_QUERIES == 0) {
            start_query_tile(&tiles[i / TILE_QUERIES], attention, listed.kv_head);
        }
        add_query(&tiles[i / TILE_QUERIES], attention, &row, first_head + i);
    }
    for (int first = 0; first < listed.list.end; first += SPLIT_POSITIONS) {
        attend_listed_split(tiles, divide_up(heads, TILE_QUERIES), &listed, first);
    }
    for (int i = 0; i < heads; i++) {
        write_result(attention, &tiles[i / TILE_QUERIES].queries[i % TILE_QUERIES]);
    }
}

static struct key_source enter_source(struct step *step, const struct kv_pool *pool, int layer) {
    struct key_source source = {layer == NO_LAYER ? NULL : step_enter_layer(step, pool, layer)};
    source.blocks = step->rows[0].blocks;
    return source;
}

static void attend_sparse(struct step *step, struct activation *out, const struct attend_sparse_args *args) {
    struct sparse_attention sparse = {.args = args, .keys = enter_source(step, args->pool, args->layer)};
    sparse.window = enter_source(step, args->pool, args->window > 0 ? args->window_layer : NO_LAYER);
    const struct pool_layer *layer = sparse.keys.layer ? sparse.keys.layer : sparse.window.layer;
    sparse.heads = args->queries->width / layer->shape.head_size;
    /* Every head group gathers the keys again, so there are more of them only to keep the threads busy. */
    int group = sparse.heads / layer->shape.kv_heads;
    int lists = step->batch->row_count * layer->shape.kv_heads;
    int for_threads = MIN(divide_up(threads_count(step->threads), lists), divide_up(group, TILE_ROWS));
    sparse.attention =
        (struct attention){.step = step,
                           .out = out,
                           .queries = args->queries,
                           .layer = layer,
                           .scale = args->scale,
                           .window = INT32_MAX,
                           .sinks = args->sinks ? args->sinks->values : NULL,
                           .head_groups = MAX(divide_up(group, ITEM_TILES * TILE_QUERIES), for_threads)};
    threads_run(step->threads, attend_listed, &sparse, lists * sparse.attention.head_groups);
}
