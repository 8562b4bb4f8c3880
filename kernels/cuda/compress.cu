/* Pools each run of rows into one. */
#include "kernels/cuda/sparse.cuh"

/* A thread for each column of a row. */
struct compress_kernel {
    static constexpr int THREADS = 128;

    pooling_span rows; /* as if the whole batch were one span */
    pool_state state;
    const device_batch *batch;

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        int column = blockIdx.y * THREADS + threadIdx.x;
        if (row >= batch->row_count || column >= rows.size) {
            return;
        }
        int index = batch->rows[row].span;
        const span &span = batch->spans[index];
        pooling_span own = rows;
        pooling_enter_span(&own, span.first_row, span.row_count, span.first_position, span.state_rows);
        own.state_in = (const pooling_state *)state.in(index, 0);
        own.state_out = (pooling_state *)state.out(index, 0);
        pooling_run(&own, row - span.first_row, column);
    }
};

void cuda_compress(step *step, activation *out, const compress_args *args) {
    pooling_span rows = {.out = (float *)out->data,
                         .out_stride = (size_t)out->stride,
                         .in = (const float *)args->in->data,
                         .in_stride = (size_t)args->in->stride,
                         .gate_bias = args->gate_bias ? (const float *)args->gate_bias->data : NULL,
                         .pooling = args->pooling,
                         .size = out->width,
                         .stride = args->stride};
    launch(step->gpu, dim3(step_rows(step, out), howmany(out->width, compress_kernel::THREADS)),
           compress_kernel{rows, pool_state_of(step, args->pool, args->state), step->batch});
}
