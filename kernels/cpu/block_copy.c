#include <string.h>

#include "kernels/cpu/plain_ops.h"

void cpu_export_block(struct backend *backend, void *host, const struct kv_pool *pool, int block) {
    (void)backend;
    memcpy(host, pool->blocks + block * pool->block_stride, kv_block_bytes(&pool->shape));
}

void cpu_import_block(struct backend *backend, struct kv_pool *pool, int block, const void *host) {
    (void)backend;
    memcpy(pool->blocks + block * pool->block_stride, host, kv_block_bytes(&pool->shape));
}

bool cpu_finish_copies(struct backend *backend, struct error *error) {
    (void)backend;
    (void)error;
    return true;
}
