/* The norms that no other kernel takes over: of groups of columns, of part of a row, or without a scale. */

#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/thread_block.cuh"

/* A block for each group of each row. */
template <int THREADS_> struct group_norm_kernel {
    static constexpr int THREADS = THREADS_;
    struct shared {
        reducer<THREADS> across;
    };

    columns_view out;
    columns_view in;
    const float *scale; /* or NULL */
    int scale_stride;   /* from one group to the next */
    int group;
    float epsilon;
    bool adds;

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        int first = blockIdx.y * group;
        float squares = 0;
        UNROLLED_BY(4)
        for (int i = threadIdx.x; i < group; i += THREADS) {
            float value = in.load(row, first + i);
            squares += value * value;
        }
        float inverse = 1 / sqrtf(shared_memory<shared>().across.sum(squares) / (float)group + epsilon);
        for (int i = threadIdx.x; i < group; i += THREADS) {
            float value = in.load(row, first + i) * inverse;
            value *= scale ? scale[blockIdx.y * scale_stride + i] : 1.0F;
            out.store(row, first + i, adds ? out.load(row, first + i) + value : value);
        }
    }
};

template <int THREADS>
static void launch_groups(step *step, activation *out, const activation *in, const struct norm *norm,
                          int width, int group) {
    const weight *scale = norm->scale;
    launch(step->gpu, dim3(step_rows(step, out), width / group),
           group_norm_kernel<THREADS>{view_of({out, norm->first_output}), view_of({in, norm->first_input}),
                                      scale ? (const float *)scale->data : NULL,
                                      scale && scale->outputs > group ? group : 0, group, norm->epsilon,
                                      out->type == DTYPE_F32 && !norm->stores});
}

void group_norm_launch(step *step, activation *out, const activation *in, const struct norm *norm) {
    constexpr int LARGEST_SHORT_GROUP = 512;
    int width = norm->width > 0 ? norm->width : out->width;
    int group = norm->group > 0 ? norm->group : width;
    assert(!norm->bias && width % group == 0);
    if (group <= LARGEST_SHORT_GROUP) {
        launch_groups<2 * WARP>(step, out, in, norm, width, group);
    } else {
        launch_groups<8 * WARP>(step, out, in, norm, width, group);
    }
}
