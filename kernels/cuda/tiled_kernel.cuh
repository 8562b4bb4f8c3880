/* The kernel of tiled.cuh. A block has one tile of rows and one run of outputs. */
#pragma once

#include "kernels/cuda/slices.cuh"
#include "kernels/cuda/tiled.cuh"

constexpr int PARTS = 4;
constexpr int PART_MULTIPLE = 4 * SLICE;
constexpr int MOST_STAGES = 4;
constexpr int SHARED_BYTES = 99 << 10; /* all that a block may have on some GPUs */
constexpr int STAGE_ROOM = SHARED_BYTES - 2 * MANY_TILE_ROWS * sizeof(int32_t);

/* How a block's warps share its work. With few rows each part of the inputs has a warp, so that even a narrow
 * matrix keeps the GPU busy. With many, a warp sums the parts one after another. */
template <int TILE_ROWS> struct tiling {
    static constexpr bool MANY = TILE_ROWS == MANY_TILE_ROWS;
    static constexpr bool FEW = TILE_ROWS == FEW_TILE_ROWS;
    static constexpr int PART_WARPS = MANY ? 1 : PARTS;
    static constexpr int OUTPUT_WARPS = MANY ? 4 : 1;
    static constexpr int ROW_WARPS = MANY ? 2 : 1;
    static constexpr int WARP_OUTPUTS = FEW ? 16 : 32;
    static constexpr int WARP_ROWS = TILE_ROWS / ROW_WARPS;
    static constexpr int WARP_SLICES = FEW ? 4 : 2; /* in a stage */

    static constexpr int THREADS = WARP * PART_WARPS * OUTPUT_WARPS * ROW_WARPS;
    static constexpr int OUTPUTS = OUTPUT_WARPS * WARP_OUTPUTS;
    static constexpr int SLICES = PART_WARPS * WARP_SLICES;
};

DEVICE_FUNCTION row_tile tile_of_block(const tiled_product &product) {
    int index = blockIdx.x;
    if (!product.matrices) {
        int first = index * product.tile_rows;
        return {0, first, MIN((int)product.tile_rows, product.rows - first)};
    }
    return index < *product.grouping.tile_count ? product.grouping.tiles[index] : row_tile{};
}

template <dtype OPERAND, dtype TYPE, int ROWS> struct tiled_kernel {
    using shape = tiling<ROWS>;
    static constexpr int THREADS = shape::THREADS;
    static constexpr int OUTPUTS = shape::OUTPUTS;
    static constexpr int SLICES = shape::SLICES;
    static constexpr bool QUANTIZED = TYPE != OPERAND;
    static constexpr bool HAS_ZEROS = TYPE == DTYPE_U4;

    /* Past the tile's rows and outputs it holds anything, and those sums are dropped. */
    struct stage {
        slices<TYPE, SLICES, OUTPUTS> weights;
        slices<OPERAND, SLICES, ROWS> in;
        uint4 scales[QUANTIZED ? SLICES : 1][QUANTIZED ? OUTPUTS / 4 : 1];
        uint4 zeros[HAS_ZEROS ? SLICES : 1][HAS_ZEROS ? OUTPUTS / 16 : 1];
    };
    static constexpr int STAGES = MIN(MOST_STAGES, STAGE_ROOM / (int)sizeof(stage));

    struct shared {
        union {
            stage stages[STAGES];
            quad sums[shape::PART_WARPS][ROWS][OUTPUTS / 4 + 1]; /* the spare one parts the rows' banks */
        };
        int32_t entries[ROWS];
        int32_t in_rows[ROWS];
    };

    static_assert(STAGES >= 2 && sizeof(shared) <= SHARED_BYTES);

    using warp_sums = float[shape::WARP_OUTPUTS / 16][shape::WARP_ROWS / 8][4];

    struct work {
        matrix_view matrix;
        const uint16_t *in;
        int rows;
        int first_output; /* among all the heads' */
        int outputs;
        int part_columns;
        int stage_count;

        int warp_part;
        int warp_output;
        int warp_row;
    };

    tiled_product product;

    DEVICE_FUNCTION work find_work(row_tile tile) const {
        work work = {product.matrices ? product.matrices[tile.matrix] : product.matrix};
        int runs = gridDim.y / product.matrix.heads;
        int head = blockIdx.y / runs;
        int first = blockIdx.y % runs * OUTPUTS;
        int inputs = work.matrix.inputs;
        work.in = product.in + head * inputs;
        work.rows = tile.count;
        work.first_output = head * work.matrix.rows + first;
        work.outputs = MIN(OUTPUTS, work.matrix.rows - first);
        work.part_columns = howmany(inputs, PARTS * PART_MULTIPLE) * PART_MULTIPLE;
        int warp_columns = shape::MANY ? inputs : MIN(inputs, work.part_columns);
        work.stage_count = howmany(warp_columns, shape::WARP_SLICES * SLICE);
        int warp = threadIdx.x / WARP;
        work.warp_part = warp % shape::PART_WARPS;
        work.warp_output = warp % shape::OUTPUT_WARPS * shape::WARP_OUTPUTS;
        work.warp_row = warp / (shape::PART_WARPS * shape::OUTPUT_WARPS) * shape::WARP_ROWS;
        return work;
    }

    /* The first column of a slice of stage `index`. */
    static DEVICE_FUNCTION int column_of(const work &work, int index, int slice) {
        return slice / shape::WARP_SLICES * work.part_columns +
               (index * shape::WARP_SLICES + slice % shape::WARP_SLICES) * SLICE;
    }

    /* Copies stage `index` of some rows. A thread keeps to one chunk of one slice. */
    template <dtype ITS_TYPE, int ITS_ROWS, class RowAt>
    static DEVICE_FUNCTION void fetch_rows(slices<ITS_TYPE, SLICES, ITS_ROWS> &to, const work &work,
                                           int index, int rows, RowAt row_at) {
        constexpr int CHUNKS = slices<ITS_TYPE, SLICES, ITS_ROWS>::CHUNKS;
        constexpr int ROWS_AT_ONCE = THREADS / (SLICES * CHUNKS);
        int chunk = threadIdx.x % CHUNKS;
        int slice = threadIdx.x / CHUNKS % SLICES;
        int column = column_of(work, index, slice) + chunk * (SLICE / CHUNKS);
        bool present = column < work.matrix.inputs;
        size_t offset = present ? matrix_bytes(ITS_TYPE, column) : 0;
        UNROLLED
        for (int first = 0; first < ITS_ROWS; first += ROWS_AT_ONCE) {
            int row = first + threadIdx.x / (SLICES * CHUNKS);
            if (row < rows) {
                copy_start(to.at(slice, row, chunk), (const uint8_t *)row_at(row) + offset, present);
            }
        }
    }

    /* Copies the scales or the zeros of stage `index`. */
    template <class Item, int CHUNKS>
    static DEVICE_FUNCTION void fetch_by_group(uint4 (&to)[SLICES][CHUNKS], const work &work, int index,
                                               const Item *from) {
        static_assert(SLICES * CHUNKS <= THREADS);
        int slice = threadIdx.x / CHUNKS;
        int output = threadIdx.x % CHUNKS * (OUTPUTS / CHUNKS);
        int column = column_of(work, index, slice);
        if (slice < SLICES && output < work.outputs && column < work.matrix.inputs) {
            size_t group = column / work.matrix.group;
            copy_start(&to[slice][threadIdx.x % CHUNKS],
                       from + group * work.matrix.rows + work.first_output + output, true);
        }
    }

    DEVICE_FUNCTION void fetch(const work &work, int index) const {
        if (index < work.stage_count) {
            shared &block = shared_memory<shared>();
            stage &to = block.stages[index % STAGES];
            fetch_rows(to.weights, work, index, work.outputs, [&](int row) {
                return work.matrix.data + (size_t)(work.first_output + row) * work.matrix.row_bytes;
            });
            fetch_rows(to.in, work, index, work.rows,
                       [&](int row) { return work.in + (size_t)block.in_rows[row] * product.in_stride; });
            if constexpr (QUANTIZED) {
                fetch_by_group(to.scales, work, index, work.matrix.scales);
            }
            if constexpr (HAS_ZEROS) {
                fetch_by_group(to.zeros, work, index, work.matrix.zeros);
            }
        }
        copy_commit();
    }

    /* Sixteen outputs' weights in a slice, for two steps of the tensor cores. */
    struct factors {
        uint32_t pairs[2][4];
        float scales[2];
    };

    static DEVICE_FUNCTION factors load_factors(stage &from, int slice, int first_output) {
        factors loaded;
        UNROLLED
        for (int half = 0; half < 2; half++) {
            auto words = from.weights.of_lane(slice, first_output + 8 * half);
            int output = first_output + 8 * half + threadIdx.x % WARP / 4;
            uint32_t zero = HAS_ZEROS ? ((const uint8_t *)from.zeros[slice])[output] : 0;
            loaded.scales[half] = QUANTIZED ? ((const float *)from.scales[slice])[output] : 1;
            UNROLLED
            for (int pair = 0; pair < LANE_PAIRS; pair++) {
                loaded.pairs[pair / 2][pair % 2 * 2 + half] = slice_pair<OPERAND, TYPE>(words, pair, zero);
            }
        }
        return loaded;
    }

    static DEVICE_FUNCTION void multiply(float (&sums)[4], const factors &weights, const uint32_t (&in)[4]) {
        float unscaled[4] = {};
        multiply_add<OPERAND>(QUANTIZED ? unscaled : sums, weights.pairs[0], in[0], in[1]);
        multiply_add<OPERAND>(QUANTIZED ? unscaled : sums, weights.pairs[1], in[2], in[3]);
        if constexpr (QUANTIZED) {
            UNROLLED
            for (int i = 0; i < 4; i++) {
                sums[i] = fmaf(unscaled[i], weights.scales[i / 2], sums[i]);
            }
        }
    }

    static DEVICE_FUNCTION void add_slice(warp_sums &sums, const work &work, stage &from, int slice) {
        factors weights[shape::WARP_OUTPUTS / 16];
        UNROLLED
        for (int run = 0; run < shape::WARP_OUTPUTS / 16; run++) {
            weights[run] = load_factors(from, slice, work.warp_output + 16 * run);
        }
        UNROLLED
        for (int eight = 0; eight < shape::WARP_ROWS / 8; eight++) {
            auto in = from.in.of_lane(slice, work.warp_row + 8 * eight);
            UNROLLED
            for (int run = 0; run < shape::WARP_OUTPUTS / 16; run++) {
                multiply(sums[run][eight], weights[run], in.items);
            }
        }
    }

    static DEVICE_FUNCTION void add_stage(warp_sums &sums, const work &work, int index) {
        stage &from = shared_memory<shared>().stages[index % STAGES];
        bool is_needed = work.warp_output < work.outputs && work.warp_row < work.rows;
        /* With many rows, there are registers for only one slice. */
        UNROLLED_BY(shape::MANY ? 1 : shape::WARP_SLICES)
        for (int i = 0; i < shape::WARP_SLICES; i++) {
            int slice = work.warp_part * shape::WARP_SLICES + i;
            if (is_needed && column_of(work, index, slice) < work.matrix.inputs) {
                add_slice(sums, work, from, slice);
            }
        }
    }

    template <class Visit> static DEVICE_FUNCTION void each_sum(Visit visit) {
        UNROLLED
        for (int i = 0; i < shape::WARP_OUTPUTS * shape::WARP_ROWS / WARP; i++) {
            visit(i / (shape::WARP_ROWS / 2), i / 4 % (shape::WARP_ROWS / 8), i % 4);
        }
    }

    DEVICE_FUNCTION void sum_parts(warp_sums &totals, const work &work) const {
        UNROLLED_BY(1)
        for (int index = 0; index < STAGES - 1; index++) {
            fetch(work, index);
        }
        int part_stages = work.part_columns / (shape::WARP_SLICES * SLICE);
        for (int first = 0; first < work.stage_count; first += part_stages) {
            warp_sums sums = {};
            UNROLLED_BY(1)
            for (int index = first; index < MIN(first + part_stages, work.stage_count); index++) {
                copy_wait<STAGES - 2>();
                __syncthreads();
                fetch(work, index + STAGES - 1);
                add_stage(sums, work, index);
            }
            each_sum([&](int run, int eight, int i) { totals[run][eight][i] += sums[run][eight][i]; });
        }
    }

    static DEVICE_FUNCTION quad total_at(int row, int output) {
        quad total = {};
        UNROLLED
        for (int part = 0; part < shape::PART_WARPS; part++) {
            quad sums = shared_memory<shared>().sums[part][row][output / 4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                total.items[i] += sums.items[i];
            }
        }
        return total;
    }

    /* The sums pass through shared memory, so that neighbouring threads store neighbouring outputs. */
    DEVICE_FUNCTION void finish(const warp_sums &totals, const work &work) const {
        shared &block = shared_memory<shared>();
        int lane = threadIdx.x % WARP;
        __syncthreads();
        each_sum([&](int run, int eight, int i) {
            float *row =
                (float *)block.sums[work.warp_part][work.warp_row + 8 * eight + lane % 4 * 2 + i % 2];
            row[work.warp_output + 16 * run + i / 2 * 8 + lane / 4] = totals[run][eight][i];
        });
        __syncthreads();
        bool gated = epilogue_is_gated(product.out.epilogue);
        int halves = gated ? 2 : 1;
        int quads = work.outputs / halves / 4;
        UNROLLED_BY(1)
        for (int i = threadIdx.x; i < work.rows * quads; i += THREADS) {
            int row = i / quads;
            int column = i % quads * 4;
            quad sums = total_at(row, gated ? matrix_gate_row(column) : column);
            quad ups = gated ? total_at(row, matrix_gate_row(column) + GATED_RUN) : sums;
            destination_put(product.out, block.entries[row], work.first_output / halves + column, sums, ups);
        }
    }

    DEVICE_FUNCTION void run() const {
        row_tile tile = tile_of_block(product);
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
            int entry = product.matrices ? product.grouping.entries[tile.first + row] : tile.first + row;
            block.entries[row] = entry;
            block.in_rows[row] = entry / product.entries_per_input;
        }
        __syncthreads();
        warp_sums totals = {};
        sum_parts(totals, work);
        finish(totals, work);
    }
};
