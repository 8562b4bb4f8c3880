#include "kernels/cuda/tiled_kernel.cuh"

/* A block for each entry of each tile. */
struct reorder_kernel {
    static constexpr int THREADS = 256;

    tiled_product product;
    uint16_t *copy;

    DEVICE_FUNCTION void run() const {
        row_tile tile = tile_of_block(product);
        if ((int)blockIdx.y >= tile.count) {
            return;
        }
        int place = tile.first + blockIdx.y;
        int entry = product.matrices ? product.grouping.entries[place] : place;
        const int32_t *columns =
            product.matrices ? product.matrices[tile.matrix].columns : product.matrix.columns;
        const uint16_t *from = product.in + (size_t)(entry / product.entries_per_input) * product.in_stride;
        for (int i = threadIdx.x; i < product.matrix.inputs; i += THREADS) {
            copy[(size_t)entry * product.in_stride + i] = from[columns ? columns[i] : i];
        }
    }
};

static int most_tiles(const tiled_product *product) {
    return tiles_at_most(product->rows, product->tile_rows, product->matrix_count);
}

void tiled_reorder_inputs(gpu *gpu, tiled_product *product, uint16_t *copy) {
    launch(gpu, dim3(most_tiles(product), MIN(product->rows, product->tile_rows)),
           reorder_kernel{*product, copy});
    product->in = copy;
    product->entries_per_input = 1;
}

tile_rows tiled_suited_rows(int rows, int matrix_count) {
    int rows_each = howmany(rows, matrix_count);
    if (rows_each > 3 * SOME_TILE_ROWS) {
        return MANY_TILE_ROWS;
    }
    return rows_each > FEW_TILE_ROWS ? SOME_TILE_ROWS : FEW_TILE_ROWS;
}

/* Blocks that run together have the same weights, which are then read from memory once. */
template <dtype OPERAND, dtype TYPE, int ROWS>
static void launch_tiles(gpu *gpu, const tiled_product *product) {
    int runs = howmany(product->matrix.rows, tiling<ROWS>::OUTPUTS);
    launch(gpu, dim3(most_tiles(product), runs * product->matrix.heads),
           tiled_kernel<OPERAND, TYPE, ROWS>{*product});
}

void tiled_multiply(gpu *gpu, const tiled_product *product) {
    with_types(gpu, product->matrix.type, [&]<dtype OPERAND, dtype TYPE>() {
        switch (product->tile_rows) {
        case FEW_TILE_ROWS:
            return launch_tiles<OPERAND, TYPE, FEW_TILE_ROWS>(gpu, product);
        case SOME_TILE_ROWS:
            return launch_tiles<OPERAND, TYPE, SOME_TILE_ROWS>(gpu, product);
        case MANY_TILE_ROWS:
            return launch_tiles<OPERAND, TYPE, MANY_TILE_ROWS>(gpu, product);
        }
    });
}
