#include "kernels/cuda/tiled_gemm_kernel.cuh"

/* A block for each entry of each tile. */
struct reorder_kernel {
    static constexpr int THREADS = 256;

    tiled_gemm gemm;
    uint16_t *copy;

    DEVICE_FUNCTION void run() const {
        row_tile tile = tile_of_block(gemm);
        if ((int)blockIdx.y >= tile.count) {
            return;
        }
        int place = tile.first + blockIdx.y;
        int entry = gemm.matrices ? gemm.grouping.entries[place] : place;
        const int32_t *columns = gemm.matrices ? gemm.matrices[tile.matrix].columns : gemm.matrix.columns;
        const uint16_t *from = gemm.in + (size_t)(entry / gemm.entries_per_input) * gemm.in_stride;
        for (int i = threadIdx.x; i < gemm.matrix.inputs; i += THREADS) {
            copy[(size_t)entry * gemm.in_stride + i] = from[columns ? columns[i] : i];
        }
    }
};

static int most_tiles(const tiled_gemm *gemm) {
    return tiles_at_most(gemm->rows, gemm->tile_rows, gemm->matrix_count);
}

void tiled_gemm_reorder_inputs(gpu *gpu, tiled_gemm *gemm, uint16_t *copy) {
    launch(gpu, dim3(most_tiles(gemm), MIN(gemm->rows, gemm->tile_rows)), reorder_kernel{*gemm, copy});
    gemm->in = copy;
    gemm->entries_per_input = 1;
}

tile_rows tiled_gemm_suited_rows(int rows, int matrix_count) {
    int rows_each = howmany(rows, matrix_count);
    if (rows_each > 3 * SOME_TILE_ROWS) {
        return MANY_TILE_ROWS;
    }
    return rows_each > FEW_TILE_ROWS ? SOME_TILE_ROWS : FEW_TILE_ROWS;
}

/* Blocks that run together have the same weights, which are then read from memory once. */
template <dtype OPERAND, dtype TYPE, int ROWS> static void launch_tiles(gpu *gpu, const tiled_gemm *gemm) {
    int runs = howmany(gemm->matrix.rows, tiling<ROWS>::OUTPUTS);
    launch(gpu, dim3(most_tiles(gemm), runs * gemm->matrix.heads),
           tiled_gemm_kernel<OPERAND, TYPE, ROWS>{*gemm});
}

void tiled_gemm_launch(gpu *gpu, const tiled_gemm *gemm) {
    with_types(gpu, gemm->matrix.type, [&]<dtype OPERAND, dtype TYPE>() {
        switch (gemm->tile_rows) {
        case FEW_TILE_ROWS:
            return launch_tiles<OPERAND, TYPE, FEW_TILE_ROWS>(gpu, gemm);
        case SOME_TILE_ROWS:
            return launch_tiles<OPERAND, TYPE, SOME_TILE_ROWS>(gpu, gemm);
        case MANY_TILE_ROWS:
            return launch_tiles<OPERAND, TYPE, MANY_TILE_ROWS>(gpu, gemm);
        }
    });
}
