#include "kernels/cuda/rotate_and_store.cuh"

#include "kernels/cuda/operations.cuh"

struct rotate_kernel : head_rotation {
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

/* Head sizes are multiples of COLUMN_MULTIPLE, so of these activations only the angles have padding. */
head_rotation head_rotation_of(const step *step, const deferred_rotation *deferred) {
    const activation *angles = deferred->rotation.angles;
    const kv_shape *shape = &deferred->pool->shape;
    int lane_shift = 0;
    while (8 << lane_shift < shape->head_size) {
        lane_shift++;
    }
    return {.queries = (head_rotation::rounded_quad *)deferred->queries->data,
            .layer = pool_layer(deferred->pool, deferred->layer),
            .qkv = deferred->qkv->data,
            .angles = angles ? (const quad *)angles->data : NULL,
            .batch = step->batch,
            .query_norm = head_norm_of(&deferred->rotation.query_norm),
            .key_norm = head_norm_of(&deferred->rotation.key_norm),
            .slots = deferred->pool->slots,
            .qkv_type = deferred->qkv->type,
            .operand = deferred->queries->type,
            .fp8 = shape->fp8,
            .query_heads = shape->query_heads,
            .kv_heads = shape->kv_heads,
            .head_quads = shape->head_size / 4,
            .head_bytes = head_bytes(shape),
            .lane_shift = lane_shift,
            .angle_quads = angles ? angles->width / 8 : 0,
            .angle_stride = angles ? angles->stride / 4 : 0};
}

void rotation_launch(step *step, const deferred_rotation *deferred) {
    rotate_kernel kernel = {head_rotation_of(step, deferred)};
    int threads = (kernel.query_heads + kernel.kv_heads) << kernel.lane_shift;
    launch(step->gpu, dim3(step_rows(step, deferred->qkv), howmany(threads, rotate_kernel::THREADS)), kernel);
}

void cuda_rotate_and_store(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                           const rotation *rotation) {
    step->deferred->rotation = {queries, pool, layer, qkv, *rotation};
}
