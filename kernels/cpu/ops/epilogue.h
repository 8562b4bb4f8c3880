/* What follows a row's sums for one panel: the bias and the epilogue. */
#pragma once

#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/vector/functions.h"

/* value * sigmoid(steepened) */
ALWAYS_INLINE vec vec_let_through(vec value, vec steepened) {
    return vec_div(value, vec_add(vec_all(1), vec_exp(vec_sub(vec_all(0), steepened))));
}

/* math_silu, math_gelu or math_relu in each lane, if the epilogue has one. */
ALWAYS_INLINE vec vec_activate(vec value, enum epilogue epilogue) {
    switch (epilogue) {
    case EPILOGUE_SILU_GATE:
        return vec_let_through(value, value);
    case EPILOGUE_GELU_GATE:
    case EPILOGUE_GELU: {
        vec slope = vec_fma(vec_mul(value, value), vec_all(MATH_GELU_C3), vec_all(MATH_GELU_C1));
        return vec_let_through(value, vec_mul(value, slope));
    }
    case EPILOGUE_RELU:
        return vec_max(vec_all(0), value);
    default:
        return value;
    }
}

/* `count` outputs are left in the panel's head from `column` on, and perhaps more than the panel has. */
ALWAYS_INLINE void finish_row(void *out_row, const struct product *product, const float *sums, int column,
                              int count) {
    if (product->weight->kind == WEIGHT_GATED) {
        vec gate = vec_activate(vec_load(sums), product->epilogue);
        vec_store_operands((operand *)out_row + column, vec_mul(gate, vec_load(sums + LANES)));
        return;
    }
    for (int first = 0; first < MIN(count, PANEL_WIDTH); first += LANES) {
        vec value = vec_load(sums + first);
        if (product->bias) {
            value = vec_add(value, vec_load(product->bias + column + first));
        }
        if (product->out.precision == PRECISION_OPERAND) {
            vec_store_operands((operand *)out_row + column + first, vec_activate(value, product->epilogue));
        } else {
            float *out = (float *)out_row + column + first;
            vec_store(out, product->epilogue == EPILOGUE_ADD ? vec_add(vec_load(out), value) : value);
        }
    }
}

/* The first output that a panel makes, within its head. */
ALWAYS_INLINE int first_output(const struct weight *weight, int panel, int head) {
    return (panel - head * weight->head_panels) * (weight->kind == WEIGHT_GATED ? LANES : PANEL_WIDTH);
}

/* A tile's outputs are a row apart, which no hardware foresees, and often in another core's cache. */
ALWAYS_INLINE void prefetch_outputs(const struct product *product, int first_row, int rows, int panel,
                                    int head) {
    const struct weight *weight = product->weight;
    size_t column = head * weight->outputs + first_output(weight, panel, head);
    for (int row = first_row; row < first_row + rows; row++) {
        char *out = (char *)activation_row(&product->out, row) + column * product->out.element_bytes;
        prefetch_for_writing(out, product->out.precision == PRECISION_F32 ? 2 * LINE_BYTES : LINE_BYTES);
    }
}

static void finish_tile(const struct product *product, const float *sums, int first_row, int rows, int panel,
                        int head) {
    const struct weight *weight = product->weight;
    int output = first_output(weight, panel, head);
    for (int row = 0; row < rows; row++) {
        finish_row(activation_row(&product->out, first_row + row), product, sums + row * PANEL_WIDTH,
                   head * weight->outputs + output, weight->outputs - output);
    }
}
