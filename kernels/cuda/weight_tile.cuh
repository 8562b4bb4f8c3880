/* Part of a matrix of any type in shared memory, on its way to the tensor cores. */
#pragma once

#include "kernels/cuda/destination.cuh"
#include "kernels/cuda/thread_block.cuh"

constexpr int SEGMENT_STEPS = SEGMENT / 16;
constexpr int SEGMENT_CHUNKS = SEGMENT / CHUNK; /* of operands */

/* One segment of 16 outputs, as mma_sync takes it. */
struct weight_fragments {
    uint32_t steps[SEGMENT_STEPS][4];
};

/* One segment of 8 rows of inputs, likewise. */
struct input_fragments {
    uint32_t slices[SEGMENT / SLICE][4];

    /* `chunk_at` finds a chunk of the segment in this lane's row, which is lane % 8. */
    template <class ChunkAt> explicit DEVICE_FUNCTION input_fragments(ChunkAt chunk_at) {
        UNROLLED
        for (int i = 0; i < SEGMENT / SLICE; i++) {
            ldmatrix(slices[i], chunk_at(i * SLICE / CHUNK + threadIdx.x % WARP / 8));
        }
    }
};

/* All of our matmuls sum so: 16 inputs at a time, from left to right, in one accumulator. So do cuBLASLt's
 * tensor-core kernels when they do not split the sum. */
template <dtype OPERAND>
DEVICE_FUNCTION void multiply_segment(float (&sums)[4], const weight_fragments &weights,
                                      const input_fragments &in) {
    UNROLLED
    for (int step = 0; step < SEGMENT_STEPS; step++) {
        const uint32_t *values = in.slices[step / 2] + step % 2 * 2;
        mma_sync<OPERAND>(sums, weights.steps[step], values[0], values[1]);
    }
}

/* What a tile has besides its elements. */
template <dtype TYPE, int OUTPUTS, int SEGMENTS> struct tile_scales {};

template <dtype TYPE, int OUTPUTS, int SEGMENTS>
requires(TYPE == DTYPE_I8 || TYPE == DTYPE_FP8 ||
         TYPE == DTYPE_U4) struct tile_scales<TYPE, OUTPUTS, SEGMENTS> {
    static constexpr int SLICES = SEGMENTS * SEGMENT / SCALE_SLICE<TYPE>;

    alignas(uint4) uint16_t scales[SLICES][OUTPUTS];
    alignas(uint4) uint8_t zeros[SLICES][OUTPUTS];
};

template <dtype TYPE, int OUTPUTS, int SEGMENTS>
requires(FROM_BLOCKS<TYPE>) struct tile_scales<TYPE, OUTPUTS, SEGMENTS> {
    static constexpr int SLICES = SEGMENTS * SEGMENT / SCALE_SLICE<TYPE>;

    alignas(uint4) uint16_t scales[SLICES][OUTPUTS];
    alignas(uint4) uint16_t offsets[HAS_OFFSETS<TYPE> ? SLICES : 1][OUTPUTS];
    uint4 high[TYPE == PACKED_PLANES ? SEGMENTS * OUTPUTS : 1];
    struct decoding decoding;
    unsigned first_segment;
};

template <dtype OPERAND, dtype TYPE, int OUTPUTS, int SEGMENTS>
struct alignas(128) weight_tile : tile_scales<TYPE, OUTPUTS, SEGMENTS> {
    static constexpr bool QUANTIZED = TYPE != OPERAND;
    static constexpr int SLICES = SEGMENTS * SEGMENT / SCALE_SLICE<TYPE>;
    static constexpr int CHUNKS = SEGMENT * ELEMENT_BITS<TYPE> / 8 / sizeof(uint4);

    alignas(128) uint4 chunks[OUTPUTS / MMA_OUTPUTS][SEGMENTS][MMA_OUTPUTS][CHUNKS];

    /* Operands are permuted as in `tile`. Packed rows are read end to end, which has no conflict. */
    DEVICE_FUNCTION uint4 *at(int output, int segment, int chunk) {
        return &chunks[output / MMA_OUTPUTS][segment][output % MMA_OUTPUTS]
                      [QUANTIZED ? chunk : chunk ^ (output & 7)];
    }

    /* Only `offsets` may be NULL, which gives zeros. */
    template <int THREADS, class Item>
    static DEVICE_FUNCTION void fetch_groups(Item (&to)[SLICES][OUTPUTS], const Item *from,
                                             const matrix_view &matrix, int first_output, int outputs,
                                             int first_column) {
        constexpr int ITEMS = sizeof(uint4) / sizeof(Item);
        constexpr int SLICES_AT_ONCE = THREADS / (OUTPUTS / ITEMS);
        bool exists = !HAS_OFFSETS<TYPE> || from;
        from = exists ? from : (const Item *)matrix.scales;
        int output = threadIdx.x % (OUTPUTS / ITEMS) * ITEMS;
        UNROLLED
        for (int first = 0; first < SLICES; first += SLICES_AT_ONCE) {
            int slice = first + threadIdx.x % THREADS / (OUTPUTS / ITEMS);
            int column = first_column + slice * SCALE_SLICE<TYPE>;
            bool present = exists && column < matrix.inputs;
            if (slice < SLICES && output < outputs) {
                cp_async((uint4 *)&to[slice][output],
                         from + matrix_group_place(matrix, first_output + output, present ? column : 0),
                         present);
            }
        }
    }

    template <int THREADS>
    DEVICE_FUNCTION void fetch_high(const matrix_view &matrix, int first_output, int outputs,
                                    int first_column) {
        UNROLLED
        for (int first = 0; first < SEGMENTS * OUTPUTS; first += THREADS) {
            unsigned index = first + threadIdx.x % THREADS;
            int output = index % OUTPUTS;
            unsigned segment = (unsigned)first_column / SEGMENT + index / OUTPUTS;
            if (index < SEGMENTS * OUTPUTS && output < outputs && (int)segment * SEGMENT < matrix.inputs) {
                cp_async(&this->high[index], matrix_high_segment(matrix, first_output + output, segment),
                         true);
            }
        }
    }

    /* Of chunk `index`, counted in the order of `chunks`. Each field takes its own bits of the index. */
    struct chunk_place {
        int chunk;
        int segment;
        int output;

        DEVICE_FUNCTION explicit chunk_place(unsigned index)
            : chunk(index % CHUNKS), segment(index / (CHUNKS * MMA_OUTPUTS) % SEGMENTS),
              output(index / (CHUNKS * MMA_OUTPUTS * SEGMENTS) * MMA_OUTPUTS + index / CHUNKS % MMA_OUTPUTS) {
        }
    };

    /* A thread's addresses differ by the same steps in every thread, so each copy costs one addition. */
    template <int THREADS, bool WHOLE>
    DEVICE_FUNCTION void fetch_chunks(const matrix_view &matrix, int first_output, int outputs,
                                      int first_column) {
        constexpr int COUNT = sizeof chunks / sizeof(uint4);
        static_assert(COUNT % THREADS == 0 && THREADS >= 8 * CHUNKS && (THREADS & (THREADS - 1)) == 0);
        chunk_place own(threadIdx.x % THREADS);
        uint4 *to = at(own.output, own.segment, own.chunk);
        const uint8_t *from = matrix_segment<TYPE>(matrix, first_output + own.output,
                                                   (unsigned)first_column / SEGMENT + own.segment) +
                              own.chunk * sizeof(uint4);
        int columns_left =
            matrix.inputs - first_column - own.segment * SEGMENT - (QUANTIZED ? 0 : own.chunk * CHUNK);
        UNROLLED
        for (int index = 0; index < COUNT; index += THREADS) {
            chunk_place step(index);
            bool present =
                WHOLE || (step.segment * SEGMENT < columns_left && own.output + step.output < outputs);
            size_t offset = matrix_segment<TYPE>(matrix, step.output, step.segment) - matrix.data;
            cp_async(to + index, present ? from + offset : matrix.data, present);
        }
    }

    /* THREADS neighbours start the copies. Columns past the matrix's become zeros, and so do outputs past
     * `outputs`, a multiple of 16. */
    template <int THREADS>
    DEVICE_FUNCTION void fetch(const matrix_view &matrix, int first_output, int outputs, int first_column) {
        if (outputs >= OUTPUTS && first_column + SEGMENTS * SEGMENT <= matrix.inputs) {
            fetch_chunks<THREADS, true>(matrix, first_output, outputs, first_column);
        } else {
            fetch_chunks<THREADS, false>(matrix, first_output, outputs, first_column);
        }
        if constexpr (QUANTIZED) {
            fetch_groups<THREADS>(this->scales, matrix.scales, matrix, first_output, outputs, first_column);
        }
        if constexpr (HAS_ZEROS<TYPE>) {
            fetch_groups<THREADS>(this->zeros, matrix.zeros, matrix, first_output, outputs, first_column);
        }
        if constexpr (HAS_OFFSETS<TYPE>) {
            fetch_groups<THREADS>(this->offsets, matrix.offsets, matrix, first_output, outputs, first_column);
        }
        if constexpr (TYPE == PACKED_PLANES) {
            if (matrix.high) {
                fetch_high<THREADS>(matrix, first_output, outputs, first_column);
            }
        }
        if constexpr (FROM_BLOCKS<TYPE>) {
            if (threadIdx.x % THREADS == 0) {
                this->decoding = matrix.decoding;
                this->first_segment = (unsigned)first_column / SEGMENT;
            }
        }
    }

    /* The half of the fragments that belongs to one of this lane's two outputs. Where `high` was not
     * fetched, either its mask or the scale is 0. */
    DEVICE_FUNCTION void unpack(weight_fragments &to, int half, int output, int segment) {
        constexpr int PAIRS = SEGMENT / 8;
        constexpr int WORD_PAIRS = 16 / ELEMENT_BITS<TYPE>;
        auto words = ((const aligned_array<uint32_t, CHUNKS> *)at(output, segment, 0))[threadIdx.x % 4];
        struct decoding meaning = {};
        uint32_t high_word = 0;
        if constexpr (FROM_BLOCKS<TYPE>) {
            meaning = this->decoding;
        }
        if constexpr (TYPE == PACKED_PLANES) {
            high_word = ((const uint32_t *)&this->high[segment * OUTPUTS + output])[threadIdx.x % 4] >>
                        first_high_bit(meaning, this->first_segment + segment);
        }
        UNROLLED
        for (int pair = 0; pair < PAIRS; pair++) {
            int slice = (segment * SEGMENT + pair * 8) / SCALE_SLICE<TYPE>;
            uint32_t zero = 0;
            uint32_t offset = 0;
            if constexpr (HAS_ZEROS<TYPE>) {
                zero = this->zeros[slice][output];
            } else if constexpr (HAS_OFFSETS<TYPE>) {
                offset = this->offsets[slice][output];
            }
            uint32_t unscaled =
                unscaled_pair<OPERAND, TYPE>(words.items[pair / WORD_PAIRS], pair % WORD_PAIRS,
                                             high_of_pair(high_word, pair, meaning), zero, meaning);
            to.steps[pair / 2][pair % 2 * 2 + half] =
                scale_pair<OPERAND>(unscaled, this->scales[slice][output], offset);
        }
    }

    /* The whole warp calls it. */
    DEVICE_FUNCTION weight_fragments load(int first_output, int segment) {
        int lane = threadIdx.x % WARP;
        weight_fragments loaded;
        if constexpr (QUANTIZED) {
            unpack(loaded, 0, first_output + lane / 4, segment);
            unpack(loaded, 1, first_output + lane / 4 + 8, segment);
        } else {
            UNROLLED
            for (int step = 0; step < SEGMENT_STEPS; step++) {
                ldmatrix(loaded.steps[step], at(first_output + lane % 16, segment, 2 * step + lane / 16));
            }
        }
        return loaded;
    }
};
