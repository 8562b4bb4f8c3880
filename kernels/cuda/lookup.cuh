/* What the kernels share that look a row up in a table. */
#pragma once

#include "kernels/cuda/destination.cuh"

/* A failed sample is -1. The host drops that row's result once it has seen so. */
DEVICE_FUNCTION int row_token(const device_row &row, const sample_result *samples) {
    return row.sample < 0 ? row.token : MAX(samples[row.sample].sampled.token, 0);
}

/* FORMAT has no zero points. */
template <dtype OPERAND, dtype FORMAT>
DEVICE_FUNCTION float2 table_pair(const matrix_view &matrix, int row, int pair) {
    if constexpr (FORMAT == OPERAND) {
        auto values = load_floats<2>(matrix.data, OPERAND, (size_t)row * matrix.inputs + 2 * pair);
        return {values.items[0], values.items[1]};
    } else {
        uint32_t bits = matrix_unscaled_pair<DTYPE_BF16, FORMAT>(matrix, row, 2 * pair);
        size_t group = matrix_group_place(matrix, row, 2 * pair);
        float factor = widen(OPERAND, matrix.scales[group]);
        float2 values = {math_from_bf16(bits) * factor, math_from_bf16(bits >> 16) * factor};
        float offset = widen(OPERAND, matrix_offset<FORMAT>(matrix, group));
        return HAS_OFFSETS<FORMAT> ? float2{values.x + offset, values.y + offset} : values;
    }
}
