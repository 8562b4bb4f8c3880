#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/head.cuh"
#include "kernels/cuda/operations.cuh"

struct head_norm {
    const float2 *scale; /* or NULL */
    float epsilon;
};

/* A few lanes have a query head, or a key head and its value. A lane takes two pairs of elements at a time:
 * pairs that turn with each other, or neighbours that do not turn. Sizes are in pairs. */
struct rotate_kernel {
    static constexpr int THREADS = 128;

    uint32_t *queries;
    uint32_t *layer;
    pair_reader qkv;
    const float2 *angles;
    const device_batch *batch;
    head_norm query_norm;
    head_norm key_norm;
    dtype operand;
    int query_heads;
    int kv_heads;
    int head_pairs;
    int lanes;
    int angle_pairs; /* of cosines */
    int angle_stride;
    size_t slots;

    /* Attention multiplies a masked value by zero, which must give zero. So a value that is not finite is
     * stored as zero, and its key as NaN: the rows that do see it still fail. */
    DEVICE_FUNCTION void store(int head, int pair, float2 prepared, pair_reader from) const {
        size_t row = blockIdx.x;
        uint32_t rounded = round_pair(operand, prepared.x, prepared.y);
        if (head < query_heads) {
            queries[(row * query_heads + head) * head_pairs + pair] = rounded;
            return;
        }
        uint32_t *to = layer + ((head - query_heads) * slots + batch->rows[row].slot) * 2 * head_pairs;
        float2 unrounded = from[kv_heads * head_pairs + pair];
        uint32_t value = round_pair(operand, unrounded.x, unrounded.y);
        bool finite = pair_is_finite(operand, value);
        to[pair] = finite ? rounded : round_pair(operand, NAN, NAN);
        to[head_pairs + pair] = finite ? value : 0;
    }

    DEVICE_FUNCTION void turn(float2 &first, float2 &second, int pair) const {
        float2 cosine = angles[(size_t)blockIdx.x * angle_stride + pair];
        float2 sine = angles[(size_t)blockIdx.x * angle_stride + angle_pairs + pair];
        float2 a = first;
        float2 b = second;
        first = {a.x * cosine.x - b.x * sine.x, a.y * cosine.y - b.y * sine.y};
        second = {b.x * cosine.x + a.x * sine.x, b.y * cosine.y + a.y * sine.y};
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        if ((int)row >= batch->row_count) {
            return;
        }
        /* Lanes past the last head stay for their warp's sums. */
        int head = (blockIdx.y * THREADS + threadIdx.x) / lanes;
        int heads = query_heads + kv_heads;
        pair_reader from = qkv + (row * (heads + kv_heads) + MIN(head, heads - 1)) * head_pairs;
        head_norm norm = head < query_heads ? query_norm : key_norm;
        bool any_norm = query_norm.scale || key_norm.scale;
        float inverse = any_norm ? inverse_root_mean_square(from, head_pairs, norm.epsilon, lanes) : 1;
        for (int i = threadIdx.x & (lanes - 1); i < head_pairs / 2 && head < heads; i += lanes) {
            bool turns = i < angle_pairs;
            int first_pair = turns ? i : 2 * i;
            int second_pair = first_pair + (turns ? angle_pairs : 1);
            float2 first = from[first_pair];
            float2 second = from[second_pair];
            if (norm.scale) {
                first = normed_pair(first, inverse, norm.scale[first_pair]);
                second = normed_pair(second, inverse, norm.scale[second_pair]);
            }
            if (turns) {
                turn(first, second, i);
            }
            store(head, first_pair, first, from);
            store(head, second_pair, second, from);
        }
    }
};

static head_norm head_norm_of(const struct norm *norm) {
    return {norm->scale ? (const float2 *)norm->scale->data : NULL, norm->epsilon};
}

/* Head sizes are multiples of COLUMN_MULTIPLE, so of these activations only the angles have padding. */
void rotation_launch(step *step, const deferred_rotation *deferred) {
    const auto &[queries, pool, layer, qkv, options] = *deferred;
    const rotation *rotation = &options;
    const activation *angles = rotation->angles;
    const kv_shape *shape = &pool->shape;
    int lanes = WARP;
    while (lanes / 2 >= shape->head_size / 4) {
        lanes /= 2;
    }
    int threads = (shape->query_heads + shape->kv_heads) * lanes;
    launch(step->gpu, dim3(step_rows(step, qkv), howmany(threads, rotate_kernel::THREADS)),
           rotate_kernel{.queries = (uint32_t *)queries->data,
                         .layer = (uint32_t *)pool_layer(pool, layer),
                         .qkv = {qkv->data, qkv->type},
                         .angles = angles ? (const float2 *)angles->data : NULL,
                         .batch = step->batch,
                         .query_norm = head_norm_of(&rotation->query_norm),
                         .key_norm = head_norm_of(&rotation->key_norm),
                         .operand = queries->type,
                         .query_heads = shape->query_heads,
                         .kv_heads = shape->kv_heads,
                         .head_pairs = shape->head_size / 2,
                         .lanes = lanes,
                         .angle_pairs = angles ? angles->width / 4 : 0,
                         .angle_stride = angles ? angles->stride / 2 : 0,
                         .slots = pool->slots});
}

void cuda_rotate_and_store(step *step, activation *queries, kv_pool *pool, int layer, const activation *qkv,
                           const rotation *rotation) {
    step->deferred->rotation = {queries, pool, layer, qkv, *rotation};
}
