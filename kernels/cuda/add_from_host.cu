/* The kernels reach pinned memory themselves, so that only the batch's true rows cross the bus. */
#include <utility>

#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/operations.cuh"

constexpr size_t HEADER_FLOATS = 64; /* the row count, and room to keep what follows aligned */

struct host_call {
    host_call *next;
    const host_calls *calls;
    host_function *function;
    void *context;
    int in_width;
    int score_width;
    int out_width;
};

struct host_buffers {
    int32_t *rows;
    float *in;
    float *scores;
    float *out;
};

/* A thread for each column. */
struct send_kernel {
    static constexpr int THREADS = 256;

    host_buffers host;
    activation in;
    activation scores;
    const device_batch *batch;

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int column = blockIdx.y * THREADS + threadIdx.x;
        int rows = batch_rows(batch, in.extent);
        if (row == 0 && column == 0) {
            *host.rows = rows;
        }
        if ((int)row < rows && column < in.width) {
            host.in[row * in.width + column] = element_at(in.data, in.type, row * in.stride + column);
        }
        if ((int)row < rows && column < scores.width) {
            host.scores[row * scores.width + column] =
                ((const float *)scores.data)[row * scores.stride + column];
        }
    }
};

struct receive_kernel {
    static constexpr int THREADS = 256;

    activation out;
    const float *from;
    const device_batch *batch;

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int column = blockIdx.y * THREADS + threadIdx.x;
        if ((int)row < batch_rows(batch, out.extent) && column < out.width) {
            ((float *)out.data)[row * out.stride + column] += from[row * out.width + column];
        }
    }
};

static host_buffers buffers_of(const host_call *call) {
    size_t rows = call->calls->most_rows;
    float *start = (float *)call->calls->pinned.data;
    float *in = start + HEADER_FLOATS;
    float *scores = in + rows * call->in_width;
    return {(int32_t *)start, in, scores, scores + rows * call->score_width};
}

/* On a thread of CUDA's, which forbids its own calls there. */
static void CUDART_CB run_on_host(void *data) {
    const host_call *call = (const host_call *)data;
    host_buffers host = buffers_of(call);
    if (*host.rows > 0) {
        call->function(call->context, host.out, host.in, host.scores, *host.rows);
    }
}

static host_call *find_call(gpu *gpu, host_calls *calls, host_call wanted) {
    for (host_call *call = calls->calls; call; call = call->next) {
        if (call->function == wanted.function && call->context == wanted.context &&
            call->in_width == wanted.in_width && call->score_width == wanted.score_width &&
            call->out_width == wanted.out_width) {
            return call;
        }
    }
    size_t floats = (size_t)calls->most_rows * (wanted.in_width + wanted.score_width + wanted.out_width);
    scratch_grow(gpu, &calls->pinned, (HEADER_FLOATS + floats) * sizeof(float), MEMORY_PINNED);
    wanted.next = calls->calls;
    calls->calls = (host_call *)memory_copy(&wanted, sizeof wanted);
    return calls->calls;
}

void host_calls_close(host_calls *calls) {
    while (host_call *call = calls->calls) {
        calls->calls = call->next;
        free(call);
    }
}

void cuda_add_from_host(step *step, activation *out, const activation *in, const activation *scores,
                        host_function *function, void *context) {
    gpu *gpu = step->gpu;
    host_calls *calls = &step->gemm_state->host_calls;
    host_call *call =
        find_call(gpu, calls, {NULL, calls, function, context, in->width, scores->width, out->width});
    int rows = step_rows(step, in);
    if (rows == 0 || gpu->dry_run || gpu->failure.code != ERROR_NONE) {
        return;
    }
    host_buffers host = buffers_of(call);
    launch(gpu, dim3(rows, howmany(MAX(in->width, scores->width), send_kernel::THREADS)),
           send_kernel{host, *in, *scores, step->batch});
    gpu_check(gpu, cudaLaunchHostFunc(gpu->stream, run_on_host, call), "calling the host");
    /* Only a kernel can be overlapped. */
    bool dependent_launch = std::exchange(gpu->dependent_launch, false);
    launch(gpu, dim3(rows, howmany(out->width, receive_kernel::THREADS)),
           receive_kernel{*out, host.out, step->batch});
    gpu->dependent_launch = dependent_launch;
}
