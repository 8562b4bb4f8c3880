/* The kernels of deferred.cuh's row work: a matmul's epilogue, RMSNorm or LayerNorm, and rounding to FP8. */

#include <float.h>

#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/fp8.h"

/* For a long row that has an SM to itself. Only a norm's bits depend on the number of threads. */
constexpr int WIDE_ROW_THREADS = 1024;

/* Outputs that a thread takes at a time: 16 bytes of operands. */
constexpr int RUN = 8;
static_assert(RUN == GATED_RUN);

template <int COUNT>
static DEVICE_FUNCTION aligned_array<float, COUNT> sums_at(const epilogue_arguments &from, size_t row,
                                                           int columns, int column) {
    auto sums = load_floats<COUNT>(from.sums, from.sums_type, row * columns + column);
    if (from.row_scales) {
        auto scales = load_floats<COUNT>(from.column_scales, DTYPE_F32, column);
        float row_scale = from.row_scales[row];
        UNROLLED
        for (int i = 0; i < COUNT; i++) {
            sums.items[i] = sums.items[i] * row_scale * scales.items[i];
        }
    }
    return sums;
}

/* The runs of a row from `first` on, `step` runs apart. */
template <int COUNT>
static DEVICE_FUNCTION void finish_runs(const epilogue_arguments &from, size_t row, int first, int step) {
    bool gated = epilogue_is_gated(from.out.epilogue);
    int columns = gated ? 2 * from.out.stride : from.out.stride;
    UNROLLED_BY(1)
    for (int column = COUNT * first; column < from.out.stride; column += COUNT * step) {
        auto sums = sums_at<COUNT>(from, row, columns, gated ? matrix_gate_row(column) : column);
        auto ups = gated ? sums_at<COUNT>(from, row, columns, matrix_gate_row(column) + GATED_RUN) : sums;
        destination_put(from.out, row, column, sums, ups);
    }
}

/* The same, in code that is compiled for one type and epilogue. False if they are not these. */
template <int COUNT, dtype TYPE, epilogue EPILOGUE>
static DEVICE_FUNCTION bool finish_runs_as(const epilogue_arguments &from, size_t row, int first, int step) {
    if (from.sums_type != TYPE || from.out.type != TYPE || from.out.epilogue != EPILOGUE || from.out.bias) {
        return false;
    }
    finish_runs<COUNT>({{from.out.data, TYPE, from.out.stride, EPILOGUE},
                        from.sums,
                        TYPE,
                        from.row_scales,
                        from.column_scales},
                       row, first, step);
    return true;
}

/* Testing types for each element takes longer than moving it, so the commonest cases have their own code. */
static DEVICE_FUNCTION void finish_row(const epilogue_arguments &from, size_t row, int first, int step) {
    if (!finish_runs_as<RUN, DTYPE_BF16, EPILOGUE_SILU_GATE>(from, row, first, step) &&
        !finish_runs_as<RUN, DTYPE_BF16, EPILOGUE_STORE>(from, row, first, step) &&
        !finish_runs_as<4, DTYPE_F32, EPILOGUE_ADD>(from, row, first, step)) {
        finish_runs<4>(from, row, first, step);
    }
}

/* An epilogue alone needs no whole row, so it has a thread for each run. */
struct epilogue_kernel : epilogue_arguments {
    static constexpr int THREADS = 256;

    DEVICE_FUNCTION void run() const {
        finish_row(*this, blockIdx.x, blockIdx.y * THREADS + threadIdx.x, gridDim.y * THREADS);
    }
};

/* A block for each row. */
template <int THREADS_> struct row_kernel : row_work {
    static constexpr int THREADS = THREADS_;
    struct shared {
        norm_scratch norm;
        reducer<THREADS> across;
    };

    /* As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale. */
    DEVICE_FUNCTION float find_scale(const uint16_t *row) const {
        uint32_t largest = 0;
        UNROLLED_BY(4)
        for (int index = threadIdx.x; index < quantize.in.width / 4; index += THREADS) {
            auto given = ((const aligned_array<uint16_t, 4> *)row)[index];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                largest = MAX(largest, given.items[i] & 0x7FFFU);
            }
        }
        largest = shared_memory<shared>().across.largest(largest);
        float scale = widen(quantize.in.type, (uint16_t)largest) / FP8_LARGEST;
        return scale < FLT_MIN ? FLT_MIN : scale;
    }

    DEVICE_FUNCTION uint32_t rounded_pair(const uint16_t *row, dtype type, int column, float factor) const {
        auto pair = load_floats<2>(row, type, column);
        return round_pair_to_fp8(pair.items[0] * factor, pair.items[1] * factor);
    }

    template <dtype TYPE> DEVICE_FUNCTION void quantize_row(size_t index) const {
        constexpr int SEGMENT_WORDS = SEGMENT / 4;
        const uint16_t *row = (const uint16_t *)quantize.in.data + index * quantize.in.stride;
        float scale = find_scale(row);
        float factor = 1 / scale;
        int words = howmany(quantize.in.width, SEGMENT) * SEGMENT_WORDS;
        UNROLLED_BY(2)
        for (unsigned word = threadIdx.x; word < (unsigned)words; word += THREADS) {
            int column = word / SEGMENT_WORDS * SEGMENT + word % 4 * 16 + word / 4 % 4 * 2;
            uint32_t low = column < quantize.in.width ? rounded_pair(row, TYPE, column, factor) : 0;
            uint32_t high = column + 8 < quantize.in.width ? rounded_pair(row, TYPE, column + 8, factor) : 0;
            quantize.out[index * words + word] =
                (low & 0xFF) | low >> 8 << 16 | (high & 0xFF) << 8 | high >> 8 << 24;
        }
        if (threadIdx.x == 0) {
            quantize.scales[index] = scale;
        }
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        if (epilogue.out.data) {
            finish_row(epilogue, row, threadIdx.x, THREADS);
            __syncthreads();
        }
        /* find_scale reads only those quads that its thread has written here. */
        if (THREADS == ROW_THREADS && norm.out.data) {
            row_norm<1>{norm, &shared_memory<shared>().norm, row}.apply([&](size_t, int column, quad values) {
                if (norm.out.type == DTYPE_BF16) {
                    destination_put({norm.out.data, DTYPE_BF16, norm.out.stride, EPILOGUE_STORE}, row, column,
                                    values, values);
                } else {
                    destination_put(norm.out, row, column, values, values);
                }
            });
        }
        if (quantize.out && quantize.in.type == DTYPE_BF16) {
            quantize_row<DTYPE_BF16>(row);
        } else if (quantize.out) {
            quantize_row<DTYPE_F16>(row);
        }
    }
};

static void row_work_launch(step *step, const row_work *work) {
    int rows = step->buckets[work->extent].rows;
    if (work->quantize.out && !work->norm.out.data && rows <= step->gpu->sm_count) {
        launch(step->gpu, rows, row_kernel<WIDE_ROW_THREADS>{*work});
    } else if (work->norm.out.data || work->quantize.out) {
        launch(step->gpu, rows, row_kernel<ROW_THREADS>{*work});
    } else if (work->epilogue.out.data) {
        launch(step->gpu, dim3(rows, howmany(work->epilogue.out.stride / RUN, epilogue_kernel::THREADS)),
               epilogue_kernel{work->epilogue});
    }
}

void deferred_flush(step *step) {
    deferred *deferred = step->deferred;
    row_work_launch(step, &deferred->rows);
    if (deferred->rope.queries) {
        rope_launch(step, &deferred->rope);
    }
    *deferred = {};
}

row_work *deferred_row_work(step *step, extent extent) {
    deferred *deferred = step->deferred;
    if (deferred->rope.queries || deferred->rows.extent != extent) {
        deferred_flush(step);
    }
    deferred->rows.extent = extent;
    return &deferred->rows;
}

void cuda_norm(step *step, activation *out, const activation *in, const struct norm *norm) {
    if (!norm->scale || norm->group > 0 || norm->width > 0 || norm->stores || in->width != out->width) {
        deferred_flush(step);
        group_norm_launch(step, out, in, norm);
        return;
    }
    assert(in->width % 4 == 0);
    if (step->deferred->rows.norm.out.data) {
        deferred_flush(step);
    }
    epilogue epilogue = out->type == DTYPE_F32 ? EPILOGUE_ADD : EPILOGUE_STORE;
    deferred_row_work(step, in->extent)->norm = {.out = {out->data, out->type, out->stride, epilogue},
                                                 .in = (const quad *)in->data,
                                                 .scale = (const quad *)norm->scale->data,
                                                 .bias = norm->bias ? (const quad *)norm->bias->data : NULL,
                                                 .width = in->width,
                                                 .epsilon = norm->epsilon};
}
