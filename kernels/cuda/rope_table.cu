/* RoPE's cosines and sines, for each row's position. */
#include "kernels/cuda/operations.cuh"

/* A block for each row. */
struct rope_table_kernel {
    static constexpr int THREADS = 64;

    float *out;
    const float *frequencies;
    const device_batch *batch;
    int count;
    int stride;
    float magnitude;

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        if (row >= batch->row_count) {
            return;
        }
        float position = (float)batch->rows[row].position;
        float *cosines = out + (size_t)row * stride;
        for (int i = threadIdx.x; i < count; i += THREADS) {
            float sine;
            float cosine;
            math_sincos(&sine, &cosine, position * frequencies[i]);
            cosines[i] = cosine * magnitude;
            cosines[count + i] = sine * magnitude;
        }
    }
};

void cuda_rope_table(step *step, activation *out, const weight *frequencies, float magnitude) {
    launch(step->gpu, step_rows(step, out),
           rope_table_kernel{(float *)out->data, (const float *)frequencies->data, step->batch,
                             frequencies->outputs, out->stride, magnitude});
}
