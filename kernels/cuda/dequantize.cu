#include "kernels/cuda/dequantize.cuh"

#include "kernels/cuda/thread_block.cuh"

/* A block has 16 rows, which are packed together, and a warp has two of them. A thread writes 16 bytes at a
 * time. */
template <dtype OPERAND, dtype TYPE> struct dequantize_kernel {
    static constexpr int THREADS = MMA_OUTPUTS / 2 * WARP;
    static constexpr int COLUMNS = WARP * CHUNK;

    uint4 *out;
    matrix_view matrix;

    DEVICE_FUNCTION uint4 chunk_at(int row, int column) const {
        size_t group = matrix_group_place(matrix, row, column);
        uint32_t zero = TYPE == DTYPE_U4 ? matrix.zeros[group] : 0;
        uint32_t pairs[4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            packed_place place = matrix_pair_place(matrix, TYPE, row, column + 2 * i);
            pairs[i] = dequantize_pair<OPERAND, TYPE>(*place.word >> place.shift, zero, matrix.scales[group]);
        }
        return {pairs[0], pairs[1], pairs[2], pairs[3]};
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x * MMA_OUTPUTS + threadIdx.x / WARP * 2;
        int chunk = blockIdx.y * WARP + threadIdx.x % WARP;
        int chunks = matrix.inputs / CHUNK;
        if (chunk < chunks) {
            uint4 first = chunk_at(row, chunk * CHUNK);
            uint4 second = chunk_at(row + 1, chunk * CHUNK);
            out[row * chunks + chunk] = first;
            out[(row + 1) * chunks + chunk] = second;
        }
    }
};

void dequantize_matrix(gpu *gpu, void *out, const matrix_view *matrix) {
    with_types(gpu, matrix->type, [&]<dtype OPERAND, dtype TYPE>() {
        if constexpr (TYPE != OPERAND) {
            using kernel = dequantize_kernel<OPERAND, TYPE>;
            launch(gpu, dim3(matrix->rows / MMA_OUTPUTS, howmany(matrix->inputs, kernel::COLUMNS)),
                   kernel{(uint4 *)out, *matrix});
        }
    });
}
