/* The kernel of tiled_gemm.cuh. A block has one tile of rows and one run of outputs. */
#include "kernels/cuda/tiled_gemm.cuh"

#include "kernels/cuda/weight_tile.cuh"

constexpr int FEWEST_STAGES = 3;
constexpr int MOST_STAGES = 6;
constexpr int STAGE_ROOM = 73 << 10; /* three blocks of the smaller tiles share an SM of an H100 */

/* How a block's warps share its work. */
template <int TILE_ROWS> struct tiling {
    static constexpr bool MANY = TILE_ROWS == MANY_TILE_ROWS;
    static constexpr int OUTPUT_WARPS = 4;
    static constexpr int ROW_WARPS = MANY ? 2 : 1;
    static constexpr int WARP_OUTPUTS = MANY ? 32 : 16;
    static constexpr int WARP_ROWS = TILE_ROWS / ROW_WARPS;
    static constexpr int SEGMENTS = MANY ? 1 : 2; /* in a stage */

    static constexpr int THREADS = WARP * OUTPUT_WARPS * ROW_WARPS;
    static constexpr int OUTPUTS = OUTPUT_WARPS * WARP_OUTPUTS;
};

DEVICE_FUNCTION row_tile tile_of_block(const tiled_gemm &gemm) {
    int index = blockIdx.x;
    if (!gemm.matrices) {
        int first = index * gemm.tile_rows;
        return {0, first, MIN((int)gemm.tile_rows, gemm.rows - first)};
    }
    return index < *gemm.grouping.tile_count ? gemm.grouping.tiles[index] : row_tile{};
}

template <dtype OPERAND, dtype TYPE, int ROWS> struct tiled_gemm_kernel {
    using shape = tiling<ROWS>;
    static constexpr int THREADS = shape::THREADS;
    static constexpr int OUTPUTS = shape::OUTPUTS;
    static constexpr int COLUMNS = shape::SEGMENTS * SEGMENT;
    static constexpr int RUNS = shape::WARP_OUTPUTS / MMA_OUTPUTS;

    /* Past the tile's rows and outputs it holds anything, and those sums are dropped. */
    struct stage {
        weight_tile<OPERAND, TYPE, OUTPUTS, shape::SEGMENTS> weights;
        tile<ROWS, COLUMNS> in;
    };
    static constexpr int STAGES = MAX(FEWEST_STAGES, MIN(MOST_STAGES, STAGE_ROOM / (int)sizeof(stage)));

    struct shared {
        union {
            stage stages[STAGES];
            quad sums[ROWS][OUTPUTS / 4 + 1]; /* the spare one parts the rows' banks */
        };
        int32_t entries[ROWS];
        int32_t in_rows[ROWS];
    };

    using warp_sums = float[RUNS][shape::WARP_ROWS / 8][4];

    struct work {
        matrix_view matrix;
        const uint16_t *in;
        int rows;
        int first_output; /* among all the heads' */
        int outputs;

        int warp_output;
        int warp_row;
    };

    tiled_gemm gemm;

    DEVICE_FUNCTION work find_work(row_tile tile) const {
        work work = {gemm.matrices ? gemm.matrices[tile.matrix] : gemm.matrix};
        int runs = gridDim.y / gemm.matrix.heads;
        int head = blockIdx.y / runs;
        int first = blockIdx.y % runs * OUTPUTS;
        work.in = gemm.in + head * work.matrix.inputs;
        work.rows = tile.count;
        work.first_output = head * work.matrix.rows + first;
        work.outputs = MIN(OUTPUTS, work.matrix.rows - first);
        int warp = threadIdx.x / WARP;
        work.warp_output = warp % shape::OUTPUT_WARPS * shape::WARP_OUTPUTS;
        work.warp_row = warp / shape::OUTPUT_WARPS * shape::WARP_ROWS;
        return work;
    }

    /* A thread keeps to one chunk of the rows. */
    DEVICE_FUNCTION void fetch_inputs(tile<ROWS, COLUMNS> &to, const work &work, int first_column) const {
        constexpr int CHUNKS = COLUMNS / CHUNK;
        int chunk = threadIdx.x % CHUNKS;
        int column = first_column + chunk * CHUNK;
        bool present = column < work.matrix.inputs;
        UNROLLED
        for (int first = 0; first < ROWS; first += THREADS / CHUNKS) {
            int row = first + threadIdx.x / CHUNKS;
            if (row < work.rows) {
                size_t in_row = shared_memory<shared>().in_rows[row];
                cp_async(to.at(row, chunk), work.in + in_row * gemm.in_stride + (present ? column : 0),
                         present);
            }
        }
    }

    DEVICE_FUNCTION void fetch(const work &work, int index) const {
        if (index * COLUMNS < work.matrix.inputs) {
            stage &to = shared_memory<shared>().stages[index % STAGES];
            to.weights.template fetch<THREADS>(work.matrix, work.first_output, work.outputs, index * COLUMNS);
            fetch_inputs(to.in, work, index * COLUMNS);
        }
        cp_async_commit();
    }

    static DEVICE_FUNCTION void add_segment(warp_sums &sums, const work &work, stage &from, int segment) {
        weight_fragments weights[RUNS];
        UNROLLED
        for (int run = 0; run < RUNS; run++) {
            weights[run] = from.weights.load(work.warp_output + MMA_OUTPUTS * run, segment);
        }
        UNROLLED
        for (int eight = 0; eight < shape::WARP_ROWS / 8; eight++) {
            int row = work.warp_row + 8 * eight + threadIdx.x % 8;
            input_fragments in([&](int chunk) { return from.in.at(row, chunk, segment * SEGMENT_CHUNKS); });
            UNROLLED
            for (int run = 0; run < RUNS; run++) {
                multiply_segment<OPERAND>(sums[run][eight], weights[run], in);
            }
        }
    }

    DEVICE_FUNCTION void accumulate(warp_sums &sums, const work &work) const {
        UNROLLED_BY(1)
        for (int index = 0; index < STAGES - 1; index++) {
            fetch(work, index);
        }
        bool is_needed = work.warp_output < work.outputs && work.warp_row < work.rows;
        UNROLLED_BY(1)
        for (int index = 0; index * COLUMNS < work.matrix.inputs; index++) {
            cp_async_wait<STAGES - 2>();
            __syncthreads();
            fetch(work, index + STAGES - 1);
            if (is_needed) {
                UNROLLED
                for (int segment = 0; segment < shape::SEGMENTS; segment++) {
                    add_segment(sums, work, shared_memory<shared>().stages[index % STAGES], segment);
                }
            }
        }
    }

    /* What only experts have. Their widths are multiples of 8, so a quad is all outputs or all padding. */
    DEVICE_FUNCTION void bias_and_clamp(quad &sums, quad &ups, const float *bias, int column,
                                        bool gated) const {
        if (bias && column < gemm.bias_width) {
            quad first = load_floats<4>(bias, DTYPE_F32, column);
            quad second = load_floats<4>(bias, DTYPE_F32, gated ? gemm.bias_width + column : column);
            UNROLLED
            for (int i = 0; i < 4; i++) {
                sums.items[i] += first.items[i];
                ups.items[i] += second.items[i];
            }
        }
        const gate_clamp &clamp = gemm.clamp;
        if (clamp.limit > 0) {
            UNROLLED
            for (int i = 0; i < 4; i++) {
                sums.items[i] = math_clamp(sums.items[i], -INFINITY, clamp.limit) * clamp.alpha;
                ups.items[i] =
                    (math_clamp(ups.items[i], -clamp.limit, clamp.limit) + clamp.up_offset) / clamp.alpha;
            }
        }
    }

    /* The sums pass through shared memory, so that neighbouring threads store neighbouring outputs. */
    DEVICE_FUNCTION void finish(const warp_sums &sums, const work &work) const {
        constexpr int EIGHTS = shape::WARP_ROWS / 8;
        shared &block = shared_memory<shared>();
        int lane = threadIdx.x % WARP;
        __syncthreads();
        UNROLLED
        for (int i = 0; i < RUNS * EIGHTS * 4; i++) {
            int run = i / 4 / EIGHTS;
            int eight = i / 4 % EIGHTS;
            float *row = (float *)block.sums[work.warp_row + 8 * eight + lane % 4 * 2 + i % 2];
            row[work.warp_output + MMA_OUTPUTS * run + i / 2 % 2 * 8 + lane / 4] = sums[run][eight][i % 4];
        }
        __syncthreads();
        bool gated = epilogue_is_gated(gemm.out.epilogue);
        int halves = gated ? 2 : 1;
        int quads = work.outputs / halves / 4;
        const float *bias = gemm.biases ? gemm.biases[tile_of_block(gemm).matrix] : NULL;
        UNROLLED_BY(1)
        for (int i = threadIdx.x; i < work.rows * quads; i += THREADS) {
            int row = i / quads;
            int column = i % quads * 4;
            const quad *first = &block.sums[row][(gated ? matrix_gate_row(column) : column) / 4];
            quad values = *first;
            quad ups = first[gated ? GATED_RUN / 4 : 0];
            column += work.first_output / halves;
            bias_and_clamp(values, ups, bias, column, gated);
            destination_put(gemm.out, block.entries[row], column, values, ups);
        }
    }

    DEVICE_FUNCTION void run() const {
        row_tile tile = tile_of_block(gemm);
        if (tile.count == 0) {
            return;
        }
        const work work = find_work(tile);
        if (work.outputs <= 0) {
            return;
        }
        shared &block = shared_memory<shared>();
        int row = threadIdx.x;
        if (row < tile.count) {
            int entry = gemm.matrices ? gemm.grouping.entries[tile.first + row] : tile.first + row;
            block.entries[row] = entry;
            block.in_rows[row] = entry / gemm.entries_per_input;
        }
        __syncthreads();
        warp_sums sums = {};
        accumulate(sums, work);
        finish(sums, work);
    }
};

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
