/* kernels/streams.h. */

#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/thread_block.cuh"

/* A thread for each row. */
struct weigh_streams_kernel {
    static constexpr int THREADS = WARP;

    activation out;
    const float *in; /* with the same stride */
    const float *scales;
    const float *base;
    stream_weighing args;
    int rows;

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x * THREADS + threadIdx.x;
        if ((int)row < rows) {
            streams_weigh((float *)out.data + row * out.stride, in + row * out.stride, scales, base,
                          out.width, &args);
        }
    }
};

void cuda_weigh_streams(step *step, activation *out, const stream_weighing *args) {
    int rows = step_rows(step, out);
    launch(step->gpu, howmany(rows, weigh_streams_kernel::THREADS),
           weigh_streams_kernel{*out, (const float *)args->in->data, (const float *)args->scales->data,
                                (const float *)args->base->data, *args, rows});
}

/* A thread for one column of every stream. */
struct mix_streams_kernel {
    static constexpr int THREADS = 256;

    columns_view out;
    columns_view streams;
    columns_view weights;
    columns_view gains;
    columns_view branch;
    int count;
    int outputs;
    int size;

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int column = blockIdx.y * THREADS + threadIdx.x;
        if (column >= size) {
            return;
        }
        float values[MAX_STREAMS];
        UNROLLED
        for (int stream = 0; stream < MAX_STREAMS; stream++) {
            values[stream] = stream < count ? streams.load(row, stream * size + column) : 0;
        }
        float result = branch.data ? branch.load(row, column) : 0;
        for (int output = 0; output < outputs; output++) {
            float sum = branch.data ? gains.load(row, output) * result : 0;
            UNROLLED
            for (int stream = 0; stream < MAX_STREAMS; stream++) {
                bool is_weighed = weights.data && stream < count;
                sum = fmaf(is_weighed ? weights.load(row, stream * outputs + output) : 1.0F, values[stream],
                           sum);
            }
            out.store(row, output * size + column, sum);
        }
    }
};

void cuda_mix_streams(step *step, activation *out, const stream_mixing *args) {
    int size = args->streams->width / args->count;
    launch(step->gpu, dim3(step_rows(step, out), howmany(size, mix_streams_kernel::THREADS)),
           mix_streams_kernel{view_of({out}), view_of({args->streams}),
                              view_of({args->weights, args->first_weight}),
                              view_of({args->weights, args->first_gain}), view_of({args->branch}),
                              args->count, out->width / size, size});
}

/* A block for each stream of each row. */
struct match_streams_kernel {
    static constexpr int THREADS = 256;
    struct shared {
        reducer<THREADS> across;
    };

    columns_view out;
    columns_view queries;
    columns_view keys;
    int size;

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int first = blockIdx.y * size;
        float sum = 0;
        UNROLLED_BY(4)
        for (int i = threadIdx.x; i < size; i += THREADS) {
            sum = fmaf(queries.load(row, first + i), keys.load(row, first + i), sum);
        }
        sum = shared_memory<shared>().across.sum(sum);
        if (threadIdx.x == 0) {
            out.store(row, blockIdx.y, streams_signed_root(sum, size));
        }
    }
};

void cuda_match_streams(step *step, activation *out, const stream_matching *args) {
    launch(step->gpu, dim3(step_rows(step, out), out->width),
           match_streams_kernel{view_of({out}), view_of({args->queries}), view_of({args->keys}),
                                args->queries->width / out->width});
}
