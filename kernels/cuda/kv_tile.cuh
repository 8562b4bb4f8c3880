/* Keys or values in shared memory, as the pool holds them, and their way to the tensor cores. A step is 16
 * columns. The tensor cores get the same operands from an FP8 tile as from a tile of its elements widened. */
#pragma once

#include "kernels/cuda/layout.cuh"
#include "kernels/cuda/thread_block.cuh"
#include "kernels/cuda/wgmma.cuh"
#include "kernels/fp8.h"

constexpr int PAGE_POSITIONS = 16; /* the smallest block */

/* Bytes 1 and 3 of a word. Each step is exact, and takes no instruction that compute capability 8.0 lacks. */
template <dtype OPERAND> DEVICE_FUNCTION uint32_t widen_odd_bytes(uint32_t word) {
    constexpr uint32_t BIAS_FACTORS = OPERAND == DTYPE_BF16 ? 0x7B807B80 : 0x5C005C00; /* 2^120, 2^8 */
    return fma_pairs<OPERAND>(fp8_as_operand_bits<OPERAND>(word), BIAS_FACTORS, 0);
}

template <dtype OPERAND> DEVICE_FUNCTION uint32_t widen_even_bytes(uint32_t word) {
    return widen_odd_bytes<OPERAND>(word << 8);
}

/* Those make a number of FP8_NAN. A key that was not finite starts with one, so only its first byte pays for
 * this test. */
DEVICE_FUNCTION uint32_t keep_nan(uint32_t widened, uint32_t word) {
    return (word & FP8_NAN) == FP8_NAN ? NAN_PAIR : widened;
}

template <dtype OPERAND, bool FP8, int POSITIONS_, int COLUMNS>
struct kv_tile : tile<POSITIONS_, FP8 ? COLUMNS / 2 : COLUMNS> {
    static constexpr int POSITIONS = POSITIONS_;

    /* The permutation repeats every 8 rows, so a constant `first_row` costs no register either. */
    DEVICE_FUNCTION uint4 *place(int first_row, int row, int chunk, int offset) {
        return this->at(row + first_row % 8, chunk, offset) + first_row / 8 * 8 * this->PANEL_CHUNKS;
    }

    /* What wgmma_start takes, of a tile of operands. */
    DEVICE_FUNCTION uint64_t descriptor(int first_row, int first_chunk) {
        uint64_t start = wgmma_descriptor(this->at(0, 0), sizeof this->panels[0]);
        return start + (this->at(first_row, first_chunk) - this->at(0, 0));
    }

    /* What mma_sync takes for 8 positions from `first_row`, then for the next 8, at step first_step +
     * offset. A constant offset costs no register. */
    DEVICE_FUNCTION void load_keys(uint32_t (&keys)[4], int first_row, int first_step, int offset) {
        int lane = threadIdx.x % WARP;
        if constexpr (FP8) {
            uint32_t bytes[2];
            ldmatrix(bytes, place(first_row, lane % 16, first_step, offset));
            UNROLLED
            for (int i = 0; i < 2; i++) {
                uint32_t even = widen_even_bytes<OPERAND>(bytes[i]);
                keys[2 * i] = offset == 0 ? keep_nan(even, bytes[i]) : even;
                keys[2 * i + 1] = widen_odd_bytes<OPERAND>(bytes[i]);
            }
        } else {
            ldmatrix(keys,
                     place(first_row, lane / 16 * 8 + lane % 8, 2 * first_step + lane / 8 % 2, 2 * offset));
        }
    }

    /* The same for 16 positions: the step's first 8 columns, then its last 8. */
    DEVICE_FUNCTION void load_values(uint32_t (&values)[4], int first_row, int first_step, int offset) {
        int lane = threadIdx.x % WARP;
        if constexpr (FP8) {
            uint32_t bytes[2];
            ldmatrix_trans(bytes, place(first_row, lane % 16, first_step, offset));
            UNROLLED
            for (int i = 0; i < 2; i++) {
                values[i] = widen_even_bytes<OPERAND>(bytes[i]);
                values[2 + i] = widen_odd_bytes<OPERAND>(bytes[i]);
            }
        } else {
            ldmatrix_trans(values, place(first_row, lane % 16, 2 * first_step + lane / 16, 2 * offset));
        }
    }

    /* THREADS neighbours call it. Neighbouring lanes have neighbouring rows, which lie in different banks. */
    template <int THREADS>
    DEVICE_FUNCTION void widen_into(kv_tile<OPERAND, false, POSITIONS, COLUMNS> &wide) {
        int row = threadIdx.x % POSITIONS;
        int first_step = threadIdx.x % THREADS / POSITIONS;
        UNROLLED
        for (int offset = 0; offset < COLUMNS / 16; offset += THREADS / POSITIONS) {
            uint4 bytes = *this->at(row, first_step, offset);
            uint32_t first = widen_even_bytes<OPERAND>(bytes.x);
            *wide.at(row, 2 * first_step, 2 * offset) = {
                offset == 0 ? keep_nan(first, bytes.x) : first, widen_even_bytes<OPERAND>(bytes.y),
                widen_even_bytes<OPERAND>(bytes.z), widen_even_bytes<OPERAND>(bytes.w)};
            *wide.at(row, 2 * first_step + 1,
                     2 * offset) = {widen_odd_bytes<OPERAND>(bytes.x), widen_odd_bytes<OPERAND>(bytes.y),
                                    widen_odd_bytes<OPERAND>(bytes.z), widen_odd_bytes<OPERAND>(bytes.w)};
        }
    }
};
