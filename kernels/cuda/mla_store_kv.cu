/* MLA: RoPE for the queries and the key, RMSNorm of the latent vector, and the KV store. */
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/store_kv.cuh"

/* A warp for each query head of a row, and one more for its key. Sizes are in pairs of elements. */
struct mla_store_kv_kernel {
    static constexpr int THREADS = 128;

    uint32_t *queries;
    pool_layer layer;
    const float2 *absorbed;
    const float2 *rope_queries;
    const float2 *compressed;
    const float2 *scale;
    const float *rope_table;
    const device_batch *batch;
    dtype operand;
    bool fp8;
    float epsilon;
    int query_heads;
    int rank_pairs;
    int rope_pairs;
    query_scaling scaling;

    DEVICE_FUNCTION uint32_t rotated(const float2 *rope, int pair, float factor) const {
        const float *cosines = rope_table + (size_t)blockIdx.x * 2 * rope_pairs;
        float cosine = cosines[pair];
        float sine = cosines[rope_pairs + pair];
        float2 value = rope[pair];
        return round_pair(operand, (value.x * cosine - value.y * sine) * factor,
                          (value.y * cosine + value.x * sine) * factor);
    }

    DEVICE_FUNCTION void store_query(size_t head) const {
        uint32_t *to = queries + head * (rank_pairs + rope_pairs);
        float factor = query_scaling_at(scaling, batch->rows[blockIdx.x].position);
        for (int pair = threadIdx.x % WARP; pair < rank_pairs; pair += WARP) {
            float2 value = absorbed[head * rank_pairs + pair];
            to[pair] = round_pair(operand, value.x * factor, value.y * factor);
        }
        for (int pair = threadIdx.x % WARP; pair < rope_pairs; pair += WARP) {
            to[rank_pairs + pair] = rotated(rope_queries + head * rope_pairs, pair, factor);
        }
    }

    /* Returns whether the pair is finite, and stores zeros if not. */
    DEVICE_FUNCTION bool store_pair(uint8_t *key, int pair, uint32_t rounded) const {
        bool finite = pair_is_finite(operand, rounded);
        store_in_pool<1>(key, 2 * pair, {finite ? rounded : 0}, operand, fp8);
        return finite;
    }

    DEVICE_FUNCTION void store_key(size_t row) const {
        const float2 *from = compressed + row * (rank_pairs + rope_pairs);
        uint8_t *key = layer.at(0, batch->rows[row].slot);
        int lane = threadIdx.x % WARP;
        float squares = 0;
        for (int pair = lane; pair < rank_pairs; pair += WARP) {
            squares += from[pair].x * from[pair].x + from[pair].y * from[pair].y;
        }
        float inverse = inverse_root_mean_square(squares, 2 * rank_pairs, epsilon, WARP);
        bool finite = true;
        for (int pair = lane; pair < rank_pairs; pair += WARP) {
            finite &= store_pair(key, pair,
                                 round_pair(operand, from[pair].x * inverse * scale[pair].x,
                                            from[pair].y * inverse * scale[pair].y));
        }
        for (int pair = lane; pair < rope_pairs; pair += WARP) {
            finite &= store_pair(key, rank_pairs + pair, rotated(from + rank_pairs, pair, 1));
        }
        /* The NaN must be in the key and not in the value. In FP8, only a key's first byte is read as one. */
        if (warp_sum(!finite, WARP) > 0 && lane == 0) {
            store_in_pool<1>(key, fp8 ? 0 : 2 * rank_pairs, {NAN_PAIR}, operand, fp8);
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
void cuda_mla_store_kv(step *step, activation *queries, kv_pool *pool, int layer, const mla *mla) {
    const kv_shape *shape = &pool->layout.layers[layer].shape;
    int threads = (shape->query_heads + 1) * WARP;
    launch(step->gpu, dim3(step_rows(step, queries), howmany(threads, mla_store_kv_kernel::THREADS)),
           mla_store_kv_kernel{.queries = (uint32_t *)queries->data,
                               .layer = pool_layer_of(pool, layer),
                               .absorbed = (const float2 *)mla->absorbed->data,
                               .rope_queries = (const float2 *)mla->rope_queries->data,
                               .compressed = (const float2 *)mla->compressed->data,
                               .scale = (const float2 *)mla->norm.scale->data,
                               .rope_table = (const float *)mla->rope_table->data,
                               .batch = layer_batch(step, pool, layer),
                               .operand = queries->type,
                               .fp8 = shape->fp8,
                               .epsilon = mla->norm.epsilon,
                               .query_heads = shape->query_heads,
                               .rank_pairs = shape->mla_rank / 2,
                               .rope_pairs = (shape->head_size - shape->mla_rank) / 2,
                               .scaling = mla->query_scaling});
}
