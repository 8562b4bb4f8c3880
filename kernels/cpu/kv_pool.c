#include "kernels/cpu/kv_pool.h"

#include <string.h>

enum {
    MOST_PREFAULTED_BYTES = 512 << 20
};

/* Of the slabs that hold the first `block_count` blocks. */
static size_t slab_bytes(const struct kv_pool *pool, size_t block_count) {
    return roundup(block_count, pool->slab_blocks) * pool->layout.block_bytes;
}

static bool prefault_ahead(void *context) {
    struct kv_pool *pool = context;
    char *touched_end = pool->touched_end;
    char *next = MAX(pool->prefaulted_end, touched_end);
    ptrdiff_t used = touched_end - pool->slabs;
    if (next >= pool->end || next - touched_end >= MIN(used, MOST_PREFAULTED_BYTES)) {
        return false;
    }
    pool->prefaulted_end = arena_prefault_one(next);
    return true;
}

static struct pool_layer place_layer(const struct kv_pool *pool, const struct kv_layer *layer) {
    const struct kv_shape *shape = &layer->shape;
    return (struct pool_layer){
        .shape = *shape,
        .block_shift = __builtin_ctz(shape->block_size),
        .slab_shift = __builtin_ctz(shape->block_size * pool->slab_blocks),
        .page_kinds = shape->mla_rank > 0 ? 1 : 2,
        .head_bytes = kv_head_bytes(shape),
        .first = pool->slabs + layer->offset * pool->slab_blocks,
        .slab_bytes = slab_bytes(pool, 1),
    };
}

/* The most query heads that one work item of attention has. */
static int largest_head_group(const struct kv_layout *layout) {
    int largest = 1;
    for (const struct kv_layer *layer = layout->layers; layer < layout->layers + layout->layer_count;
         layer++) {
        largest = MAX(largest, layer->shape.query_heads / layer->shape.kv_heads);
    }
    return MIN(largest, TILE_QUERIES);
}

struct kv_pool *kv_pool_new(struct arena *arena, const struct step *step, const struct kv_layout *layout,
                            int block_count, int positions, struct error *error) {
    struct kv_pool *pool =
        arena_take(arena, sizeof *pool + layout->layer_count * sizeof *pool->layers, error);
    if (!pool) {
        return NULL;
    }
    bool is_uniform = kv_layout_is_uniform(layout);
    pool->layout = *layout;
    pool->layers = (struct pool_layer *)(pool + 1);
    pool->slab_blocks = is_uniform ? SLAB_POSITIONS / layout->block_size : 1;
    pool->part_bytes = is_uniform ? (size_t)layout->block_size * kv_head_bytes(&layout->layers[0].shape)
                                  : layout->block_bytes;
    size_t bytes = slab_bytes(pool, block_count);
    size_t queries = (size_t)step_wanted_items(step) * largest_head_group(layout);
    pool->partials =
        arena_take(arena, queries * divide_up(positions, SPLIT_POSITIONS) * sizeof(struct partial), error);
    pool->slabs = pool->partials ? arena_take(arena, bytes, error) : NULL;
    if (!pool->slabs) {
        return NULL;
    }
    for (int i = 0; i < layout->layer_count; i++) {
        pool->layers[i] = place_layer(pool, &layout->layers[i]);
    }
    pool->end = pool->slabs + bytes;
    pool->touched_end = pool->prefaulted_end = pool->slabs;
    pool->idle_task = (struct idle_task){prefault_ahead, pool};
    return pool;
}

void kv_pool_touch(struct kv_pool *pool, const struct step *step) {
    int block_shift = __builtin_ctz(pool->layout.block_size);
    int last_block = 0;
    for (const struct row *row = step->rows; row < step->rows + step->batch->row_count; row++) {
        last_block = MAX(last_block, row->blocks[row->position >> block_shift]);
    }
    const char *needed_end = pool->slabs + slab_bytes(pool, (size_t)last_block + 1);
    if (needed_end > pool->touched_end) {
        pool->touched_end = arena_prefault(step->threads, pool->touched_end, needed_end, pool->end);
        threads_set_idle_task(step->threads, &pool->idle_task);
    }
}

/* On the host, a block is its parts end to end: in a uniform pool, [layers][kv_heads][page_kinds]. */

static size_t part_count(const struct kv_pool *pool) {
    return pool->layout.block_bytes / pool->part_bytes;
}

static char *part_at(const struct kv_pool *pool, int32_t block, size_t part) {
    int in_slab = block % pool->slab_blocks;
    return pool->slabs + slab_bytes(pool, block - in_slab) +
           (part * pool->slab_blocks + in_slab) * pool->part_bytes;
}

void cpu_export_block(struct backend *backend, void *host, const struct kv_pool *pool, int block) {
    (void)backend;
    for (size_t part = 0; part < part_count(pool); part++) {
        memcpy((char *)host + part * pool->part_bytes, part_at(pool, block, part), pool->part_bytes);
    }
}

void cpu_import_block(struct backend *backend, struct kv_pool *pool, int block, const void *host) {
    (void)backend;
    for (size_t part = 0; part < part_count(pool); part++) {
        memcpy(part_at(pool, block, part), (const char *)host + part * pool->part_bytes, pool->part_bytes);
    }
}

bool cpu_finish_copies(struct backend *backend, struct error *error) {
    (void)backend;
    (void)error;
    return true;
}
