/* Paged attention on tensor cores, for prefill and decode alike: the tasks of attention_plan.cuh. */
#include <type_traits>

#include "kernels/cuda/kv_reader.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/rope_store_kv.cuh"

/* Heads are padded with zeros to HEAD.
 *
 * Each 16 of a task's queries belong to SHARERS warps. These take a page of the tile each for the scores,
 * pass them round, and then take turns at 16 columns of the values. A task of many queries has as few sharers
 * as registers allow, and one of up to 16, as in decode, has all the warps. Either way a score or a sum has
 * the same terms in the same order. */
template <dtype OPERAND, bool FP8, int HEAD> struct paged_attention_kernel : attention {
    static constexpr int FEWEST_SHARERS = howmany(HEAD, WIDEST_VALUES);
    static constexpr int POSITIONS = ATTENTION_WARPS * PAGE_POSITIONS / FEWEST_SHARERS;
    static constexpr int PAGES = POSITIONS / PAGE_POSITIONS;

    using pool_tile = kv_tile<OPERAND, FP8, POSITIONS, HEAD>;
    using wide_tile = kv_tile<OPERAND, false, POSITIONS, HEAD>;
    using page_scores = score_exchange<ATTENTION_WARPS, PAGE_POSITIONS / 8>;

    /* A warp with WIDEST_VALUES columns runs out of registers. Each lane then keeps most of its queries in
     * shared memory; or if they are too wide for that, its section's sums in local memory. */
    static constexpr int STASHED_STEPS = HEAD == WIDEST_VALUES ? 6 : 0;
    using query_stash = query_fragment[MAX(STASHED_STEPS, 1)][THREADS];
    template <int SHARERS>
    using section_number =
        std::conditional_t<SHARERS != 1 && SHARERS == FEWEST_SHARERS, volatile float, float>;

    static constexpr bool WIDENS = FP8 && FEWEST_SHARERS == 1;
    static constexpr int SLOTS =
        ring_slots<pool_tile>(sizeof(page_scores) + sizeof(query_stash) + WIDENS * sizeof(wide_tile));
    using ring = kv_ring<pool_tile, 2, SLOTS>;

    struct shared {
        pool_tile slots[SLOTS];
        page_scores scores;
        query_stash stash;
        std::conditional_t<WIDENS, wide_tile, uint4> widened;
    };

    rope_head rope; /* unless its `qkv` is NULL, the batch's own rows are yet to be stored */

    /* Where every warp reads all of an FP8 tile, they widen it once, together. Sharers widen as they read. */
    template <int SHARERS> static DEVICE_FUNCTION auto &take_tile(ring &ring) {
        pool_tile &taken = ring.take();
        if constexpr (FP8 && SHARERS == 1) {
            wide_tile &widened = shared_memory<shared>().widened;
            taken.template widen_into<THREADS>(widened);
            __syncthreads();
            return widened;
        } else {
            return taken;
        }
    }

    template <int SHARERS> DEVICE_FUNCTION void attend(const attention_task &task, ring &ring) const {
        constexpr int STEPS = HEAD / 16 / SHARERS;
        page_scores &passed = shared_memory<shared>().scores;
        query_stash &stash = shared_memory<shared>().stash;
        int warp = warp_index();
        int share = warp % SHARERS;
        int first_place = warp / SHARERS * WARP_QUERIES;
        bool has_queries = SHARERS == ATTENTION_WARPS || first_place < task.query_count;
        query_fragment fragments[HEAD / 16];
        lane_queries own = load_queries<1>(fragments, task, first_place, 0);
        UNROLLED
        for (int step = 0; SHARERS == 1 && step < STASHED_STEPS; step++) {
            stash[step][threadIdx.x] = fragments[step];
        }
        weighted_sums<STEPS> sums;
        sum_tiles<POSITIONS, section_number<SHARERS>>(sums, task, [&](int first) {
            float scores[POSITIONS / 8][4] = {};
            auto &keys = take_tile<SHARERS>(ring);
            if (has_queries && SHARERS == 1) {
                UNROLLED
                for (int step = 0; step < STASHED_STEPS; step++) {
                    fragments[step] = stash[step][threadIdx.x];
                }
                add_scores<OPERAND, 1>(scores, fragments, keys, 0, 0);
            } else if (has_queries && share < PAGES) {
                float page[PAGE_POSITIONS / 8][4] = {};
                add_scores<OPERAND, 1>(page, fragments, keys, share * PAGE_POSITIONS, 0);
                passed.write(page);
            }
            auto &values = take_tile<SHARERS>(ring);
            if (has_queries) {
                UNROLLED
                for (int i = 0; SHARERS > 1 && i < POSITIONS / 8; i++) {
                    passed.read(scores[i], warp - share + i / 2, i % 2);
                }
                softmax_and_sum<OPERAND, SHARERS>(sums, scores, values, share, own, first);
            }
        });
        store<OPERAND, SHARERS>(task, sums, own, share);
    }

    /* A block prepares all that it will read of the batch's own rows, so it waits for no other block. Several
     * may write the same bytes to one place. Each round's inputs are loaded during the round before. */
    DEVICE_FUNCTION void rope_inputs(const queue_inputs &inputs) const {
        int query_count = inputs.query_rows.count * group;
        int count = query_count + (rope.kv_heads > 0 ? inputs.key_rows.count : 0);
        auto load = [&](int first) {
            int index = first + (threadIdx.x >> rope.lane_shift);
            int valid = MIN(index, count - 1);
            bool is_query = valid < query_count;
            int row = is_query ? row_list_at(inputs.query_rows, valid / group)
                               : row_list_at(inputs.key_rows, valid - query_count);
            return rope.load(row, is_query ? head_of(valid) : query_heads + blockIdx.x, index < count, 0);
        };
        int round = THREADS >> rope.lane_shift;
        head_inputs head = load(0);
        for (int first = round; first < count + round; first += round) {
            head_inputs next = first < count ? load(first) : head;
            rope.finish<1>({head});
            head = next;
        }
    }

    DEVICE_FUNCTION void run() const {
        queue_inputs inputs = tasks[blockIdx.y].inputs;
        attention_task task = task_from(blockIdx.y, POSITIONS);
        if (task.query_count == 0) {
            return;
        }
        ring ring(*this, shared_memory<shared>().slots, task);
        int early_tiles = 0;
        if (rope.qkv) {
            int old_positions = MIN(inputs.first_new_position, task.end_position) - task.first_position;
            early_tiles = MIN(MAX(old_positions, 0) / POSITIONS * 2, ring.AHEAD);
            ring.start(early_tiles);
            rope_inputs(inputs);
            __syncthreads();
        }
        ring.start(ring.AHEAD - early_tiles);
        for (; task.query_count > 0; task = task_from(task.next, POSITIONS)) {
            if (task.query_count <= WARP_QUERIES) {
                attend<ATTENTION_WARPS>(task, ring);
            } else {
                attend<FEWEST_SHARERS>(task, ring);
            }
        }
    }
};

/* Returns one with no `qkv` if there is none to take. */
static rope_head take_over_rope(step *step, const activation *queries, const kv_pool *pool, int layer) {
    deferred_rope *deferred = &step->deferred->rope;
    rope_head taken = {};
    if (deferred->queries == queries && deferred->pool == pool && deferred->layer == layer &&
        step_rows(step, queries) <= FUSED_ROPE_ROWS &&
        !attention_has_large_heads(&pool->layout.layers[layer].shape)) {
        taken = rope_head_of(step, deferred);
        *deferred = {};
    }
    deferred_flush(step);
    return taken;
}

void cuda_attend(step *step, activation *out, const activation *queries, const kv_pool *pool, int layer,
                 float scale, int window, const weight *sinks) {
    rope_head rope = take_over_rope(step, queries, pool, layer);
    const kv_shape *shape = &pool->layout.layers[layer].shape;
    const attention_plan *plan = layer_plan(pool, layer);
    attention arguments = {.out = (uint16_t *)out->data,
                           .queries = (const uint16_t *)queries->data,
                           .layer = pool_layer_of(pool, layer),
                           .partial_sums = plan->partial_sums,
                           .partial_scales = plan->partial_scales,
                           .batch = layer_batch(step, pool, layer),
                           .members = step->attention_members[plan->index],
                           .tasks = step->attention_tasks[plan->index],
                           .plan = plan->index,
                           .query_heads = shape->query_heads,
                           .group = attention_group(shape),
                           .head_size = shape->head_size,
                           .head_chunks = (int)(kv_head_bytes(shape) / sizeof(uint4)),
                           .value_size = kv_value_size(shape),
                           .scale = scale * MATH_LOG2_E,
                           .window = window > 0 ? window : INT32_MAX,
                           .sinks = sinks ? (const float *)sinks->data : NULL};
    bucket bucket = step->buckets[EXTENT_ROWS];
    dim3 grid(shape->kv_heads, attention_plan_queues(plan, bucket, NARROW_TASK));
    int wide_queues = step->attention_is_wide ? attention_plan_queues(plan, bucket, WIDE_TASK) : 0;
    if (wide_queues > 0) {
        auto launch_wide =
            attention_has_large_heads(shape) ? attention_launch_large_heads_wide : attention_launch_wgmma;
        launch_wide(step->gpu, dim3(grid.x, wide_queues), arguments, grid.y, shape->fp8);
    }
    if (attention_has_large_heads(shape)) {
        attention_launch_large_heads(step->gpu, grid, arguments, shape);
    } else {
        attention_launch<paged_attention_kernel, 64, 128, 256>(step->gpu, grid, shape->fp8, arguments, rope);
    }
    if (step->attention_merges) {
        attention_launch_merge(step->gpu, step_rows(step, out), arguments);
    }
}
