#include "kernels/cuda/operations.cuh"

/* A thread for each 16 bytes. */
struct gather_kernel {
    static constexpr int THREADS = 128;

    uint4 *out;
    const uint4 *in;
    const device_batch *batch;
    int chunks; /* in a row */

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        int chunk = blockIdx.y * THREADS + threadIdx.x;
        if (row < batch->output_count && chunk < chunks) {
            out[(size_t)row * chunks + chunk] = in[(size_t)batch->output_rows[row] * chunks + chunk];
        }
    }
};

void cuda_gather(step *step, activation *out, const activation *in) {
    int chunks = dtype_bytes(in->type, in->stride) / sizeof(uint4);
    launch(step->gpu, dim3(step_rows(step, out), howmany(chunks, gather_kernel::THREADS)),
           gather_kernel{(uint4 *)out->data, (const uint4 *)in->data, step->batch, chunks});
}
