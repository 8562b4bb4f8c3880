#include "kernels/cuda/operations.cuh"

/* A thread has two neighbouring elements in each half of a query head, or of a key head and its value. */
struct rotate_kernel {
    static constexpr int THREADS = 128;

    uint32_t *queries;
    uint32_t *layer;
    const float2 *qkv;
    const float2 *angles;
    const device_batch *batch;
    dtype operand;
    int query_heads;
    int kv_heads;
    int half; /* pairs in half a head */
    size_t slots;

    /* Attention multiplies a masked value by zero, which must give zero. So a value that is not finite is
     * stored as zero, and its key as NaN: the rows that do see it still fail. */
    DEVICE_FUNCTION void store(uint32_t *key_place, uint32_t key, float2 value) const {
        uint32_t rounded = round_pair(operand, value.x, value.y);
        bool finite = fabsf(widen(operand, (uint16_t)rounded)) < INFINITY &&
                      fabsf(widen(operand, rounded >> 16)) < INFINITY;
        key_place[0] = finite ? key : round_pair(operand, NAN, NAN);
        key_place[2 * half] = finite ? rounded : 0;
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int head = (blockIdx.y * THREADS + threadIdx.x) / half;
        int pair = (blockIdx.y * THREADS + threadIdx.x) % half;
        if ((int)row >= batch->row_count || head >= query_heads + kv_heads) {
            return;
        }
        const float2 *from = qkv + (row * (query_heads + 2 * kv_heads) + head) * 2 * half + pair;
        float2 cosine = angles[row * 2 * half + pair];
        float2 sine = angles[row * 2 * half + half + pair];
        float2 a = from[0];
        float2 b = from[half];
        uint32_t first = round_pair(operand, a.x * cosine.x - b.x * sine.x, a.y * cosine.y - b.y * sine.y);
        uint32_t second = round_pair(operand, b.x * cosine.x + a.x * sine.x, b.y * cosine.y + a.y * sine.y);
        if (head < query_heads) {
            uint32_t *to = queries + (row * query_heads + head) * 2 * half + pair;
            to[0] = first;
            to[half] = second;
            return;
        }
        uint32_t *to = layer + ((head - query_heads) * slots + batch->rows[row].slot) * 4 * half + pair;
        const float2 *value = from + kv_heads * 2 * half;
        store(to, first, value[0]);
        store(to + half, second, value[half]);
    }
};

/* Head sizes are multiples of COLUMN_MULTIPLE, so these activations have no padding. */
void cuda_rotate_and_store(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                           const rotation *rotation) {
    const activation *angles = rotation->angles;
    const kv_shape *shape = &pool->shape;
    int half = shape->head_size / 4;
    int threads = (shape->query_heads + shape->kv_heads) * half;
    launch(step->gpu, dim3(step_rows(step, qkv), howmany(threads, rotate_kernel::THREADS)),
           rotate_kernel{(uint32_t *)queries->data, (uint32_t *)pool_layer(pool, layer),
                         (const float2 *)qkv->data, (const float2 *)angles->data, step->batch, queries->type,
                         shape->query_heads, shape->kv_heads, half, pool->slots});
}
