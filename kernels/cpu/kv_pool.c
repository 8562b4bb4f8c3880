#include "kernels/cpu/kv_pool.h"

enum {
    MOST_PAGES_AT_ONCE = 8, /* bounds what is touched before it is needed, only to keep threads busy */
    MOST_READIED_BYTES = 512 << 20
};

/* Of the shelves that hold the first `block_count` blocks. */
static size_t shelf_bytes(const struct kv_shape *shape, size_t block_count) {
    return roundup(block_count, SHELF_POSITIONS / shape->block_size) * kv_block_bytes(shape);
}

static bool ready_page(void *context) {
    struct kv_pool *pool = context;
    size_t used = pool->touched_bytes;
    size_t next = MAX(pool->readied_bytes, used);
    if (next >= MIN(used + MIN(used, MOST_READIED_BYTES), pool->bytes)) {
        return false;
    }
    arena_touch((char *)pool->shelves + next);
    pool->readied_bytes = next + HUGE_PAGE_BYTES;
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
    pool->page_kinds = shape->latent_size > 0 ? 1 : 2;
    pool->bytes = shelf_bytes(shape, block_count);
    size_t queries =
        (size_t)step_wanted_items(step) * MIN(shape->query_heads / shape->kv_heads, TEAM_QUERIES);
    pool->partials =
        arena_take(arena, queries * divide_up(positions, SPLIT_POSITIONS) * sizeof(struct partial), error);
    pool->shelves = pool->partials ? arena_take(arena, pool->bytes, error) : NULL;
    pool->chore = (struct chore){ready_page, pool};
    return pool->shelves ? pool : NULL;
}

static void touch_page(const void *task, int item, int thread) {
    (void)thread;
    const struct kv_pool *pool = task;
    arena_touch((char *)pool->shelves + pool->touched_bytes + (size_t)item * HUGE_PAGE_BYTES);
}

void kv_pool_touch(struct kv_pool *pool, const struct step *step) {
    int last_block = 0;
    for (const struct row *row = step->rows; row < step->rows + step->batch->row_count; row++) {
        last_block = MAX(last_block, row->blocks[row->position >> pool->block_shift]);
    }
    size_t needed = shelf_bytes(&pool->shape, (size_t)last_block + 1);
    if (needed <= pool->touched_bytes) {
        return;
    }
    size_t pages = howmany(needed - pool->touched_bytes, HUGE_PAGE_BYTES);
    size_t pages_left = howmany(pool->bytes - pool->touched_bytes, HUGE_PAGE_BYTES);
    pages = MIN(roundup(pages, (size_t)MIN(threads_count(step->threads), MOST_PAGES_AT_ONCE)), pages_left);
    threads_run(step->threads, touch_page, pool, (int)pages);
    pool->touched_bytes += pages * HUGE_PAGE_BYTES;
    threads_set_chore(step->threads, &pool->chore);
}
