#include "kernels/cuda/head.cuh"
#include "kernels/cuda/operations.cuh"

/* A warp for each query head of a row, and one more for its key. Sizes are in pairs of elements. */
struct store_latent_kernel {
    static constexpr int THREADS = 128;

    uint32_t *queries;
    uint32_t *layer;
    const float2 *absorbed;
    const float2 *rotary_queries;
    const float2 *compressed;
    const float2 *scale;
    const float *angles;
    const device_batch *batch;
    dtype operand;
    float epsilon;
    int query_heads;
    int latent_pairs;
    int rotary_pairs;

    DEVICE_FUNCTION uint32_t turned(const float2 *rotary, int pair) const {
        const float *cosines = angles + (size_t)blockIdx.x * 2 * rotary_pairs;
        float cosine = cosines[pair];
        float sine = cosines[rotary_pairs + pair];
        float2 value = rotary[pair];
        return round_pair(operand, value.x * cosine - value.y * sine, value.y * cosine + value.x * sine);
    }

    DEVICE_FUNCTION void store_query(size_t head) const {
        uint32_t *to = queries + head * (latent_pairs + rotary_pairs);
        for (int pair = threadIdx.x % WARP; pair < latent_pairs; pair += WARP) {
            float2 value = absorbed[head * latent_pairs + pair];
            to[pair] = round_pair(operand, value.x, value.y);
        }
        for (int pair = threadIdx.x % WARP; pair < rotary_pairs; pair += WARP) {
            to[latent_pairs + pair] = turned(rotary_queries + head * rotary_pairs, pair);
        }
    }

    /* Attention multiplies a masked value by zero, which must give zero. So a value that is not finite is
     * stored as zero, and the rest of its key as NaN: the rows that do see it still fail. */
    DEVICE_FUNCTION void store_key(size_t row) const {
        const float2 *from = compressed + row * (latent_pairs + rotary_pairs);
        uint32_t *to = layer + (size_t)batch->rows[row].slot * (latent_pairs + rotary_pairs);
        float inverse = inverse_root_mean_square(from, latent_pairs, epsilon, WARP);
        float faults = 0;
        for (int pair = threadIdx.x % WARP; pair < latent_pairs; pair += WARP) {
            float2 value = normed_pair(from[pair], inverse, scale[pair]);
            uint32_t rounded = round_pair(operand, value.x, value.y);
            bool finite = pair_is_finite(operand, rounded);
            to[pair] = finite ? rounded : 0;
            faults += finite ? 0 : 1;
        }
        bool spoilt = sum_of_lanes(faults, WARP) > 0;
        for (int pair = threadIdx.x % WARP; pair < rotary_pairs; pair += WARP) {
            to[latent_pairs + pair] =
                spoilt ? round_pair(operand, NAN, NAN) : turned(from + latent_pairs, pair);
        }
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int head = (blockIdx.y * THREADS + threadIdx.x) / WARP;
        if ((int)row >= batch->row_count) {
            return;
        }
        if (head < query_heads) {
            store_query(row * query_heads + head);
        } else if (head == query_heads) {
            store_key(row);
        }
    }
};

/* Both parts of a head are multiples of COLUMN_MULTIPLE, so these activations have no padding. */
void cuda_store_latent(step *step, activation *queries, kv_pool *pool, int layer, const latent *latent) {
    const kv_shape *shape = &pool->shape;
    int threads = (shape->query_heads + 1) * WARP;
    launch(step->gpu, dim3(step_rows(step, queries), howmany(threads, store_latent_kernel::THREADS)),
           store_latent_kernel{.queries = (uint32_t *)queries->data,
                               .layer = (uint32_t *)pool_layer(pool, layer),
                               .absorbed = (const float2 *)latent->absorbed->data,
                               .rotary_queries = (const float2 *)latent->rotary_queries->data,
                               .compressed = (const float2 *)latent->compressed->data,
                               .scale = (const float2 *)latent->norm.scale->data,
                               .angles = (const float *)latent->angles->data,
                               .batch = step->batch,
                               .operand = queries->type,
                               .epsilon = latent->norm.epsilon,
                               .query_heads = shape->query_heads,
                               .latent_pairs = shape->latent_size / 2,
                               .rotary_pairs = (shape->head_size - shape->latent_size) / 2});
}
