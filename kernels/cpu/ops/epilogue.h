/* What follows a tile's sums for one panel: the bias and the epilogue. */
#pragma once

#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/ops/prefetch.h"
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

/* Where a tile's sums go. */
struct outlet {
    char *out; /* of its first row */
    size_t row_bytes;
    const float *bias; /* or NULL */
    int vectors;       /* in each row */
    bool is_f32;
    enum epilogue epilogue;
};

/* For the first row of the product. */
ALWAYS_INLINE struct outlet outlet_of_panel(const struct product *product, int panel, int head) {
    const struct weight *weight = product->weight;
    int width = weight->kind == WEIGHT_GATED ? LANES : PANEL_WIDTH;
    int in_head = (panel - head * weight->head_panels) * width;
    int column = head * weight->outputs + in_head;
    return (struct outlet){.out = product->out.data + column * product->out.element_bytes,
                           .row_bytes = product->out.stride * product->out.element_bytes,
                           .bias = product->bias ? product->bias + column : NULL,
                           .vectors = divide_up(MIN(weight->outputs - in_head, width), LANES),
                           .is_f32 = product->out.precision == PRECISION_F32,
                           .epilogue = product->epilogue};
}

/* A tile's outputs are a row apart, which no hardware foresees, and often in another core's cache. */
ALWAYS_INLINE void prefetch_outlet(struct outlet outlet, int rows) {
    for (int row = 0; row < rows; row++, outlet.out += outlet.row_bytes) {
        prefetch_for_writing(outlet.out, outlet.is_f32 ? PANEL_WIDTH * sizeof(float) : LINE_BYTES);
    }
}

ALWAYS_INLINE void finish_gated(struct outlet outlet, const float *sums, int rows, enum epilogue epilogue) {
    for (int row = 0; row < rows; row++, sums += PANEL_WIDTH, outlet.out += outlet.row_bytes) {
        vec gate = vec_activate(vec_load(sums), epilogue);
        vec_store_operands((operand *)outlet.out, vec_mul(gate, vec_load(sums + LANES)));
    }
}

ALWAYS_INLINE void finish_plain(struct outlet outlet, const float *sums, int rows) {
    for (int first = 0; first < outlet.vectors * LANES; first += LANES) {
        char *out_row = outlet.out;
        for (int row = 0; row < rows; row++, out_row += outlet.row_bytes) {
            vec value = vec_load(sums + row * PANEL_WIDTH + first);
            if (outlet.bias) {
                value = vec_add(value, vec_load(outlet.bias + first));
            }
            if (outlet.is_f32) {
                float *out = (float *)out_row + first;
                vec_store(out, outlet.epilogue == EPILOGUE_ADD ? vec_add(vec_load(out), value) : value);
            } else {
                vec_store_operands((operand *)out_row + first, vec_activate(value, outlet.epilogue));
            }
        }
    }
}

ALWAYS_INLINE void finish_tile(struct outlet outlet, const float *sums, int rows) {
    if (outlet.epilogue == EPILOGUE_SILU_GATE) {
        finish_gated(outlet, sums, rows, EPILOGUE_SILU_GATE);
    } else if (outlet.epilogue == EPILOGUE_GELU_GATE) {
        finish_gated(outlet, sums, rows, EPILOGUE_GELU_GATE);
    } else {
        finish_plain(outlet, sums, rows);
    }
}
