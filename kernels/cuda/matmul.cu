#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/products.cuh"

/* A thread for each four outputs. */
struct gate_kernel {
    static constexpr int THREADS = 128;

    uint2 *out;
    const float4 *sums;
    dtype operand;
    int quads; /* in a row of `out` */

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int quad = blockIdx.y * THREADS + threadIdx.x;
        if (quad < quads) {
            float4 gate = sums[2 * row * quads + quad];
            float4 up = sums[(2 * row + 1) * quads + quad];
            out[row * quads + quad] = {round_pair(operand, silu_gate(gate.x, up.x), silu_gate(gate.y, up.y)),
                                       round_pair(operand, silu_gate(gate.z, up.z), silu_gate(gate.w, up.w))};
        }
    }
};

struct bias_kernel {
    static constexpr int THREADS = 128;

    float *out;
    const float *bias;
    int stride;

    DEVICE_FUNCTION void run() const {
        int column = blockIdx.y * THREADS + threadIdx.x;
        if (column < stride) {
            out[(size_t)blockIdx.x * stride + column] += bias[column];
        }
    }
};

void cuda_matmul(step *step, activation *out, const activation *in, const weight *matrix, const weight *bias,
                 epilogue epilogue) {
    bucket bucket = step->buckets[in->extent];
    if (bucket.rows == 0) {
        return;
    }
    assert(bucket.rows <= matrix->product->planned.rows && out->width == matrix->outputs);
    const method *method = &matrix->product->methods[bucket.index];
    const float *biases = bias ? (const float *)bias->data : NULL;
    if (!method->problem) {
        multiply_few_rows(step->gpu, out->data, in->data, matrix, biases, epilogue, bucket.rows);
        return;
    }
    float *sums = epilogue == EPILOGUE_SILU_GATE ? step->products->gated_sums : (float *)out->data;
    bool add = epilogue == EPILOGUE_ADD;
    if (!multiply_by_library(step->products, sums, in->data, matrix, add, method, bucket.rows)) {
        gpu_check(step->gpu, cudaErrorNotSupported, "multiplying");
    }
    if (epilogue == EPILOGUE_SILU_GATE) {
        int quads = out->stride / 4;
        launch(step->gpu, dim3(bucket.rows, howmany(quads, gate_kernel::THREADS)),
               gate_kernel{(uint2 *)out->data, (const float4 *)sums, out->type, quads});
    } else if (biases) {
        launch(step->gpu, dim3(bucket.rows, howmany(out->stride, bias_kernel::THREADS)),
               bias_kernel{sums, biases, out->stride});
    }
}
