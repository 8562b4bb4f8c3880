#include "kernels/cuda/block.cuh"
#include "kernels/cuda/operations.cuh"

/* A block for each row. The residual has been added by the product before it. */
struct norm_kernel {
    static constexpr int THREADS = 256;
    using shared = reducer<THREADS>;

    void *out;
    const float *in;
    const float4 *scale;
    const float4 *bias; /* or NULL */
    dtype type;
    int width;
    int stride;
    float epsilon;

    static DEVICE_FUNCTION float4 plus(float4 left, float4 right) {
        return {left.x + right.x, left.y + right.y, left.z + right.z, left.w + right.w};
    }

    static DEVICE_FUNCTION float4 centred(float4 value, float mean) {
        return {value.x - mean, value.y - mean, value.z - mean, value.w - mean};
    }

    DEVICE_FUNCTION float mean_of(const float4 *from) const {
        float sum = 0;
        for (int i = threadIdx.x; i < width / 4; i += THREADS) {
            float4 value = from[i];
            sum += (value.x + value.y) + (value.z + value.w);
        }
        return shared_memory<shared>().sum(sum) / (float)width;
    }

    DEVICE_FUNCTION void store(int index, float4 value) const {
        size_t place = (size_t)blockIdx.x * (stride / 4) + index;
        if (type == DTYPE_F32) {
            ((float4 *)out)[place] = plus(((float4 *)out)[place], value);
        } else {
            ((uint2 *)out)[place] = {round_pair(type, value.x, value.y), round_pair(type, value.z, value.w)};
        }
    }

    DEVICE_FUNCTION void run() const {
        const float4 *from = (const float4 *)(in + (size_t)blockIdx.x * stride);
        float mean = bias ? mean_of(from) : 0;
        float squares = 0;
        for (int i = threadIdx.x; i < width / 4; i += THREADS) {
            float4 value = centred(from[i], mean);
            squares += (value.x * value.x + value.y * value.y) + (value.z * value.z + value.w * value.w);
        }
        float inverse = 1 / sqrtf(shared_memory<shared>().sum(squares) / (float)width + epsilon);
        for (int i = threadIdx.x; i < width / 4; i += THREADS) {
            float4 value = centred(from[i], mean);
            float4 factor = scale[i];
            value = {value.x * inverse * factor.x, value.y * inverse * factor.y, value.z * inverse * factor.z,
                     value.w * inverse * factor.w};
            store(i, bias ? plus(value, bias[i]) : value);
        }
    }
};

void cuda_norm(step *step, activation *out, const activation *in, const struct norm *norm) {
    assert(in->width % 4 == 0);
    const float4 *bias = norm->bias ? (const float4 *)norm->bias->data : NULL;
    launch(step->gpu, step_rows(step, in),
           norm_kernel{out->data, (const float *)in->data, (const float4 *)norm->scale->data, bias, out->type,
                       in->width, in->stride, norm->epsilon});
}
