/* Paged attention on tensor cores. One kernel does the tasks of attention_plan.cuh, for prefill and decode
 * alike, and another folds the partial sums. */
#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/softmax.cuh"

constexpr int PAGE_POSITIONS = 16; /* the smallest block */
constexpr int WIDEST_VALUES = 128; /* that a warp has registers for: a wider head is done in parts */

struct attention {
    uint16_t *out;
    const uint16_t *queries;
    const uint16_t *layer;
    float *partial_sums;
    float2 *partial_scales;
    const device_batch *batch;
    size_t slots;
    int query_heads;
    int kv_heads;
    int head_size;
    int block_shift;
    float scale;
};

/* Heads are padded with zeros to HEAD. Each warp has 16 of a task's queries. */
template <dtype OPERAND, int HEAD> struct attend_kernel : attention {
    static constexpr int THREADS = TASK_QUERIES / 16 * WARP;
    static constexpr int VALUES = MIN(HEAD, WIDEST_VALUES);
    static constexpr int PARTS = HEAD / VALUES;
    static constexpr int POSITIONS = 64 / PARTS; /* so that shared memory stays within 80 KB */

    struct shared {
        tile<TASK_QUERIES, HEAD> queries;
        tile<POSITIONS, HEAD> keys[2];
        tile<POSITIONS, VALUES> values[2];
    };

    struct work : attention_task {
        int kv_head;
        int first_value;
        int group;

        /* The places past the last query repeat it. */
        DEVICE_FUNCTION int query_at(int place) const {
            return first_query + MIN(place, query_count - 1);
        }

        DEVICE_FUNCTION int head_of(int query) const {
            return kv_head * group + query % group;
        }
    };

    DEVICE_FUNCTION void fetch_queries(const work &work) const {
        constexpr int CHUNKS = HEAD / CHUNK;
        int places = roundup(work.query_count, 16);
        for (int i = threadIdx.x; i < places * CHUNKS; i += THREADS) {
            int query = work.query_at(i / CHUNKS);
            size_t head = (size_t)batch->members[query / work.group].row * query_heads + work.head_of(query);
            int column = i % CHUNKS * CHUNK;
            bool present = column < head_size;
            copy_start(shared_memory<shared>().queries.at(i / CHUNKS, i % CHUNKS),
                       queries + head * head_size + (present ? column : 0), present);
        }
    }

    /* A page's keys or values. What lies past `positions` or `columns` is not read, and becomes zeros. */
    template <int WIDTH>
    DEVICE_FUNCTION void fetch_page(tile<POSITIONS, WIDTH> &to, int first_row, const uint16_t *from,
                                    int positions, int columns) const {
        constexpr int CHUNKS = WIDTH / CHUNK;
        UNROLLED
        for (int round = 0; round < PAGE_POSITIONS * CHUNKS / THREADS; round++) {
            int row = round * (THREADS / CHUNKS) + threadIdx.x / CHUNKS;
            int chunk = threadIdx.x % CHUNKS;
            bool present = row < positions && chunk * CHUNK < columns;
            copy_start(to.at(first_row + row, chunk),
                       from + (present ? row * 2 * head_size + chunk * CHUNK : 0), present);
        }
    }

    DEVICE_FUNCTION void fetch_tile(const work &work, int first_position) const {
        shared &tiles = shared_memory<shared>();
        int turn = first_position / POSITIONS % 2;
        const int32_t *blocks = batch->blocks + work.first_block;
        UNROLLED
        for (int row = 0; row < POSITIONS; row += PAGE_POSITIONS) {
            int positions = work.end_position - first_position - row;
            int position = positions > 0 ? first_position + row : 0;
            int slot =
                (blocks[position >> block_shift] << block_shift) + (position & ((1 << block_shift) - 1));
            const uint16_t *page = layer + (work.kv_head * slots + slot) * 2 * head_size;
            fetch_page(tiles.keys[turn], row, page, positions, head_size);
            fetch_page(tiles.values[turn], row, page + head_size + work.first_value, positions,
                       head_size - work.first_value);
        }
        copy_commit();
    }

    static DEVICE_FUNCTION int place_of(int side) {
        return threadIdx.x / WARP * 16 + side * 8 + threadIdx.x % WARP / 4;
    }

    DEVICE_FUNCTION void store(const work &work, const weighted_sums<VALUES> &total, int side) const {
        if (place_of(side) >= work.query_count) {
            return;
        }
        int query = work.first_query + place_of(side);
        attention_member member = batch->members[query / work.group];
        bool is_result = work.partial == NO_PARTIAL;
        size_t head = (size_t)(is_result ? member.row : member.first_partial + work.partial) * query_heads +
                      work.head_of(query);
        int first_column = work.first_value + threadIdx.x % 4 * 2;
        if (!is_result && first_column == 0) {
            partial_scales[head] = total.scales[side];
        }
        UNROLLED
        for (int chunk = 0; chunk < VALUES / CHUNK; chunk++) {
            int column = first_column + chunk * CHUNK;
            float2 pair = {total.sums[chunk][2 * side], total.sums[chunk][2 * side + 1]};
            if (column < head_size && is_result) {
                *(uint32_t *)&out[head * head_size + column] =
                    normalised_pair(OPERAND, pair.x, pair.y, total.scales[side].y);
            } else if (column < head_size) {
                *(float2 *)&partial_sums[head * head_size + column] = pair;
            }
        }
    }

    DEVICE_FUNCTION void attend(const work &work) const {
        shared &tiles = shared_memory<shared>();
        if (work.first_position < work.end_position) {
            fetch_queries(work);
            fetch_tile(work, work.first_position);
        }
        int upper_position = batch->members[work.query_at(place_of(0)) / work.group].position;
        int lower_position = batch->members[work.query_at(place_of(1)) / work.group].position;
        bool has_queries = (int)(threadIdx.x / WARP * 16) < work.query_count;
        weighted_sums<VALUES> total;
        weighted_sums<VALUES> split;
        total.clear();
        split.clear();
        for (int first = work.first_position; first < work.end_position; first += POSITIONS) {
            int next = first + POSITIONS;
            copy_wait<0>();
            __syncthreads();
            if (next < work.end_position) {
                fetch_tile(work, next);
            }
            if (has_queries) {
                int turn = first / POSITIONS % 2;
                float scores[POSITIONS / 8][4] = {};
                add_scores<OPERAND>(scores, tiles.queries, tiles.keys[turn]);
                split.weigh(scores, 0, upper_position - first, scale);
                split.weigh(scores, 1, lower_position - first, scale);
                split.template add_values<OPERAND>(scores, tiles.values[turn]);
                if (next % SPLIT_POSITIONS == 0 || next >= work.end_position) {
                    total.fold_in(split);
                }
            }
        }
        store(work, total, 0);
        store(work, total, 1);
    }

    DEVICE_FUNCTION void run() const {
        for (int index = blockIdx.x; index < batch->task_count * kv_heads * PARTS; index += gridDim.x) {
            attend({batch->tasks[index / PARTS / kv_heads], index / PARTS % kv_heads, index % PARTS * VALUES,
                    query_heads / kv_heads});
            __syncthreads();
        }
    }
};

/* A thread for each pair of a member's results. */
struct fold_kernel : attention {
    static constexpr int THREADS = 128;

    dtype operand;

    DEVICE_FUNCTION void run() const {
        int width = query_heads * head_size;
        int column = 2 * (blockIdx.y * THREADS + threadIdx.x);
        if ((int)blockIdx.x >= batch->row_count || column >= width) {
            return;
        }
        attention_member member = batch->members[blockIdx.x];
        float2 total_scale = {NO_SCORE, 0};
        float2 total = {0, 0};
        for (int i = 0; i < member.partial_count; i++) {
            size_t partial = member.first_partial + i;
            float2 split = *(const float2 *)&partial_sums[partial * width + column];
            fold folding(total_scale, partial_scales[partial * query_heads + column / head_size]);
            total = {folding.apply(total.x, split.x), folding.apply(total.y, split.y)};
        }
        if (member.partial_count > 0) {
            *(uint32_t *)&out[(size_t)member.row * width + column] =
                normalised_pair(operand, total.x, total.y, total_scale.y);
        }
    }
};

template <dtype OPERAND> static void launch_tasks(gpu *gpu, int blocks, const attention &arguments) {
    if (arguments.head_size <= 64) {
        launch(gpu, blocks, attend_kernel<OPERAND, 64>{arguments});
    } else if (arguments.head_size <= 128) {
        launch(gpu, blocks, attend_kernel<OPERAND, 128>{arguments});
    } else {
        launch(gpu, blocks, attend_kernel<OPERAND, 256>{arguments});
    }
}

void cuda_attend(step *step, activation *out, const activation *queries, const kv_pool *pool, int layer,
                 float scale, int) {
    const kv_shape *shape = &pool->shape;
    attention arguments = {.out = (uint16_t *)out->data,
                           .queries = (const uint16_t *)queries->data,
                           .layer = pool_layer(pool, layer),
                           .partial_sums = pool->plan->partial_sums,
                           .partial_scales = pool->plan->partial_scales,
                           .batch = step->batch,
                           .slots = pool->slots,
                           .query_heads = shape->query_heads,
                           .kv_heads = shape->kv_heads,
                           .head_size = shape->head_size,
                           .block_shift = __builtin_ctz(shape->block_size),
                           .scale = scale * MATH_LOG2_E};
    /* Two blocks fit on a processor. */
    int blocks = MAX(step->attention_tasks * shape->kv_heads, 2 * step->gpu->processors);
    auto launcher = out->type == DTYPE_BF16 ? launch_tasks<DTYPE_BF16> : launch_tasks<DTYPE_F16>;
    launcher(step->gpu, blocks, arguments);
    launch(step->gpu, dim3(step_rows(step, out), howmany(out->width / 2, fold_kernel::THREADS)),
           fold_kernel{arguments, out->type});
}
