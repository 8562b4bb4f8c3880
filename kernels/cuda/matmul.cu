#include <float.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/products.cuh"
#include "kernels/fp8.h"

/* Takes sums from memory through the epilogue. A thread for each four outputs. */
struct finish_kernel {
    static constexpr int THREADS = 128;

    destination out;
    const quad *sums;
    const float *row_scales; /* NULL unless the sums are of FP8 by FP8 */
    const quad *column_scales;

    DEVICE_FUNCTION quad sums_at(size_t row, int columns, int column) const {
        quad found = sums[(row * columns + column) / 4];
        if (row_scales) {
            quad scales = column_scales[column / 4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                found.items[i] = found.items[i] * row_scales[row] * scales.items[i];
            }
        }
        return found;
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int column = 4 * (blockIdx.y * THREADS + threadIdx.x);
        if (column >= out.stride) {
            return;
        }
        bool gated = epilogue_is_gated(out.epilogue);
        int columns = gated ? 2 * out.stride : out.stride;
        quad first = sums_at(row, columns, gated ? matrix_gate_row(column) : column);
        quad ups = gated ? sums_at(row, columns, matrix_gate_row(column) + GATED_RUN) : first;
        destination_put(out, row, column, first, ups);
    }
};

/* A block makes an FP8 copy of a row, with a scale of its own and zeros for padding. */
struct quantize_kernel {
    static constexpr int THREADS = 256;
    using shared = reducer<THREADS>;
    using operands = neighbours<uint16_t, CHUNK>;
    using bytes = neighbours<uint8_t, CHUNK>;

    bytes *out;
    float *scales;
    activation in;
    int out_chunks; /* in a row */

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        const operands *from = (const operands *)in.data + row * in.stride / CHUNK;
        int chunks = in.width / CHUNK;
        /* As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale. */
        uint32_t largest = 0;
        for (int chunk = threadIdx.x; chunk < chunks; chunk += THREADS) {
            operands given = from[chunk];
            UNROLLED
            for (int i = 0; i < CHUNK; i++) {
                largest = MAX(largest, given.items[i] & 0x7FFFU);
            }
        }
        float scale = widen(in.type, (uint16_t)shared_memory<shared>().largest(largest)) / FP8_LARGEST;
        scale = scale < FLT_MIN ? FLT_MIN : scale;
        float factor = 1 / scale;
        for (int chunk = threadIdx.x; chunk < out_chunks; chunk += THREADS) {
            operands given = chunk < chunks ? from[chunk] : operands{};
            bytes rounded;
            UNROLLED
            for (int i = 0; i < CHUNK; i++) {
                rounded.items[i] = fp8_round(widen(in.type, given.items[i]) * factor);
            }
            out[row * out_chunks + chunk] = rounded;
        }
        if (threadIdx.x == 0) {
            scales[row] = scale;
        }
    }
};

/* One product of one step. */
struct multiplication {
    struct products *products;
    const activation *in;
    const weight *matrix;
    int rows;
    const struct method *method; /* NULL for the tiled product */
};

/* The part of a product that can be done in f32 memory, with its bias and activation still to come. */
static destination sums_for(const multiplication *job, const destination &out) {
    if (out.type == DTYPE_F32) {
        return {out.data, DTYPE_F32, out.stride, out.epilogue};
    }
    return {job->products->sums.data, DTYPE_F32, job->matrix->view.rows, EPILOGUE_STORE};
}

static void launch_finish(const multiplication *job, const finish_kernel &kernel) {
    launch(job->products->gpu, dim3(job->rows, howmany(kernel.out.stride / 4, finish_kernel::THREADS)),
           kernel);
}

/* The rest, after sums_for. */
static void finish(const multiplication *job, destination out, const destination &sums) {
    if (out.type != DTYPE_F32 || out.bias) {
        out.epilogue = out.epilogue == EPILOGUE_ADD ? EPILOGUE_STORE : out.epilogue;
        launch_finish(job, {out, (const quad *)sums.data});
    }
}

static void call_library(const multiplication *job, void *sums, const void *in, bool add) {
    if (!multiply_by_library(job->products, (float *)sums, in, job->matrix, add, job->method, job->rows)) {
        gpu_check(job->products->gpu, cudaErrorNotSupported, "multiplying");
    }
}

/* The library's own scales are for a whole matrix on some GPUs, so it gets none, and they are applied after.
 */
static void multiply_in_fp8(const multiplication *job, const destination &out) {
    products *products = job->products;
    const matrix_view *view = &job->matrix->view;
    float *row_scales = (float *)products->row_scales.data;
    launch(products->gpu, job->rows,
           quantize_kernel{(quantize_kernel::bytes *)products->inputs.data, row_scales, *job->in,
                           view->row_bytes / CHUNK});
    call_library(job, products->sums.data, products->inputs.data, false);
    launch_finish(job, {out, (const quad *)products->sums.data, row_scales, (const quad *)view->scales});
}

static void multiply_by_tiles(const multiplication *job, const destination &out) {
    tiled_product product = {.out = out,
                             .in = (const uint16_t *)job->in->data,
                             .in_stride = job->in->stride,
                             .matrix = job->matrix->view,
                             .rows = job->rows,
                             .tile_rows = tiled_suited_rows(&job->matrix->view, job->rows, 1),
                             .matrix_count = 1,
                             .entries_per_input = 1};
    if (product.matrix.columns) {
        tiled_reorder_inputs(job->products->gpu, &product, (uint16_t *)job->products->inputs.data);
    }
    tiled_multiply(job->products->gpu, &product);
}

static void multiply(const multiplication *job, const destination &out) {
    if (!job->method) {
        multiply_by_tiles(job, out);
    } else if (!job->method->problem) {
        multiply_few_rows(job->products->gpu, out, job->in->data, &job->matrix->view, job->rows);
    } else if (job->matrix->view.type == DTYPE_FP8) {
        multiply_in_fp8(job, out);
    } else {
        destination sums = sums_for(job, out);
        call_library(job, sums.data, job->in->data, sums.epilogue == EPILOGUE_ADD);
        finish(job, out, sums);
    }
}

void cuda_matmul(step *step, activation *out, const activation *in, const weight *matrix, const weight *bias,
                 epilogue epilogue) {
    bucket bucket = step->buckets[in->extent];
    if (bucket.rows == 0 || step->gpu->rehearsing) {
        return;
    }
    assert(out->width == matrix->outputs && in->width == matrix->inputs * matrix->view.heads);
    multiplication job = {step->products, in, matrix, bucket.rows, products_method(matrix, bucket)};
    destination to = {out->data, out->type, out->stride, epilogue, bias ? (const float *)bias->data : NULL};
    if (!matrix->low_ranks || !step->products->adapters.wanted) {
        multiply(&job, to);
        return;
    }
    destination sums = sums_for(&job, to);
    multiply(&job, sums);
    adapters_add(step, &step->products->adapters, (float *)sums.data, in, matrix);
    finish(&job, to, sums);
}
