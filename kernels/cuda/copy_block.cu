#include "kernels/cuda/operations.cuh"

/* A block of a uniform pool is a piece for each layer and KV head: end to end on the host, and far apart in
 * the pool. The kernel reaches pinned memory itself, since a strided copy's pitch may not pass 2 GB. */
struct copy_block_kernel {
    static constexpr int THREADS = 128;

    uint4 *to;
    const uint4 *from;
    size_t to_stride;
    size_t from_stride;
    int piece_chunks;

    DEVICE_FUNCTION void run() const {
        for (int i = threadIdx.x; i < piece_chunks; i += THREADS) {
            to[blockIdx.x * to_stride + i] = from[blockIdx.x * from_stride + i];
        }
    }
};

void cuda_copy_block(gpu *gpu, const kv_pool *pool, int block, void *host, cudaMemcpyKind direction) {
    assert((uintptr_t)host % sizeof(uint4) == 0);
    size_t bytes = pool->layout.block_bytes;
    bool to_host = direction == cudaMemcpyDeviceToHost;
    if (!pool->is_uniform) {
        void *whole = pool->data + block * bytes;
        gpu_check(
            gpu,
            cudaMemcpyAsync(to_host ? host : whole, to_host ? whole : host, bytes, direction, gpu->stream),
            "copying a KV block");
        return;
    }
    const kv_shape *shape = &pool->layout.layers[0].shape;
    size_t slot_chunks = kv_entry_bytes(shape) / sizeof(uint4);
    size_t piece = shape->block_size * slot_chunks;
    size_t pool_stride = pool->slots * slot_chunks;
    uint4 *in_pool = (uint4 *)pool->data + block * piece;
    launch(gpu, bytes / sizeof(uint4) / piece,
           to_host ? copy_block_kernel{(uint4 *)host, in_pool, piece, pool_stride, (int)piece}
                   : copy_block_kernel{in_pool, (uint4 *)host, pool_stride, piece, (int)piece});
}
