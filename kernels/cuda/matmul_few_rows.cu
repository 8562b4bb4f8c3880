/* A product whose time is all in reading the weights. A block has only 16 rows of the matrix, so that even a
 * narrow one fills the GPU, and keeps 40 KB of them on the way. One warp sums the inputs in order, as the
 * library's tensor-core kernels do when they do not split the sum; the other four only copy. */
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/products.cuh"

constexpr int BLOCK_OUTPUTS = 16;
constexpr int STAGE_INPUTS = 256;
constexpr int STAGES = 6;
constexpr int COPIERS = 4 * WARP;

template <dtype OPERAND> struct few_rows_kernel {
    static constexpr int THREADS = WARP + COPIERS;

    struct stage {
        tile<BLOCK_OUTPUTS, STAGE_INPUTS> weights;
        tile<FEW_ROWS, STAGE_INPUTS> in; /* past `rows` it holds anything, and those sums are dropped */
    };
    struct shared {
        stage stages[STAGES];
    };

    destination out;
    const uint16_t *in;
    const uint16_t *weights;
    int rows;
    int inputs;
    int in_stride;

    DEVICE_FUNCTION void fetch(int index) const {
        if (threadIdx.x >= WARP && index * STAGE_INPUTS < inputs) {
            stage &to = shared_memory<shared>().stages[index % STAGES];
            int chunk = threadIdx.x % WARP;
            int column = index * STAGE_INPUTS + chunk * CHUNK;
            bool present = column < inputs;
            column = present ? column : 0;
            for (int row = threadIdx.x / WARP - 1; row < BLOCK_OUTPUTS; row += COPIERS / WARP) {
                copy_start(to.weights.at(row, chunk),
                           weights + ((size_t)blockIdx.x * BLOCK_OUTPUTS + row) * inputs + column, present);
                if (row < rows) {
                    copy_start(to.in.at(row, chunk), in + row * in_stride + column, present);
                }
            }
        }
        copy_commit();
    }

    DEVICE_FUNCTION void accumulate(float (&sums)[4], stage &from) const {
        int lane = threadIdx.x;
        UNROLLED
        for (int chunk = 0; chunk < STAGE_INPUTS / CHUNK; chunk += 4) {
            uint32_t values[4];
            load_matrices(values, from.in.at(lane % 8, chunk + lane / 8));
            UNROLLED
            for (int half = 0; half < 4; half += 2) {
                uint32_t factors[4];
                load_matrices(factors, from.weights.at(lane % 16, chunk + half + lane / 16));
                multiply_add<OPERAND>(sums, factors, values[half], values[half + 1]);
            }
        }
    }

    /* A thread has the sums of two rows of the matrix, 8 apart: in a gated one, an output's gate and up. */
    DEVICE_FUNCTION void finish(int row, float upper_sum, float lower_sum) const {
        int output = threadIdx.x / 4;
        if (row >= rows) {
            return;
        }
        if (epilogue_is_gated(out.epilogue)) {
            destination_put<1>(out, row, blockIdx.x * GATED_RUN + output, {upper_sum}, {lower_sum});
        } else {
            destination_put<1>(out, row, blockIdx.x * BLOCK_OUTPUTS + output, {upper_sum}, {});
            destination_put<1>(out, row, blockIdx.x * BLOCK_OUTPUTS + output + 8, {lower_sum}, {});
        }
    }

    DEVICE_FUNCTION void run() const {
        for (int index = 0; index < STAGES - 1; index++) {
            fetch(index);
        }
        float sums[4] = {};
        for (int index = 0; index * STAGE_INPUTS < inputs; index++) {
            copy_wait<STAGES - 2>();
            __syncthreads();
            fetch(index + STAGES - 1);
            if (threadIdx.x < WARP) {
                accumulate(sums, shared_memory<shared>().stages[index % STAGES]);
            }
        }
        if (threadIdx.x < WARP) {
            finish(threadIdx.x % 4 * 2, sums[0], sums[2]);
            finish(threadIdx.x % 4 * 2 + 1, sums[1], sums[3]);
        }
    }
};

template <dtype OPERAND>
static void launch_few_rows(gpu *gpu, const destination &out, const void *in, const matrix_view *matrix,
                            int rows) {
    static_assert(STAGE_INPUTS == WARP * CHUNK, "a warp copies one row of a stage");
    launch(gpu, matrix->rows / BLOCK_OUTPUTS,
           few_rows_kernel<OPERAND>{out, (const uint16_t *)in, (const uint16_t *)matrix->data, rows,
                                    matrix->inputs, padded_width(matrix->inputs)});
}

void multiply_few_rows(gpu *gpu, const destination &out, const void *in, const matrix_view *matrix,
                       int rows) {
    auto launcher = gpu->operand == DTYPE_BF16 ? launch_few_rows<DTYPE_BF16> : launch_few_rows<DTYPE_F16>;
    launcher(gpu, out, in, matrix, rows);
}
