#include "kernels/cuda/rope_store_kv.cuh"

#include "kernels/cuda/operations.cuh"

struct rope_kernel : rope_head {
    static constexpr int THREADS = 128;

    DEVICE_FUNCTION void run() const {
        int head = (blockIdx.y * THREADS + threadIdx.x) >> lane_shift;
        if ((int)blockIdx.x < batch->row_count) {
            finish(load(blockIdx.x, head, head < query_heads + kv_heads));
        }
    }
};

static head_norm head_norm_of(const struct norm *norm) {
    return {norm->scale ? (const quad *)norm->scale->data : NULL, norm->epsilon};
}

/* Head sizes are multiples of COLUMN_MULTIPLE, so of these activations only RoPE's table has padding. */
rope_head rope_head_of(const step *step, const deferred_rope *deferred) {
    const activation *rope_table = deferred->rope_args.rope_table;
    const kv_shape *shape = &deferred->pool->layout.layers[deferred->layer].shape;
    int lane_shift = 0;
    while (8 << lane_shift < shape->head_size) {
        lane_shift++;
    }
    return {.queries = (rope_head::rounded_quad *)deferred->queries->data,
            .layer = pool_layer_of(deferred->pool, deferred->layer),
            .qkv = deferred->qkv->data,
            .rope_table = rope_table ? (const quad *)rope_table->data : NULL,
            .batch = layer_batch(step, deferred->pool, deferred->layer),
            .query_norm = head_norm_of(&deferred->rope_args.query_norm),
            .key_norm = head_norm_of(&deferred->rope_args.key_norm),
            .qkv_type = deferred->qkv->type,
            .operand = deferred->queries->type,
            .fp8 = shape->fp8,
            .query_heads = shape->query_heads,
            .kv_heads = shape->kv_heads,
            .head_quads = shape->head_size / 4,
            .head_bytes = kv_head_bytes(shape),
            .lane_shift = lane_shift,
            .rope_quads = rope_table ? rope_table->width / 8 : 0,
            .rope_stride = rope_table ? rope_table->stride / 4 : 0};
}

void rope_launch(step *step, const deferred_rope *deferred) {
    rope_kernel kernel = {rope_head_of(step, deferred)};
    int threads = (kernel.query_heads + kernel.kv_heads) << kernel.lane_shift;
    launch(step->gpu, dim3(step_rows(step, deferred->qkv), howmany(threads, rope_kernel::THREADS)), kernel);
}

void cuda_rope_store_kv(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                        const rope_args *rope_args) {
    step->deferred->rope = {queries, pool, layer, qkv, *rope_args};
}
