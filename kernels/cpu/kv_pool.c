#include "kernels/cpu/kv_pool.h"

#include <string.h>

enum {
    MOST_PREFAULTED_BYTES = 512 << 20
};

/* Of the slabs that hold the first `block_count` blocks. */
static size_t slab_bytes(const struct kv_shape *shape, size_t block_count) {
    return roundup(block_count, SLAB_POSITIONS / shape->block_size) * kv_block_bytes(shape);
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

struct kv_pool *kv_pool_new(struct arena *arena, const struct step *step, const struct kv_shape *shape,
                            int block_count, int positions, struct error *error) {
    struct kv_pool *pool = arena_take(arena, sizeof *pool, error);
    if (!pool) {
        return NULL;
    }
    pool->shape = *shape;
    pool->block_shift = __builtin_ctz(shape->block_size);
    pool->page_kinds = shape->mla_rank > 0 ? 1 : 2;
    pool->head_bytes = shape->head_size / 2 * pair_bytes(shape->fp8);
    size_t bytes = slab_bytes(shape, block_count);
    size_t queries =
        (size_t)step_wanted_items(step) * MIN(shape->query_heads / shape->kv_heads, TILE_QUERIES);
    pool->partials =
        arena_take(arena, queries * divide_up(positions, SPLIT_POSITIONS) * sizeof(struct partial), error);
    pool->slabs = pool->partials ? arena_take(arena, bytes, error) : NULL;
    if (!pool->slabs) {
        return NULL;
    }
    pool->end = pool->slabs + bytes;
    pool->touched_end = pool->prefaulted_end = pool->slabs;
    pool->idle_task = (struct idle_task){prefault_ahead, pool};
    return pool;
}

void kv_pool_touch(struct kv_pool *pool, const struct step *step) {
    int last_block = 0;
    for (const struct row *row = step->rows; row < step->rows + step->batch->row_count; row++) {
        last_block = MAX(last_block, row->blocks[row->position >> pool->block_shift]);
    }
    const char *needed_end = pool->slabs + slab_bytes(&pool->shape, (size_t)last_block + 1);
    if (needed_end > pool->touched_end) {
        pool->touched_end = arena_prefault(step->threads, pool->touched_end, needed_end, pool->end);
        threads_set_idle_task(step->threads, &pool->idle_task);
    }
}

/* On the host, a block is parts [layers][kv_heads][page_kinds], each of which is one run of its slab. */

static size_t part_bytes(const struct kv_pool *pool) {
    return (size_t)pool->shape.block_size * pool->head_bytes;
}

static size_t part_count(const struct kv_pool *pool) {
    return kv_block_bytes(&pool->shape) / part_bytes(pool);
}

static char *part_at(const struct kv_pool *pool, int32_t block, size_t part) {
    return keys_at(pool, &block, 0, 0, 0) + part * values_offset(pool);
}

void cpu_export_block(struct backend *backend, void *host, const struct kv_pool *pool, int block) {
    (void)backend;
    for (size_t part = 0; part < part_count(pool); part++) {
        memcpy((char *)host + part * part_bytes(pool), part_at(pool, block, part), part_bytes(pool));
    }
}

void cpu_import_block(struct backend *backend, struct kv_pool *pool, int block, const void *host) {
    (void)backend;
    for (size_t part = 0; part < part_count(pool); part++) {
        memcpy(part_at(pool, block, part), (const char *)host + part * part_bytes(pool), part_bytes(pool));
    }
}

bool cpu_finish_copies(struct backend *backend, struct error *error) {
    (void)backend;
    (void)error;
    return true;
}
