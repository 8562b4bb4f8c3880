#include "kernels/cuda/rope_store_kv.cuh"

#include "kernels/cuda/operations.cuh"

template <int PARTS> struct rope_kernel : rope_head {
    static constexpr int THREADS = 128;

    DEVICE_FUNCTION void run() const {
        int head = (blockIdx.y * THREADS + threadIdx.x) >> lane_shift;
        if ((int)blockIdx.x < batch->row_count) {
            head_inputs parts[PARTS];
            UNROLLED
            for (int part = 0; part < PARTS; part++) {
                parts[part] = load(blockIdx.x, head, head < query_heads + kv_heads, part);
            }
            finish(parts);
        }
    }
};

static head_norm head_norm_of(const struct norm *norm) {
    return {norm->scale ? (const quad *)norm->scale->data : NULL, norm->epsilon};
}

/* Head sizes are multiples of COLUMN_MULTIPLE, so of these activations only RoPE's table has padding. */
rope_head rope_head_of(const step *step, const deferred_rope *deferred) {
    const rope_args *args = &deferred->rope_args;
    const activation *rope_table = args->rope_table;
    const kv_shape *shape = &deferred->pool->layout.layers[deferred->layer].shape;
    int lane_shift = 0;
    while (8 << lane_shift < MIN(shape->head_size, WARP_ELEMENTS)) {
        lane_shift++;
    }
    return {.queries = (rope_head::rounded_quad *)deferred->queries->data,
            .layer = pool_layer_of(deferred->pool, deferred->layer),
            .qkv = deferred->qkv->data,
            .rope_table = rope_table ? (const quad *)rope_table->data : NULL,
            .batch = layer_batch(step, deferred->pool, deferred->layer),
            .query_norm = head_norm_of(&args->query_norm),
            .key_norm = head_norm_of(&args->key_norm),
            .value_epsilon = args->value_epsilon,
            .scaling = args->query_scaling,
            .layout = qkv_layout_of(shape, args->kv, args->has_gates),
            .qkv_type = deferred->qkv->type,
            .operand = deferred->queries->type,
            .fp8 = shape->fp8,
            .query_heads = shape->query_heads,
            .kv_heads = args->kv == KV_STORED ? 0 : shape->kv_heads,
            .head_quads = shape->head_size / 4,
            .head_bytes = kv_head_bytes(shape),
            .lane_shift = lane_shift,
            .rope_quads = rope_table ? rope_table->width / 8 : 0,
            .rope_stride = rope_table ? rope_table->stride / 4 : 0};
}

template <int PARTS> static void launch_parts(gpu *gpu, int rows, const rope_head &head) {
    int threads = (head.query_heads + head.kv_heads) << head.lane_shift;
    launch(gpu, dim3(rows, howmany(threads, rope_kernel<PARTS>::THREADS)), rope_kernel<PARTS>{head});
}

void rope_launch(step *step, const deferred_rope *deferred) {
    rope_head head = rope_head_of(step, deferred);
    (4 * head.head_quads > WARP_ELEMENTS ? launch_parts<2>
                                         : launch_parts<1>)(step->gpu, step_rows(step, deferred->qkv), head);
}

void cuda_rope_store_kv(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                        const rope_args *rope_args) {
    step->deferred->rope = {queries, pool, layer, qkv, *rope_args};
}
