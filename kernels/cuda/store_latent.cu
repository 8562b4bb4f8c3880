#include "kernels/cuda/head.cuh"
#include "kernels/cuda/operations.cuh"

/* A warp for each query head of a row, and one more for its key. Sizes are in pairs of elements. */
struct store_latent_kernel {
    static constexpr int THREADS = 128;

    uint32_t *queries;
    uint8_t *layer;
    const float2 *absorbed;
    const float2 *rotary_queries;
    const float2 *compressed;
    const float2 *scale;
    const float *angles;
    const device_batch *batch;
    dtype operand;
    bool fp8;
    float epsilon;
    int slot_bytes;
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

    /* Returns whether the pair is finite, and stores zeros if not. */
    DEVICE_FUNCTION bool store_pair(uint8_t *key, int pair, uint32_t rounded) const {
        bool finite = pair_is_finite(operand, rounded);
        store_in_pool<1>(key, 2 * pair, {finite ? rounded : 0}, operand, fp8);
        return finite;
    }

    DEVICE_FUNCTION void store_key(size_t row) const {
        const float2 *from = compressed + row * (latent_pairs + rotary_pairs);
        uint8_t *key = layer + (size_t)batch->rows[row].slot * slot_bytes;
        int lane = threadIdx.x % WARP;
        float squares = 0;
        for (int pair = lane; pair < latent_pairs; pair += WARP) {
            squares += from[pair].x * from[pair].x + from[pair].y * from[pair].y;
        }
        float inverse = inverse_root_mean_square(squares, 2 * latent_pairs, epsilon, WARP);
        bool finite = true;
        for (int pair = lane; pair < latent_pairs; pair += WARP) {
            finite &= store_pair(key, pair,
                                 round_pair(operand, from[pair].x * inverse * scale[pair].x,
                                            from[pair].y * inverse * scale[pair].y));
        }
        for (int pair = lane; pair < rotary_pairs; pair += WARP) {
            finite &= store_pair(key, latent_pairs + pair, turned(from + latent_pairs, pair));
        }
        /* The NaN must be in the key and not in the value. In FP8, only a key's first byte is read as one. */
        if (sum_of_lanes(!finite, WARP) > 0 && lane == 0) {
            store_in_pool<1>(key, fp8 ? 0 : 2 * latent_pairs, {NAN_PAIR}, operand, fp8);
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
                               .layer = pool_layer(pool, layer),
                               .absorbed = (const float2 *)latent->absorbed->data,
                               .rotary_queries = (const float2 *)latent->rotary_queries->data,
                               .compressed = (const float2 *)latent->compressed->data,
                               .scale = (const float2 *)latent->norm.scale->data,
                               .angles = (const float *)latent->angles->data,
                               .batch = step->batch,
                               .operand = queries->type,
                               .fp8 = shape->fp8,
                               .epsilon = latent->norm.epsilon,
                               .slot_bytes = slot_bytes(shape),
                               .query_heads = shape->query_heads,
                               .latent_pairs = shape->latent_size / 2,
                               .rotary_pairs = (shape->head_size - shape->latent_size) / 2});
}
