/* A GEMV's time is all in reading the weights. A block takes few rows of the matrix at a time, so that even a
 * narrow one fills the GPU, and keeps 40 KB of them on the way. Of its first four warps, one for each 16
 * outputs sums. Two more only copy the inputs, and the last two the weights.
 *
 * A sum is one chain of tensor-core steps, which reads 4-bit weights at an estimated 7 GB/s. So a 4-bit
 * matrix of under about 7,000 outputs cannot use all of an H100's bandwidth. That is the price of cuBLASLt's
 * bits.
 *
 * The grid is persistent, so that a block norms the inputs once, while its first weights are on their way. */
#include "kernels/cuda/gemv.cuh"

#include "kernels/cuda/weight_tile.cuh"

constexpr int STAGE_INPUTS = WARP * CHUNK;
constexpr int COPIERS = 2 * WARP; /* of each kind */
constexpr int FIRST_WEIGHT_COPIER = ROW_THREADS - COPIERS;
constexpr int FIRST_INPUT_COPIER = FIRST_WEIGHT_COPIER - COPIERS;
constexpr int BLOCKS_PER_SM = 2;            /* which leaves room for a dependent launch */
constexpr int RESERVED_SHARED_BYTES = 1024; /* by the driver, for each block */

template <dtype OPERAND, dtype TYPE> struct gemv_kernel : gemv_arguments {
    static constexpr int THREADS = ROW_THREADS;
    static constexpr int BLOCKS = BLOCKS_PER_SM + 1;
    static constexpr bool WAITS_ITSELF = true;
    static constexpr int OUTPUTS = MMA_OUTPUTS * 16 / ELEMENT_BITS<TYPE>; /* a stage has 8 KB of any type */
    static constexpr int SEGMENTS = STAGE_INPUTS / SEGMENT;
    static constexpr int STAGES =
        TYPE == PACKED_PLANES ? 4 : 6; /* its second plane and its scales double a stage */

    /* The inputs follow, [stages, rows, STAGE_INPUTS]: a ring like the weights', or all of them if normed. */
    struct shared {
        weight_tile<OPERAND, TYPE, OUTPUTS, SEGMENTS> weights[STAGES];
        norm_scratch norms[GEMV_ROWS];
    };

    static size_t input_bytes(int inputs, int rows, bool normed) {
        return sizeof(uint16_t) * rows * STAGE_INPUTS * (normed ? howmany(inputs, STAGE_INPUTS) : STAGES);
    }

    /* A stage of this block's work. */
    struct cursor {
        int output;
        int column;
        int slot;
    };

    DEVICE_FUNCTION void advance(cursor &at) const {
        at.slot = at.slot + 1 < STAGES ? at.slot + 1 : 0;
        at.column += STAGE_INPUTS;
        if (at.column >= matrix.inputs) {
            at = {at.output + (int)gridDim.x * OUTPUTS, 0, at.slot};
        }
    }

    /* Chunks are permuted as in `tile`. */
    DEVICE_FUNCTION uint4 *input_at(int stage, int row, int segment, int chunk) const {
        return (uint4 *)(&shared_memory<shared>() + 1) + (stage * rows + row) * WARP + (chunk ^ row) +
               segment * SEGMENT_CHUNKS;
    }

    DEVICE_FUNCTION void fetch_inputs(const cursor &at) const {
        int chunk = threadIdx.x % WARP;
        int column = at.column + chunk * CHUNK;
        bool present = column < matrix.inputs;
        UNROLLED_BY(1)
        for (int row = threadIdx.x % COPIERS / WARP; row < rows; row += COPIERS / WARP) {
            cp_async(input_at(at.slot, row, chunk / SEGMENT_CHUNKS, chunk % SEGMENT_CHUNKS),
                     in + row * roundup(matrix.inputs, COLUMN_MULTIPLE) + (present ? column : 0), present);
        }
    }

    DEVICE_FUNCTION void fetch(cursor &at) const {
        if (at.output < matrix.rows && threadIdx.x >= FIRST_WEIGHT_COPIER) {
            auto &to = shared_memory<shared>().weights[at.slot];
            to.template fetch<COPIERS>(matrix, at.output, matrix.rows - at.output, at.column);
        } else if (at.output < matrix.rows) {
            fetch_inputs(at);
        }
        cp_async_commit();
        advance(at);
    }

    DEVICE_FUNCTION void fill_ring(cursor &at) const {
        UNROLLED_BY(1)
        for (int i = 0; i < STAGES - 1; i++) {
            fetch(at);
        }
    }

    DEVICE_FUNCTION uint2 &normed_at(int row, unsigned column) const {
        uint4 *chunk =
            input_at(column / STAGE_INPUTS, row, column / SEGMENT % SEGMENTS, column % SEGMENT / CHUNK);
        return ((uint2 *)chunk)[column / 4 % 2];
    }

    /* One block also leaves the result where the norm's own kernel would have. */
    template <int ROWS> DEVICE_FUNCTION void normalize_rows(size_t first) const {
        row_norm<ROWS> some = {norm, shared_memory<shared>().norms + first, first};
        some.apply([&](int row, int column, quad values) {
            const float *x = values.items;
            uint2 rounded = {round_pair(OPERAND, x[0], x[1]), round_pair(OPERAND, x[2], x[3])};
            normed_at(row, column) = rounded;
            if (blockIdx.x == 0) {
                ((uint2 *)norm.out.data)[(row * norm.out.stride + column) / 4] = rounded;
            }
        });
    }

    /* Buckets this small are powers of two. */
    DEVICE_FUNCTION void normalize() const {
        if (rows == 1) {
            normalize_rows<1>(0);
        } else if (rows == 2) {
            normalize_rows<2>(0);
        }
        UNROLLED_BY(1)
        for (int first = 0; first + 4 <= rows; first += 4) {
            normalize_rows<4>(first);
        }
        int padding = matrix.inputs + 4 * threadIdx.x;
        for (int row = 0; row < rows && padding < roundup(matrix.inputs, STAGE_INPUTS); row++) {
            normed_at(row, padding) = {0, 0};
        }
    }

    /* The places past the last row repeat it, and their sums are dropped. */
    DEVICE_FUNCTION void accumulate(float (&sums)[4], const cursor &at, int warp_output) const {
        int stage = norm.out.data ? at.column / STAGE_INPUTS : at.slot;
        int row = MIN((int)threadIdx.x % 8, rows - 1);
        UNROLLED
        for (int segment = 0; segment < SEGMENTS; segment++) {
            multiply_segment<OPERAND>(
                sums, shared_memory<shared>().weights[at.slot].load(warp_output, segment),
                input_fragments([&](int chunk) { return input_at(stage, row, segment, chunk); }));
        }
    }

    /* A thread has the sums of two rows of the matrix, 8 apart: in a gated one, an output's gate and up. */
    DEVICE_FUNCTION void finish(int row, int first_output, float upper_sum, float lower_sum) const {
        int output = threadIdx.x % WARP / 4;
        if (row >= rows) {
            return;
        }
        if (epilogue_is_gated(out.epilogue)) {
            destination_put<1>(out, row, first_output / 2 + output, {upper_sum}, {lower_sum});
        } else {
            destination_put<1>(out, row, first_output + output, {upper_sum}, {});
            destination_put<1>(out, row, first_output + output + 8, {lower_sum}, {});
        }
    }

    /* A loop of its own, since each instruction in it lengthens the chain. */
    DEVICE_FUNCTION void sum_stages(cursor at, int warp_output) const {
        while (at.output < matrix.rows) {
            int first_output = at.output + warp_output;
            float sums[4] = {};
            do {
                named_barrier<THREADS>();
                accumulate(sums, at, warp_output);
                advance(at);
            } while (at.column > 0);
            UNROLLED_BY(1)
            for (int i = 0; i < 2 && first_output < matrix.rows; i++) {
                finish(threadIdx.x % 4 * 2 + i, first_output, i ? sums[1] : sums[0], i ? sums[3] : sums[2]);
            }
        }
    }

    DEVICE_FUNCTION void run() const {
        cursor at = {(int)blockIdx.x * OUTPUTS};
        cursor ahead = at;
        if (threadIdx.x >= FIRST_WEIGHT_COPIER) {
            fill_ring(ahead);
        }
        pdl_wait();
        if (norm.out.data) {
            normalize();
        } else if (threadIdx.x >= FIRST_INPUT_COPIER && threadIdx.x < FIRST_WEIGHT_COPIER) {
            fill_ring(ahead);
        }
        int warp_output = warp_index() * MMA_OUTPUTS;
        if (warp_output < OUTPUTS) {
            sum_stages(at, warp_output);
            return;
        }
        bool copies = (int)threadIdx.x >= (norm.out.data ? FIRST_WEIGHT_COPIER : FIRST_INPUT_COPIER);
        for (; at.output < matrix.rows; advance(at)) {
            cp_async_wait<STAGES - 2>();
            named_barrier<THREADS>();
            if (copies) {
                fetch(ahead);
            }
        }
    }
};

bool gemv_can_norm(const gpu *gpu, const matrix_view *matrix, int rows) {
    size_t bytes = 0;
    with_types(gpu, (matrix->pieces ? matrix->pieces : matrix)->type, [&]<dtype OPERAND, dtype TYPE>() {
        using kernel = gemv_kernel<OPERAND, TYPE>;
        bytes = sizeof(typename kernel::shared) + kernel::input_bytes(matrix->inputs, rows, true);
    });
    return bytes <= gpu->shared_bytes;
}

static void launch_piece(gpu *gpu, const gemv_arguments *arguments) {
    with_types(gpu, arguments->matrix.type, [&]<dtype OPERAND, dtype TYPE>() {
        using kernel = gemv_kernel<OPERAND, TYPE>;
        size_t input_bytes =
            kernel::input_bytes(arguments->matrix.inputs, arguments->rows, arguments->norm.out.data);
        int fitting = (gpu->shared_bytes + RESERVED_SHARED_BYTES) /
                      (sizeof(typename kernel::shared) + input_bytes + RESERVED_SHARED_BYTES);
        int tiles = howmany(arguments->matrix.rows, kernel::OUTPUTS);
        int rounds = howmany(tiles, MIN(fitting, BLOCKS_PER_SM) * gpu->sm_count);
        launch(gpu, howmany(tiles, rounds), kernel{*arguments}, input_bytes);
    });
}

/* The first piece leaves the normed inputs for the others. */
void gemv_launch(gpu *gpu, const gemv_arguments *arguments) {
    matrix_each_piece(arguments->matrix, [&](const matrix_view &piece, int first_row) {
        const gemv_arguments own = {destination_from(arguments->out, first_row), arguments->in, piece,
                                    arguments->rows, first_row == 0 ? arguments->norm : norm_arguments{}};
        launch_piece(gpu, &own);
    });
}
