#include "kernels/cuda/operations.cuh"

/* A block for each row. */
struct angles_kernel {
    static constexpr int THREADS = 64;

    float *out;
    const float *frequencies;
    const device_batch *batch;
    int count;
    int stride;

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        if (row >= batch->row_count) {
            return;
        }
        float position = (float)batch->rows[row].position;
        float *cosines = out + (size_t)row * stride;
        for (int i = threadIdx.x; i < count; i += THREADS) {
            math_sincos(&cosines[count + i], &cosines[i], position * frequencies[i]);
        }
    }
};

void cuda_angles(step *step, activation *out, const weight *frequencies, float) {
    launch(step->gpu, step_rows(step, out),
           angles_kernel{(float *)out->data, (const float *)frequencies->data, step->batch,
                         frequencies->outputs, out->stride});
}
