#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/operations.cuh"

/* A thread takes a few columns, THREADS apart, and has all their loads on the way before it stores. */
struct elementwise_kernel {
    static constexpr int THREADS = 256;
    static constexpr int TURNS = 4;

    columns_view out;
    columns_view a;
    columns_view b;
    const float *scale; /* or NULL */
    int scale_step;     /* 0 if it has one value */
    enum function function;
    float inner;
    float factor;
    float limit;
    int width;
    bool adds;

    DEVICE_FUNCTION float value_at(size_t row, int index) const {
        float argument = math_clamp((a.data ? a.load(row, index) : 0.0F) * inner, -INFINITY, limit);
        float value = function_apply(function, argument) * factor;
        value *= b.data ? math_clamp(b.load(row, index), -limit, limit) : 1.0F;
        value *= scale ? scale[index * scale_step] : 1.0F;
        return adds ? out.load(row, index) + value : value;
    }

    DEVICE_FUNCTION void run() const {
        int first = blockIdx.y * TURNS * THREADS + threadIdx.x;
        float values[TURNS];
        UNROLLED
        for (int turn = 0; turn < TURNS; turn++) {
            int index = first + turn * THREADS;
            values[turn] = index < width ? value_at(blockIdx.x, index) : 0;
        }
        UNROLLED
        for (int turn = 0; turn < TURNS; turn++) {
            if (first + turn * THREADS < width) {
                out.store(blockIdx.x, first + turn * THREADS, values[turn]);
            }
        }
    }
};

void cuda_elementwise(step *step, activation *out, const struct elementwise *args) {
    using kernel = elementwise_kernel;
    const weight *scale = args->scale;
    int width = args->width > 0 ? args->width : out->width;
    launch(step->gpu, dim3(step_rows(step, out), howmany(width, kernel::TURNS * kernel::THREADS)),
           kernel{view_of({out, args->first_output}), view_of(args->a), view_of(args->b),
                  scale ? (const float *)scale->data : NULL, scale && scale->outputs > 1, args->function,
                  elementwise_factor(args->inner), elementwise_factor(args->factor),
                  args->limit > 0 ? args->limit : INFINITY, width, args->adds});
}
