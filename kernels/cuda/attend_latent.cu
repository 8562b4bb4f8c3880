/* Attention over a latent pool. A head is too wide for one warp's registers, so a task has only 16 queries,
 * and each warp has a slice of the columns: its share of every score, and then those columns of the values.
 * Keys are fetched once, and serve as both. */
#include "kernels/cuda/attention.cuh"

/* Heads are padded with zeros to HEAD. */
template <dtype OPERAND, int HEAD> struct attend_latent_kernel : attention {
    static constexpr int WARPS = 4;
    static constexpr int THREADS = WARPS * WARP;
    static constexpr int SLICE = HEAD / WARPS;
    static constexpr int PITCH = 16 * WARPS; /* the warps take turns at 16 columns */
    static constexpr int POSITIONS = 32;     /* so that shared memory stays within 80 KB */

    struct shared {
        tile<POSITIONS, HEAD> keys[2];
        float4 shares[WARPS][POSITIONS / 8][WARP];
    };

    using query_slices = uint32_t[SLICE / 16][4];

    static DEVICE_FUNCTION int first_column() {
        return threadIdx.x / WARP * 16;
    }

    static DEVICE_FUNCTION int place_of(int side) {
        return side * 8 + threadIdx.x % WARP / 4;
    }

    /* As multiply_add takes them. */
    DEVICE_FUNCTION void load_queries(query_slices &slices, const attention_work &work) const {
        const uint16_t *sides[] = {query_at(work, place_of(0)), query_at(work, place_of(1))};
        UNROLLED
        for (int i = 0; i < SLICE / 4; i++) {
            int column = first_column() + i / 4 * PITCH + i / 2 % 2 * CHUNK + threadIdx.x % 4 * 2;
            slices[i / 4][i % 4] = column < head_size ? *(const uint32_t *)&sides[i % 2][column] : 0;
        }
    }

    /* Eight threads have each position. What lies past the task's end is not read, and becomes zeros. */
    DEVICE_FUNCTION void fetch_tile(const attention_work &work, int first_position) const {
        constexpr int LANES = THREADS / PAGE_POSITIONS;
        tile<POSITIONS, HEAD> &to = shared_memory<shared>().keys[first_position / POSITIONS % 2];
        UNROLLED
        for (int page = 0; page < POSITIONS; page += PAGE_POSITIONS) {
            int row = page + threadIdx.x / LANES;
            const uint16_t *from = layer + slot_at(work, first_position + row) * head_size;
            UNROLLED
            for (int round = 0; round < HEAD / CHUNK / LANES; round++) {
                int chunk = round * LANES + threadIdx.x % LANES;
                bool present = first_position + row < work.end_position && chunk * CHUNK < head_size;
                copy_start(to.at(row, threadIdx.x % LANES, round * LANES),
                           from + (present ? chunk * CHUNK : 0), present);
            }
        }
        copy_commit();
    }

    /* Every warp ends with the same scores. */
    DEVICE_FUNCTION void score(float (&scores)[POSITIONS / 8][4], const query_slices &slices,
                               tile<POSITIONS, HEAD> &keys) const {
        auto &shares = shared_memory<shared>().shares;
        int lane = threadIdx.x % WARP;
        float own[POSITIONS / 8][4] = {};
        UNROLLED
        for (int i = 0; i < SLICE / 16; i++) {
            add_score_step<OPERAND>(own, slices[i], keys, first_column() / CHUNK, i * PITCH / CHUNK);
        }
        UNROLLED
        for (int i = 0; i < POSITIONS / 8; i++) {
            shares[threadIdx.x / WARP][i][lane] = {own[i][0], own[i][1], own[i][2], own[i][3]};
        }
        __syncthreads();
        UNROLLED
        for (int i = 0; i < POSITIONS / 8; i++) {
            UNROLLED
            for (int warp = 0; warp < WARPS; warp++) {
                float4 share = shares[warp][i][lane];
                scores[i][0] += share.x;
                scores[i][1] += share.y;
                scores[i][2] += share.z;
                scores[i][3] += share.w;
            }
        }
    }

    DEVICE_FUNCTION void attend(const attention_work &work) const {
        int start = first_tile(work, POSITIONS);
        if (start < work.end_position) {
            fetch_tile(work, start);
        }
        query_slices slices;
        load_queries(slices, work);
        int positions[] = {position_at(work, place_of(0)), position_at(work, place_of(1))};
        running_sums<SLICE, PITCH> sums;
        for (int first = start; first < work.end_position; first += POSITIONS) {
            copy_wait<0>();
            __syncthreads();
            if (first + POSITIONS < work.end_position) {
                fetch_tile(work, first + POSITIONS);
            }
            tile<POSITIONS, HEAD> &keys = shared_memory<shared>().keys[first / POSITIONS % 2];
            float scores[POSITIONS / 8][4] = {};
            score(scores, slices, keys);
            add_tile<OPERAND>(sums, scores, keys, first_column(), positions, first, work);
        }
        store<OPERAND>(work, sums.total, 0, place_of(0), first_column());
        store<OPERAND>(work, sums.total, 1, place_of(1), first_column());
    }

    DEVICE_FUNCTION void run() const {
        for (int index = blockIdx.x; index < batch->task_count; index += gridDim.x) {
            if (!precedes_windows(batch->tasks[index])) {
                attend({batch->tasks[index], 0, query_heads});
                __syncthreads();
            }
        }
    }
};

template <dtype OPERAND> static void launch_tasks(gpu *gpu, int blocks, const attention &arguments) {
    if (arguments.head_size <= 64) {
        launch(gpu, blocks, attend_latent_kernel<OPERAND, 64>{arguments});
    } else {
        launch(gpu, blocks, attend_latent_kernel<OPERAND, 576>{arguments});
    }
}

void attention_launch_latent(gpu *gpu, int blocks, const attention &arguments) {
    (gpu->operand == DTYPE_BF16 ? launch_tasks<DTYPE_BF16> : launch_tasks<DTYPE_F16>)(gpu, blocks, arguments);
}
