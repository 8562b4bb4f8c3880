/* RMSNorm and LayerNorm of a few rows by one block: by itself, or at the start of a matmul. */
#pragma once

#include "kernels/cuda/destination.cuh"
#include "kernels/cuda/thread_block.cuh"

/* The order of a row's sums follows from this. Quad i of a row belongs to thread i % ROW_THREADS. */
constexpr int ROW_THREADS = 256;

/* In shared memory, for one row and one use: each warp's sum of the elements, and of their squares. */
struct norm_scratch {
    float sums[2][ROW_THREADS / WARP];
};

struct norm_arguments {
    destination out; /* its data is NULL if there is no norm to do */
    const quad *in;  /* with the same stride */
    const quad *scale;
    const quad *bias; /* or NULL */
    int width;
    float epsilon;
};

/* The rows' loads are on their way together, and they share their barriers. */
template <int ROWS> struct row_norm {
    const norm_arguments &norm;
    norm_scratch *scratch; /* [ROWS] */
    size_t first_row;

    DEVICE_FUNCTION void load(quad (&values)[ROWS], int index) const {
        UNROLLED
        for (int row = 0; row < ROWS; row++) {
            values[row] = norm.in[(first_row + row) * (norm.out.stride / 4) + index];
        }
    }

    /* Turns each thread's sums into the rows' means. */
    DEVICE_FUNCTION void reduce(float (&sums)[ROWS], int turn) const {
        UNROLLED
        for (int row = 0; row < ROWS; row++) {
            sums[row] = warp_sum(sums[row], WARP);
            if (threadIdx.x % WARP == 0) {
                scratch[row].sums[turn][threadIdx.x / WARP] = sums[row];
            }
        }
        __syncthreads();
        UNROLLED
        for (int row = 0; row < ROWS; row++) {
            float total = 0;
            UNROLLED
            for (float sum : scratch[row].sums[turn]) {
                total += sum;
            }
            sums[row] = total / (float)norm.width;
        }
    }

    /* Each row's mean of term(row, element). */
    template <class Term> DEVICE_FUNCTION void average(float (&means)[ROWS], int turn, Term term) const {
        UNROLLED_BY(ROWS > 2 ? 2 : 4)
        for (int index = threadIdx.x; index < norm.width / 4; index += ROW_THREADS) {
            quad values[ROWS];
            load(values, index);
            UNROLLED
            for (int row = 0; row < ROWS; row++) {
                const float *x = values[row].items;
                means[row] += (term(row, x[0]) + term(row, x[1])) + (term(row, x[2]) + term(row, x[3]));
            }
        }
        reduce(means, turn);
    }

    /* Calls store(row, column, quad) for the whole of each row. */
    template <class Store> DEVICE_FUNCTION void apply(Store store) const {
        constexpr int SECTOR_QUADS = 2;
        for (int index = SECTOR_QUADS * threadIdx.x; index < norm.width / 4;
             index += SECTOR_QUADS * ROW_THREADS) {
            prefetch(norm.scale + index);
        }
        float means[ROWS] = {};
        if (norm.bias) {
            average(means, 0, [](int, float x) { return x; });
        }
        float inverses[ROWS] = {};
        average(inverses, 1, [&](int row, float x) { return (x - means[row]) * (x - means[row]); });
        UNROLLED
        for (float &inverse : inverses) {
            inverse = 1 / sqrtf(inverse + norm.epsilon);
        }
        UNROLLED_BY(1)
        for (int index = threadIdx.x; index < norm.width / 4; index += ROW_THREADS) {
            quad values[ROWS];
            load(values, index);
            quad factors = norm.scale[index];
            quad offsets = norm.bias ? norm.bias[index] : quad{};
            UNROLLED
            for (int row = 0; row < ROWS; row++) {
                UNROLLED
                for (int i = 0; i < 4; i++) {
                    float &x = values[row].items[i];
                    x = (x - means[row]) * inverses[row] * factors.items[i] + offsets.items[i];
                }
                store(first_row + row, 4 * index, values[row]);
            }
        }
    }
};
