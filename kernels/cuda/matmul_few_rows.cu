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

    void *out;
    const uint16_t *in;
    const uint16_t *weights;
    const float *bias;
    enum epilogue epilogue;
    int rows;
    int inputs;
    int in_stride;
    int out_stride;

    /* A gated block has 8 rows of the gate and the same 8 of the other half, so one thread gets both sums. */
    DEVICE_FUNCTION int matrix_row(int row) const {
        return epilogue == EPILOGUE_SILU_GATE ? row / 8 * out_stride + blockIdx.x * 8 + row % 8
                                              : blockIdx.x * BLOCK_OUTPUTS + row;
    }

    DEVICE_FUNCTION void fetch(int index) const {
        if (threadIdx.x >= WARP && index * STAGE_INPUTS < inputs) {
            stage &to = shared_memory<shared>().stages[index % STAGES];
            int chunk = threadIdx.x % WARP;
            int column = index * STAGE_INPUTS + chunk * CHUNK;
            bool present = column < inputs;
            column = present ? column : 0;
            for (int row = threadIdx.x / WARP - 1; row < BLOCK_OUTPUTS; row += COPIERS / WARP) {
                copy_start(to.weights.at(row, chunk), weights + (size_t)matrix_row(row) * inputs + column,
                           present);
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

    DEVICE_FUNCTION void store(int row, int column, float sum) const {
        float *place = (float *)out + row * out_stride + column;
        float total = epilogue == EPILOGUE_ADD ? sum + *place : sum;
        *place = bias ? total + bias[column] : total;
    }

    DEVICE_FUNCTION void finish(int row, float upper_sum, float lower_sum) const {
        int column = matrix_row(threadIdx.x / 4);
        if (row >= rows) {
            return;
        }
        if (epilogue == EPILOGUE_SILU_GATE) {
            ((uint16_t *)out)[row * out_stride + column] =
                (uint16_t)round_pair(OPERAND, silu_gate(upper_sum, lower_sum), 0);
        } else {
            store(row, column, upper_sum);
            store(row, column + 8, lower_sum);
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
static void launch_few_rows(gpu *gpu, void *out, const void *in, const weight *matrix, const float *bias,
                            epilogue epilogue, int rows) {
    static_assert(STAGE_INPUTS == WARP * CHUNK, "a warp copies one row of a stage");
    launch(gpu, matrix->product->columns / BLOCK_OUTPUTS,
           few_rows_kernel<OPERAND>{out, (const uint16_t *)in, (const uint16_t *)matrix->data, bias, epilogue,
                                    rows, matrix->inputs, padded_width(matrix->inputs),
                                    padded_width(matrix->outputs)});
}

void multiply_few_rows(gpu *gpu, void *out, const void *in, const weight *matrix, const float *bias,
                       epilogue epilogue, int rows) {
    auto launcher = gpu->operand == DTYPE_BF16 ? launch_few_rows<DTYPE_BF16> : launch_few_rows<DTYPE_F16>;
    launcher(gpu, out, in, matrix, bias, epilogue, rows);
}
