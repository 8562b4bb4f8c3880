#include <string.h>

#include "kernels/cpu/plain_ops.h"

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
