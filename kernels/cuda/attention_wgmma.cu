/* Attention for tasks of many queries, as in prefill, with Hopper's wgmma. It has the bits of
 * paged_attention.cu.
 *
 * Two warpgroups have 64 queries each, and read the same tiles. They ping-pong, one barrier apart, so that
 * one has the tensor cores while the other does its softmax:
 *
 *     first     | scores 0 | softmax 0 | values 0, scores 1 | softmax 1          | ...
 *     second    |          | scores 0  | softmax 0          | values 0, scores 1 | ...
 *
 * The first also copies the keys, and the second the values. */
#include <type_traits>

#include "kernels/cuda/kv_reader.cuh"
#include "kernels/cuda/wgmma.cuh"

/* Heads are padded with zeros to HEAD. */
template <dtype OPERAND, bool FP8, int HEAD> struct wgmma_attention_kernel : attention {
    static constexpr int THREADS = 2 * WARPGROUP;
    static constexpr int POSITIONS = ATTENTION_WARPS * PAGE_POSITIONS;
    static constexpr int STEPS = HEAD / 16;
    static constexpr int AHEAD = 3; /* tiles that a warpgroup has on their way */
    /* The tensor cores may be reading two tiles of each part. FP8 is copied to a ring of its own, and widened
     * one turn early. */
    static constexpr int SLOTS = 2 + (FP8 ? 1 : AHEAD);

    enum part {
        KEYS,
        VALUES
    };

    using pool_tile = kv_tile<OPERAND, FP8, POSITIONS, HEAD>;
    using operand_tile = kv_tile<OPERAND, false, POSITIONS, HEAD>;
    using scores = float[POSITIONS / 8][4];

    struct shared {
        operand_tile operands[2][SLOTS];
        std::conditional_t<FP8, pool_tile[2][AHEAD + 1], uint4> staged;
    };

    /* A warpgroup's turns at the tensor cores, one for each tile of the queue. */
    struct ping_pong {
        kv_reader<pool_tile, 2> reader;
        int own_part = warp_index() / (WARPGROUP / WARP);
        unsigned count = 0;

        DEVICE_FUNCTION operand_tile &operands(int part, unsigned turn) const {
            return shared_memory<shared>().operands[part][turn % SLOTS];
        }

        DEVICE_FUNCTION pool_tile &copy_of(unsigned turn) const {
            if constexpr (FP8) {
                return shared_memory<shared>().staged[own_part][turn % (AHEAD + 1)];
            } else {
                return operands(own_part, turn);
            }
        }

        /* After the queue's last tile it commits empty groups, so that every wait counts alike. */
        DEVICE_FUNCTION void fetch(unsigned turn) {
            if (reader.has_tile()) {
                reader.copy(copy_of(turn), own_part);
                reader.advance();
            }
            cp_async_commit();
        }

        DEVICE_FUNCTION void widen(unsigned turn) const {
            if constexpr (FP8) {
                copy_of(turn).template widen_into<WARPGROUP>(operands(own_part, turn));
            }
        }

        DEVICE_FUNCTION void open() {
            UNROLLED_BY(1)
            for (int turn = 0; turn < AHEAD + FP8; turn++) {
                fetch(turn);
            }
            if (FP8) {
                cp_async_wait<AHEAD>();
                __syncthreads();
                widen(0);
            }
            if (own_part == VALUES) {
                hand_over();
            }
        }

        DEVICE_FUNCTION void begin() const {
            cp_async_wait<AHEAD - 1>();
            wgmma_publish();
            hand_over();
        }

        /* Its work is done while the turn's last MMAs are. */
        DEVICE_FUNCTION void end() {
            hand_over();
            if constexpr (FP8) {
                wgmma_wait<0>(); /* widening needs the registers that the MMAs hold */
            }
            fetch(count + AHEAD + FP8);
            widen(++count);
        }

        DEVICE_FUNCTION void close() const {
            if (own_part == KEYS) {
                hand_over();
            }
        }

        static DEVICE_FUNCTION void hand_over() {
            named_barrier<THREADS>();
        }
    };

    static DEVICE_FUNCTION void start_scores(scores &out, const query_fragment (&queries)[STEPS],
                                             operand_tile &keys) {
        wgmma_start<OPERAND, false, false>(out, queries[0].items, keys.descriptor(0, 0));
        UNROLLED
        for (int step = 1; step < STEPS; step++) {
            wgmma_start<OPERAND, true, false>(out, queries[step].items, keys.descriptor(0, 2 * step));
        }
    }

    static DEVICE_FUNCTION void start_values(weighted_sums<STEPS> &sums,
                                             const uint32_t (&weights)[POSITIONS / 16][4],
                                             operand_tile &values) {
        UNROLLED
        for (int i = 0; i < POSITIONS / 16; i++) {
            wgmma_start<OPERAND, true, true>(sums.sums, weights[i], values.descriptor(16 * i, 0));
        }
    }

    DEVICE_FUNCTION void attend(const attention_task &task, ping_pong &ping_pong) const {
        query_fragment queries[STEPS];
        lane_queries own = load_queries<1>(queries, task, warp_index() * WARP_QUERIES, 0);
        scores next;
        ping_pong.begin();
        wgmma_begin();
        start_scores(next, queries, ping_pong.operands(KEYS, ping_pong.count));
        wgmma_commit();
        ping_pong.end();
        wgmma_wait<0>();
        wgmma_pin(next);
        weighted_sums<STEPS> sums;
        sum_tiles<POSITIONS, float>(sums, task, [&](int first) {
            sums.template softmax<2>(next, own.positions, first, window, scale);
            uint32_t weights[POSITIONS / 16][4];
            UNROLLED
            for (int i = 0; i < POSITIONS / 16; i++) {
                round_weights<OPERAND>(weights[i], next, 2 * i);
            }
            operand_tile &values = ping_pong.operands(VALUES, ping_pong.count - 1);
            wgmma_pin(sums.sums);
            if (first + POSITIONS < task.end_position) {
                ping_pong.begin();
                wgmma_begin();
                start_values(sums, weights, values);
                start_scores(next, queries, ping_pong.operands(KEYS, ping_pong.count));
                wgmma_commit();
                ping_pong.end();
                wgmma_wait<0>();
            } else {
                wgmma_begin();
                start_values(sums, weights, values);
                wgmma_commit();
                wgmma_wait<0>();
            }
            wgmma_pin(sums.sums);
            wgmma_pin(next);
        });
        store<OPERAND, 1>(task, sums, own, 0);
    }

    DEVICE_FUNCTION void run() const {
        attention_task task = task_from(first_queue + blockIdx.y, POSITIONS);
        if (task.query_count == 0) {
            return;
        }
        ping_pong ping_pong = {{*this, task}};
        ping_pong.open();
        for (; task.query_count > 0; task = task_from(task.next, POSITIONS)) {
            attend(task, ping_pong);
        }
        ping_pong.close();
    }

    int first_queue;
};

void attention_launch_wgmma(gpu *gpu, dim3 grid, const attention &arguments, int first_queue, bool fp8) {
    attention_launch<wgmma_attention_kernel, 64, WIDEST_VALUES>(gpu, grid, fp8, arguments, first_queue);
}
