/* Paged attention on tensor cores. One kernel does the tasks of attention_plan.cuh, for prefill and decode
 * alike, and another folds the partial sums. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/operations.cuh"

constexpr int WIDEST_VALUES = 128; /* that a warp has registers for: a wider head is done in parts */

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

    struct work : attention_work {
        int first_value;
    };

    DEVICE_FUNCTION void fetch_queries(const work &work) const {
        constexpr int CHUNKS = HEAD / CHUNK;
        int places = roundup(work.query_count, 16);
        for (int i = threadIdx.x; i < places * CHUNKS; i += THREADS) {
            int column = i % CHUNKS * CHUNK;
            bool present = column < head_size;
            copy_start(shared_memory<shared>().queries.at(i / CHUNKS, i % CHUNKS),
                       query_at(work, i / CHUNKS) + (present ? column : 0), present);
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
        UNROLLED
        for (int row = 0; row < POSITIONS; row += PAGE_POSITIONS) {
            int positions = work.end_position - first_position - row;
            const uint16_t *page = layer + slot_at(work, first_position + row) * 2 * head_size;
            fetch_page(tiles.keys[turn], row, page, positions, head_size);
            fetch_page(tiles.values[turn], row, page + head_size + work.first_value, positions,
                       head_size - work.first_value);
        }
        copy_commit();
    }

    static DEVICE_FUNCTION int place_of(int side) {
        return threadIdx.x / WARP * 16 + side * 8 + threadIdx.x % WARP / 4;
    }

    DEVICE_FUNCTION void attend(const work &work) const {
        shared &tiles = shared_memory<shared>();
        int start = first_tile(work, POSITIONS);
        if (start < work.end_position) {
            fetch_queries(work);
            fetch_tile(work, start);
        }
        int positions[] = {position_at(work, place_of(0)), position_at(work, place_of(1))};
        bool has_queries = (int)(threadIdx.x / WARP * 16) < work.query_count;
        running_sums<VALUES, 16> sums;
        for (int first = start; first < work.end_position; first += POSITIONS) {
            copy_wait<0>();
            __syncthreads();
            if (first + POSITIONS < work.end_position) {
                fetch_tile(work, first + POSITIONS);
            }
            if (has_queries) {
                int turn = first / POSITIONS % 2;
                float scores[POSITIONS / 8][4] = {};
                add_scores<OPERAND>(scores, tiles.queries, tiles.keys[turn]);
                add_tile<OPERAND>(sums, scores, tiles.values[turn], 0, positions, first, work);
            }
        }
        store<OPERAND>(work, sums.total, 0, place_of(0), work.first_value);
        store<OPERAND>(work, sums.total, 1, place_of(1), work.first_value);
    }

    DEVICE_FUNCTION void run() const {
        for (int index = blockIdx.x; index < batch->task_count * kv_heads * PARTS; index += gridDim.x) {
            attention_task task = batch->tasks[index / PARTS / kv_heads];
            if (!precedes_windows(task)) {
                attend({{task, index / PARTS % kv_heads, query_heads / kv_heads}, index % PARTS * VALUES});
                __syncthreads();
            }
        }
    }
};

/* A thread for each pair of a member's results. */
struct fold_kernel : attention {
    static constexpr int THREADS = 128;

    dtype operand;

    DEVICE_FUNCTION void run() const {
        int width = query_heads * value_size;
        int column = 2 * (blockIdx.y * THREADS + threadIdx.x);
        if ((int)blockIdx.x >= batch->row_count || column >= width) {
            return;
        }
        attention_member member = batch->members[blockIdx.x];
        float2 total_scale = {NO_SCORE, 0};
        float2 total = {0, 0};
        int first_split = first_seen_from(member.position) / SPLIT_POSITIONS;
        for (int i = MAX(first_split - member.lead + 1, 0); i < member.partial_count; i++) {
            size_t partial = member.first_partial + i;
            float2 split = *(const float2 *)&partial_sums[partial * width + column];
            fold folding(total_scale, partial_scales[partial * query_heads + column / value_size]);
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
                 float scale, int window) {
    deferred_flush(step);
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
                           .value_size = kv_value_size(shape),
                           .block_shift = __builtin_ctz(shape->block_size),
                           .scale = scale * MATH_LOG2_E,
                           .window = window > 0 ? window : INT32_MAX};
    /* Two blocks fit on a processor. */
    int blocks = MAX(step->attention_tasks * shape->kv_heads, 2 * step->gpu->processors);
    auto launcher = out->type == DTYPE_BF16 ? launch_tasks<DTYPE_BF16> : launch_tasks<DTYPE_F16>;
    (shape->latent_size > 0 ? attention_launch_latent : launcher)(step->gpu, blocks, arguments);
    launch(step->gpu, dim3(step_rows(step, out), howmany(out->width / 2, fold_kernel::THREADS)),
           fold_kernel{arguments, out->type});
}
