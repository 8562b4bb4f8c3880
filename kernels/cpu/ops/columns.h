/* Vectors from and to any columns of a row. Of the last vector of a range, only `count` lanes are touched. */
#pragma once

#include "kernels/cpu/step.h"
#include "kernels/cpu/vector/vec_math.h"

/* The other lanes are 0. */
ALWAYS_INLINE vec load_floats(const float *from, int count) {
    if (count >= LANES) {
        return vec_load(from);
    }
    float part[LANES] = {0};
    memcpy(part, from, count * sizeof *from);
    return vec_load(part);
}

ALWAYS_INLINE vec load_columns(const void *row, bool is_f32, int column, int count) {
    if (is_f32) {
        return load_floats((const float *)row + column, count);
    }
    if (count >= LANES) {
        return vec_load_operands((const operand *)row + column);
    }
    operand part[LANES] = {0};
    memcpy(part, (const operand *)row + column, count * sizeof *part);
    return vec_load_operands(part);
}

ALWAYS_INLINE void store_columns(void *row, bool is_f32, int column, int count, vec value) {
    if (count >= LANES && is_f32) {
        vec_store((float *)row + column, value);
    } else if (count >= LANES) {
        vec_store_operands((operand *)row + column, value);
    } else if (is_f32) {
        float part[LANES];
        vec_store(part, value);
        memcpy((float *)row + column, part, count * sizeof *part);
    } else {
        operand part[LANES];
        vec_store_operands(part, value);
        memcpy((operand *)row + column, part, count * sizeof *part);
    }
}
