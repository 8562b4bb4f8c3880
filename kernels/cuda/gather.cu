#include "kernels/cuda/operations.cuh"

/* A thread for each 16 bytes. */
struct gather_kernel {
    static constexpr int THREADS = 128;

    uint4 *out;
    const uint4 *in;
    const device_batch *batch;
    int chunks; /* in a row */
    bool scatters;

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        int chunk = blockIdx.y * THREADS + threadIdx.x;
        if (row < batch->output_count && chunk < chunks) {
            size_t among_outputs = (size_t)row * chunks + chunk;
            size_t among_all = (size_t)batch->output_rows[row] * chunks + chunk;
            out[scatters ? among_all : among_outputs] = in[scatters ? among_outputs : among_all];
        }
    }
};

void cuda_gather(step *step, activation *out, const activation *in) {
    int chunks = dtype_bytes(in->type, in->stride) / sizeof(uint4);
    bool scatters = out->extent == EXTENT_ROWS;
    launch(step->gpu, dim3(step_rows(step, scatters ? in : out), howmany(chunks, gather_kernel::THREADS)),
           gather_kernel{(uint4 *)out->data, (const uint4 *)in->data, step->batch, chunks, scatters});
}
