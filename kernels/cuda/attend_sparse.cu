/* Attention over a list of keys. Rows have lists of their own, so a block has 16 heads of one row, and its
 * warps take turns at the columns as in attention_mla.cu.
 *
 * Splits of the list are merged from left to right, after the sink. With few rows each split has a block of
 * its own, and a second kernel merges them in that same order. */
#include "kernels/cuda/kv_reader.cuh"
#include "kernels/cuda/sparse.cuh"

constexpr int MOST_SPLIT_BLOCKS = 64;

/* In a grid, x is the row, and y the split and a tile of heads of one KV head. */
struct sparse_attention {
    static constexpr int THREADS = ATTENTION_WARPS * WARP;

    uint16_t *out;
    const uint16_t *queries;
    const float *chosen;
    const float *sinks;
    float2 *partials; /* [rows, query_heads, split_blocks] of max_score and exp_sum, and then the sums */
    const device_batch *batch;
    keyed_layer layer;
    keyed_layer window_layer;
    int chosen_stride;
    int k;
    int run_length;
    int window;
    int query_heads;
    int group;
    int head_size;
    int head_chunks; /* of 16 bytes, in the pool */
    int value_size;
    int parts; /* 2 if a value follows each key */
    int tiles; /* of a row */
    int split_blocks;
    float scale;

    DEVICE_FUNCTION key_list list_of_row() const {
        return key_list_of(batch->rows[blockIdx.x].position, layer.stride,
                           chosen ? chosen + (size_t)blockIdx.x * chosen_stride : NULL, k, run_length,
                           window);
    }

    DEVICE_FUNCTION bool is_spread(int splits) const {
        return splits > 1 && splits <= split_blocks;
    }

    /* The largest score and the sum of exponentials, before any key. */
    DEVICE_FUNCTION float2 sink_of(int head) const {
        return sinks ? float2{sinks[head] * MATH_LOG2_E, 1} : float2{NO_SCORE, 0};
    }

    DEVICE_FUNCTION float2 *partial_of(int head, int split) const {
        return partials +
               (((size_t)blockIdx.x * query_heads + head) * split_blocks + split) * (1 + value_size / 2);
    }

    DEVICE_FUNCTION uint32_t *out_of(int head) const {
        return (uint32_t *)(out + ((size_t)blockIdx.x * query_heads + head) * value_size);
    }
};

/* Heads are padded with zeros to HEAD. */
template <dtype OPERAND, bool FP8, int HEAD> struct sparse_attention_kernel : sparse_attention {
    static constexpr int STEPS = HEAD / 16 / ATTENTION_WARPS;
    static constexpr int POSITIONS = 32;

    using pool_tile = kv_tile<OPERAND, FP8, POSITIONS, HEAD>;
    using score_shares = score_exchange<ATTENTION_WARPS, POSITIONS / 8>;

    static constexpr int SLOTS = ring_slots<pool_tile>(sizeof(score_shares));

    struct shared {
        pool_tile slots[SLOTS];
        score_shares shares;
        const uint4 *keys[SPLIT_POSITIONS]; /* of the split at hand */
    };

    DEVICE_FUNCTION int own_split() const {
        return blockIdx.y / tiles;
    }

    DEVICE_FUNCTION int kv_head() const {
        return blockIdx.y % tiles / howmany(group, WARP_QUERIES);
    }

    /* Counted within its group, and perhaps past its end. */
    DEVICE_FUNCTION int query_of(int side) const {
        return blockIdx.y % howmany(group, WARP_QUERIES) * WARP_QUERIES + side * 8 + threadIdx.x % WARP / 4;
    }

    DEVICE_FUNCTION int head_of(int side) const {
        return kv_head() * group + MIN(query_of(side), group - 1);
    }

    DEVICE_FUNCTION void find_keys(int first, int count) const {
        key_list list = list_of_row();
        for (int i = threadIdx.x; i < count; i += THREADS) {
            const keyed_layer &own = first + i < list.layer_end ? layer : window_layer;
            shared_memory<shared>().keys[i] =
                (const uint4 *)own.at(own.table_of(blockIdx.x), kv_head(), key_list_at(&list, first + i));
        }
        __syncthreads();
    }

    /* Starts copying tile `index` of a split of `count` keys. Past the last it commits an empty group, so
     * that every wait counts alike. What lies past the split's end or the head's becomes zeros. */
    DEVICE_FUNCTION void start_copy(int index, int count) const {
        constexpr int LANES = pool_tile::PANEL_CHUNKS;
        shared &block = shared_memory<shared>();
        int first = index / parts * POSITIONS;
        int own_row = threadIdx.x / LANES;
        int first_chunk = threadIdx.x % LANES;
        UNROLLED
        for (int row = 0; row < POSITIONS && first < count; row += THREADS / LANES) {
            int place = first + row + own_row;
            if (row + own_row >= POSITIONS) {
                break;
            }
            const uint4 *from = block.keys[MIN(place, count - 1)] + index % parts * head_chunks;
            UNROLLED
            for (int chunk = 0; chunk < pool_tile::CHUNKS; chunk += LANES) {
                bool in_head = first_chunk + chunk < head_chunks;
                cp_async(block.slots[index % SLOTS].place(row, own_row, first_chunk, chunk),
                         from + (in_head ? first_chunk + chunk : 0), in_head && place < count);
            }
        }
        cp_async_commit();
    }

    /* The tile lasts until the next call. It is a barrier. */
    DEVICE_FUNCTION pool_tile &take(int index, int count) const {
        cp_async_wait<SLOTS - 2>();
        __syncthreads();
        start_copy(index + SLOTS - 1, count);
        return shared_memory<shared>().slots[index % SLOTS];
    }

    DEVICE_FUNCTION void sum_split(weighted_sums<STEPS> &sums, const query_fragment (&fragments)[STEPS],
                                   int count) const {
        int warp = threadIdx.x / WARP;
        UNROLLED_BY(1)
        for (int index = 0; index < SLOTS - 1; index++) {
            start_copy(index, count);
        }
        sums.clear();
        for (int first = 0, index = 0; first < count; first += POSITIONS) {
            pool_tile *tile = &take(index++, count);
            float scores[POSITIONS / 8][4];
            shared_memory<shared>().shares.template score<OPERAND>(scores, fragments, *tile);
            sums.template softmax<2>(scores, {count - 1, count - 1}, first, INT32_MAX, scale);
            if (parts == 2) {
                tile = &take(index++, count);
            }
            sums.template add_values<OPERAND, ATTENTION_WARPS>(scores, *tile, warp);
        }
        sums.reduce_exp_sums();
    }

    /* Calls put(pair's number in the head, its sums) for this lane's share of a query's columns. */
    template <class Put>
    DEVICE_FUNCTION void each_pair(const weighted_sums<STEPS> &sums, int side, Put put) const {
        UNROLLED
        for (int i = 0; i < 2 * STEPS; i++) {
            int pair = (i / 2 * ATTENTION_WARPS + threadIdx.x / WARP) * 8 + i % 2 * 4 + threadIdx.x % 4;
            if (2 * pair < value_size && query_of(side) < group) {
                put(pair, float2{sums.sums[i][2 * side], sums.sums[i][2 * side + 1]});
            }
        }
    }

    DEVICE_FUNCTION void store(const weighted_sums<STEPS> &sums, int side, bool spread) const {
        if (spread) {
            float2 *partial = partial_of(head_of(side), own_split());
            each_pair(sums, side, [&](int pair, float2 own) {
                partial[1 + pair] = own;
                if (pair == 0) {
                    partial[0] = {sums.max_scores[side], sums.exp_sums[side]};
                }
            });
        } else {
            uint32_t *pairs = out_of(head_of(side));
            float inverse = 1 / sums.exp_sums[side];
            each_pair(sums, side,
                      [&](int pair, float2 own) { pairs[pair] = normalised_pair(OPERAND, own, inverse); });
        }
    }

    DEVICE_FUNCTION void run() const {
        if ((int)blockIdx.x >= batch->row_count) {
            return;
        }
        int length = list_of_row().end;
        int splits = howmany(length, SPLIT_POSITIONS);
        bool spread = is_spread(splits);
        if (own_split() >= (spread ? splits : 1)) {
            return;
        }
        query_fragment fragments[STEPS];
        weighted_sums<STEPS, volatile float> total;
        total.clear();
        UNROLLED
        for (int side = 0; side < 2; side++) {
            const uint16_t *query = queries + ((size_t)blockIdx.x * query_heads + head_of(side)) * head_size;
            load_query<ATTENTION_WARPS>(fragments, side, query, head_size, threadIdx.x / WARP);
            total.max_scores[side] = sink_of(head_of(side)).x;
            total.exp_sums[side] = sink_of(head_of(side)).y;
        }
        weighted_sums<STEPS> sums;
        int first = own_split() * SPLIT_POSITIONS;
        do {
            int count = MIN(length - first, SPLIT_POSITIONS);
            find_keys(first, count);
            sum_split(sums, fragments, count);
            if (!spread) {
                total.merge_in(sums);
            }
            first += SPLIT_POSITIONS;
        } while (!spread && first < length);
        if (!spread) {
            sums.copy(total);
        }
        UNROLLED
        for (int side = 0; side < 2; side++) {
            store(sums, side, spread);
        }
    }
};

/* A block for each head of a row. */
struct merge_sparse_kernel : sparse_attention {
    dtype operand;

    DEVICE_FUNCTION void run() const {
        int splits = (int)blockIdx.x < batch->row_count ? howmany(list_of_row().end, SPLIT_POSITIONS) : 0;
        for (int pair = threadIdx.x; is_spread(splits) && 2 * pair < value_size; pair += THREADS) {
            float2 total = sink_of(blockIdx.y);
            float2 sums = {0, 0};
            UNROLLED_BY(4)
            for (int split = 0; split < splits; split++) {
                const float2 *partial = partial_of(blockIdx.y, split);
                merge merge(total, partial[0]);
                sums = {merge.apply(sums.x, partial[1 + pair].x), merge.apply(sums.y, partial[1 + pair].y)};
            }
            out_of(blockIdx.y)[pair] = normalised_pair(operand, sums, 1 / total.y);
        }
    }
};

static int most_splits(const attend_sparse_args *args) {
    if (args->layer != NO_LAYER && !args->chosen) {
        return MOST_SPLIT_BLOCKS;
    }
    int listed = args->chosen ? (args->chosen->width + 1) * args->run - 1 : 0;
    return MIN(howmany(listed + args->window, SPLIT_POSITIONS), MOST_SPLIT_BLOCKS);
}

void cuda_attend_sparse(step *step, activation *out, const attend_sparse_args *args) {
    gpu *gpu = step->gpu;
    kv_pool *pool = args->pool;
    const kv_shape *shape =
        &pool->layout.layers[args->layer == NO_LAYER ? args->window_layer : args->layer].shape;
    int rows = step_rows(step, out);
    int heads = args->queries->width / shape->head_size;
    int group = heads / shape->kv_heads;
    int tiles = shape->kv_heads * howmany(group, WARP_QUERIES);
    const scratch *partials = sparse_scratch(gpu, pool);
    int fitting =
        (int)(partials->bytes / ((size_t)rows * heads * (2 + kv_value_size(shape)) * sizeof(float)));
    const sparse_attention arguments = {
        .out = (uint16_t *)out->data,
        .queries = (const uint16_t *)args->queries->data,
        .chosen = args->chosen ? (const float *)args->chosen->data : NULL,
        .sinks = args->sinks ? (const float *)args->sinks->data : NULL,
        .partials = (float2 *)partials->data,
        .batch = step->batch,
        .layer = keyed_layer_of(step, pool, args->layer),
        .window_layer = keyed_layer_of(step, pool, args->window > 0 ? args->window_layer : NO_LAYER),
        .chosen_stride = args->chosen ? args->chosen->stride : 0,
        .k = args->chosen ? args->chosen->width : 0,
        .run_length = args->run,
        .window = args->window,
        .query_heads = heads,
        .group = group,
        .head_size = shape->head_size,
        .head_chunks = kv_head_bytes(shape) / (int)sizeof(uint4),
        .value_size = kv_value_size(shape),
        .parts = shape->mla_rank > 0 ? 1 : 2,
        .tiles = tiles,
        .split_blocks = rows * tiles < 2 * gpu->sm_count ? MAX(MIN(most_splits(args), fitting), 1) : 1,
        .scale = args->scale * MATH_LOG2_E,
    };
    attention_launch<sparse_attention_kernel, 64, 256, 576>(gpu, dim3(rows, tiles * arguments.split_blocks),
                                                            shape->fp8, arguments);
    if (arguments.split_blocks > 1) {
        launch(gpu, dim3(rows, heads), merge_sparse_kernel{arguments, gpu->operand});
    }
}
