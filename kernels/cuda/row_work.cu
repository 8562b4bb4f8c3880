#include "kernels/cuda/row_work.cuh"

#include <float.h>

#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/fp8.h"

/* For a long row that has a processor to itself. Only a norm's bits depend on the number of threads. */
constexpr int WIDE_ROW_THREADS = 1024;

static DEVICE_FUNCTION quad sums_at(const epilogue_arguments &from, size_t row, int columns, int column) {
    quad sums = load_neighbours<4>(from.sums, from.sums_type, row * columns + column);
    if (from.row_scales) {
        quad scales = from.column_scales[column / 4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            sums.items[i] = sums.items[i] * from.row_scales[row] * scales.items[i];
        }
    }
    return sums;
}

static DEVICE_FUNCTION void finish_quad(const epilogue_arguments &from, size_t row, int column) {
    bool gated = epilogue_is_gated(from.out.epilogue);
    int columns = gated ? 2 * from.out.stride : from.out.stride;
    quad first = sums_at(from, row, columns, gated ? matrix_gate_row(column) : column);
    quad ups = gated ? sums_at(from, row, columns, matrix_gate_row(column) + GATED_RUN) : first;
    destination_put(from.out, row, column, first, ups);
}

/* An epilogue alone needs no whole row, so it has a thread for each four outputs. */
struct epilogue_kernel : epilogue_arguments {
    static constexpr int THREADS = 128;

    DEVICE_FUNCTION void run() const {
        int column = 4 * (blockIdx.y * THREADS + threadIdx.x);
        if (column < out.stride) {
            finish_quad(*this, blockIdx.x, column);
        }
    }
};

/* A block for each row. Until a barrier, a thread reads only those quads that it wrote itself. */
template <int THREADS_> struct row_kernel : row_work {
    static constexpr int THREADS = THREADS_;
    struct shared {
        norm_scratch norm;
        reducer<THREADS> across;
    };

    /* As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale. */
    DEVICE_FUNCTION float find_scale(const uint16_t *row) const {
        uint32_t largest = 0;
        for (int index = threadIdx.x; index < quantize.in.width / 4; index += THREADS) {
            auto given = ((const neighbours<uint16_t, 4> *)row)[index];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                largest = MAX(largest, given.items[i] & 0x7FFFU);
            }
        }
        largest = shared_memory<shared>().across.largest(largest);
        float scale = widen(quantize.in.type, (uint16_t)largest) / FP8_LARGEST;
        return scale < FLT_MIN ? FLT_MIN : scale;
    }

    DEVICE_FUNCTION uint32_t packed_pair(const uint16_t *row, int column, float factor) const {
        if (column >= quantize.in.width) {
            return 0;
        }
        auto pair = load_neighbours<2>(row, quantize.in.type, column);
        return fp8_round(pair.items[0] * factor) | (uint32_t)fp8_round(pair.items[1] * factor) << 16;
    }

    DEVICE_FUNCTION void quantize_row(size_t index) const {
        constexpr int SEGMENT_WORDS = SEGMENT / 4;
        const uint16_t *row = (const uint16_t *)quantize.in.data + index * quantize.in.stride;
        float scale = find_scale(row);
        float factor = 1 / scale;
        int words = howmany(quantize.in.width, SEGMENT) * SEGMENT_WORDS;
        for (int word = threadIdx.x; word < words; word += THREADS) {
            int column = word / SEGMENT_WORDS * SEGMENT + word % 4 * 16 + word / 4 % 4 * 2;
            quantize.out[index * words + word] =
                packed_pair(row, column, factor) | packed_pair(row, column + 8, factor) << 8;
        }
        if (threadIdx.x == 0) {
            quantize.scales[index] = scale;
        }
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        for (int column = 4 * threadIdx.x; column < epilogue.out.stride; column += 4 * THREADS) {
            finish_quad(epilogue, row, column);
        }
        if (THREADS == ROW_THREADS && norm.out.data) {
            row_norm<1>{norm, &shared_memory<shared>().norm, row}.apply([&](size_t, int column, quad values) {
                destination_put(norm.out, row, column, values, values);
            });
        }
        if (quantize.out) {
            quantize_row(row);
        }
    }
};

void row_work_launch(step *step, const row_work *work) {
    int rows = step->buckets[work->extent].rows;
    if (work->quantize.out && !work->norm.out.data && rows <= step->gpu->processors) {
        launch(step->gpu, rows, row_kernel<WIDE_ROW_THREADS>{*work});
    } else if (work->norm.out.data || work->quantize.out) {
        launch(step->gpu, rows, row_kernel<ROW_THREADS>{*work});
    } else if (work->epilogue.out.data) {
        launch(step->gpu, dim3(rows, howmany(work->epilogue.out.stride / 4, epilogue_kernel::THREADS)),
               epilogue_kernel{work->epilogue});
    }
}

void cuda_norm(step *step, activation *out, const activation *in, const struct norm *norm) {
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
