/* The causal convolution. */
#include "kernels/cuda/operations.cuh"

/* A thread has four channels of a few rows. The rows that read a span's state are all left to the thread that
 * has the span's first, which then writes the new state, perhaps over the old. */
struct convolve_kernel {
    static constexpr int THREADS = 128;

    float *out;
    const float *in;
    const float *weights;
    const float *bias;
    pool_state state;
    convolution_shape shape;
    int out_stride;
    int in_stride;
    int block_rows;
    bool silu;

    DEVICE_FUNCTION int channel() const {
        return 4 * (blockIdx.y * THREADS + threadIdx.x);
    }

    /* In a row of the span, or if `row` is negative, before it. */
    DEVICE_FUNCTION float4 input(const float *history, int first_row, int row) const {
        if (row >= 0) {
            return *(const float4 *)(in + (size_t)(first_row + row) * in_stride + channel());
        }
        int place = (row + convolution_history(&shape)) * CONVOLUTION_SLICE + channel() % CONVOLUTION_SLICE;
        return history ? *(const float4 *)(history + place) : float4{};
    }

    DEVICE_FUNCTION void convolve_row(const float *history, int first_row, int row) const {
        float4 sum = bias ? *(const float4 *)(bias + channel()) : float4{};
        UNROLLED_BY(4)
        for (int tap = 0; tap < shape.taps; tap++) {
            float4 weight = *(const float4 *)(weights + tap * shape.channels + channel());
            float4 value = input(history, first_row, row - (shape.taps - 1 - tap) * shape.dilation);
            sum = {fmaf(weight.x, value.x, sum.x), fmaf(weight.y, value.y, sum.y),
                   fmaf(weight.z, value.z, sum.z), fmaf(weight.w, value.w, sum.w)};
        }
        if (silu) {
            sum = {math_silu(sum.x), math_silu(sum.y), math_silu(sum.z), math_silu(sum.w)};
        }
        *(float4 *)(out + (size_t)(first_row + row) * out_stride + channel()) = sum;
    }

    DEVICE_FUNCTION void start_span(int index) const {
        const span span = state.batch->spans[index];
        int kept_rows = convolution_history(&shape);
        const float *history = state.in(index, channel() / CONVOLUTION_SLICE);
        float *kept = state.out(index, channel() / CONVOLUTION_SLICE) + channel() % CONVOLUTION_SLICE;
        for (int row = 0; row < MIN(kept_rows, span.row_count); row++) {
            convolve_row(history, span.first_row, row);
        }
        for (int i = 0; i < kept_rows; i++) {
            *(float4 *)(kept + i * CONVOLUTION_SLICE) =
                input(history, span.first_row, span.state_rows - kept_rows + i);
        }
    }

    DEVICE_FUNCTION void run() const {
        const device_batch *batch = state.batch;
        int first = blockIdx.x * block_rows;
        int end = channel() < shape.channels ? MIN(first + block_rows, batch->row_count) : 0;
        for (int row = first; row < end; row++) {
            int index = batch->rows[row].span;
            int first_row = batch->spans[index].first_row;
            if (row == first_row) {
                start_span(index);
            } else if (row - first_row >= convolution_history(&shape)) {
                convolve_row(NULL, first_row, row - first_row);
            }
        }
    }
};

void cuda_convolve(step *step, activation *out, const convolution *convolution) {
    /* With rows to spare, a block takes several, and finds its weights and most inputs in L1. */
    constexpr int MOST_ROW_BLOCKS = 256;
    int rows = step_rows(step, out);
    int block_rows = howmany(rows, MOST_ROW_BLOCKS);
    launch(
        step->gpu,
        dim3(howmany(rows, block_rows), howmany(convolution->shape.channels, 4 * convolve_kernel::THREADS)),
        convolve_kernel{.out = (float *)out->data,
                        .in = (const float *)convolution->in->data + convolution->first_input,
                        .weights = (const float *)convolution->weights->data,
                        .bias = convolution->bias ? (const float *)convolution->bias->data : NULL,
                        .state = pool_state_of(step, convolution->pool, convolution->state),
                        .shape = convolution->shape,
                        .out_stride = out->stride,
                        .in_stride = convolution->in->stride,
                        .block_rows = block_rows,
                        .silu = convolution->silu});
}
