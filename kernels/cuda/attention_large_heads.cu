/* Paged attention for MLA, and for other heads of over 256 elements. Such a head is too wide for one warp's
 * registers, so a task has only 16 queries, and the warps take turns at 16 columns: for their share of every
 * score, and then for the values. MLA's keys are fetched once, and serve as both.
 *
 * In prefill, so few queries would wait on the L2 cache. So a wide task has two groups of warps, with 16
 * queries each, which read the same tiles. */
#include "kernels/cuda/kv_reader.cuh"

/* Heads are padded with zeros to HEAD. PARTS is as for kv_reader. */
template <dtype OPERAND, bool FP8, int HEAD, int PARTS, int GROUPS>
struct large_attention_kernel : attention {
    static constexpr int THREADS = GROUPS * attention::THREADS;
    static constexpr int STEPS = HEAD / 16 / ATTENTION_WARPS;
    static constexpr int POSITIONS = 32;

    using pool_tile = kv_tile<OPERAND, FP8, POSITIONS, HEAD>;
    using score_shares = score_exchange<GROUPS * ATTENTION_WARPS, POSITIONS / 8>;

    static constexpr int SLOTS = GROUPS * ring_slots<pool_tile>(sizeof(score_shares) / GROUPS);
    using ring = kv_ring<pool_tile, PARTS, SLOTS, GROUPS>;

    struct shared {
        pool_tile slots[SLOTS];
        score_shares shares;
    };

    int first_queue;

    DEVICE_FUNCTION void attend(const attention_task &task, ring &ring) const {
        int warp_group = GROUPS == 1 ? 0 : threadIdx.x / attention::THREADS;
        int warp = threadIdx.x / WARP - warp_group * ATTENTION_WARPS;
        query_fragment fragments[STEPS];
        lane_queries own = load_queries<ATTENTION_WARPS>(fragments, task, warp_group * WARP_QUERIES, warp);
        weighted_sums<STEPS> sums;
        /* There are no registers for a section's sums. */
        sum_tiles<POSITIONS, volatile float>(sums, task, [&](int first) {
            pool_tile &keys = ring.take();
            float scores[POSITIONS / 8][4];
            shared_memory<shared>().shares.template score<OPERAND, ATTENTION_WARPS>(scores, fragments, keys);
            pool_tile &values = PARTS == 1 ? keys : ring.take();
            softmax_and_sum<OPERAND, ATTENTION_WARPS>(sums, scores, values, warp, own, first);
        });
        store<OPERAND, ATTENTION_WARPS>(task, sums, own, warp);
    }

    DEVICE_FUNCTION void run() const {
        attention_task task = task_from(first_queue + blockIdx.y, POSITIONS);
        ring ring(*this, shared_memory<shared>().slots, task);
        ring.start(ring.AHEAD);
        for (; task.query_count > 0; task = task_from(task.next, POSITIONS)) {
            attend(task, ring);
        }
    }
};

template <dtype OPERAND, bool FP8, int HEAD>
using mla_kernel = large_attention_kernel<OPERAND, FP8, HEAD, 1, 1>;
template <dtype OPERAND, bool FP8, int HEAD>
using gqa_kernel = large_attention_kernel<OPERAND, FP8, HEAD, 2, 1>;
template <dtype OPERAND, bool FP8, int HEAD>
using wide_kernel = large_attention_kernel<OPERAND, FP8, HEAD, 2, LARGE_HEAD_GROUPS>;

void attention_launch_large_heads(gpu *gpu, dim3 grid, const attention &arguments, const kv_shape *shape) {
    if (shape->mla_rank > 0) {
        attention_launch<mla_kernel, 64, 576>(gpu, grid, shape->fp8, arguments, 0);
    } else {
        attention_launch<gqa_kernel, 512>(gpu, grid, shape->fp8, arguments, 0);
    }
}

void attention_launch_large_heads_wide(gpu *gpu, dim3 grid, const attention &arguments, int first_queue,
                                       bool fp8) {
    attention_launch<wide_kernel, 512>(gpu, grid, fp8, arguments, first_queue);
}
