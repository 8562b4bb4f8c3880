#include "kernels/cuda/block.cuh"
#include "kernels/cuda/operations.cuh"

/* A block for each row. The residual has been added by the product before it. */
struct norm_kernel {
    static constexpr int THREADS = 256;
    using shared = reducer<THREADS>;

    uint16_t *out;
    const float *in;
    const float4 *scale;
    dtype operand;
    int width;
    int stride;
    float epsilon;

    DEVICE_FUNCTION void run() const {
        const float4 *from = (const float4 *)(in + (size_t)blockIdx.x * stride);
        float squares = 0;
        for (int i = threadIdx.x; i < width / 4; i += THREADS) {
            float4 value = from[i];
            squares += (value.x * value.x + value.y * value.y) + (value.z * value.z + value.w * value.w);
        }
        float inverse = 1 / sqrtf(shared_memory<shared>().sum(squares) / (float)width + epsilon);
        uint2 *to = (uint2 *)(out + (size_t)blockIdx.x * stride);
        for (int i = threadIdx.x; i < width / 4; i += THREADS) {
            float4 value = from[i];
            float4 factor = scale[i];
            to[i] = {round_pair(operand, value.x * inverse * factor.x, value.y * inverse * factor.y),
                     round_pair(operand, value.z * inverse * factor.z, value.w * inverse * factor.w)};
        }
    }
};

void cuda_norm(step *step, activation *out, const activation *in, const struct norm *norm) {
    assert(in->width % 4 == 0);
    launch(step->gpu, step_rows(step, in),
           norm_kernel{(uint16_t *)out->data, (const float *)in->data, (const float4 *)norm->scale->data,
                       out->type, in->width, in->stride, norm->epsilon});
}
