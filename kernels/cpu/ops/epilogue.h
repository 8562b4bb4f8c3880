/* What follows a tile's sums for one panel: the bias and the epilogue. */
#pragma once

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/vector/vec_math.h"

ALWAYS_INLINE vec vec_times_sigmoid(vec value, vec argument) {
    return vec_div(value, vec_add(vec_all(1), vec_exp(vec_sub(vec_all(0), argument))));
}

/* The epilogue's activation function in each lane, if it has one. */
ALWAYS_INLINE vec vec_activate(vec value, enum epilogue epilogue) {
    switch (epilogue) {
    case EPILOGUE_SILU_GATE:
        return vec_times_sigmoid(value, value);
    case EPILOGUE_GELU_GATE:
    case EPILOGUE_GELU: {
        vec slope = vec_fma(vec_mul(value, value), vec_all(MATH_GELU_C3), vec_all(MATH_GELU_C1));
        return vec_times_sigmoid(value, vec_mul(value, slope));
    }
    case EPILOGUE_RELU:
        return vec_max(vec_all(0), value);
    case EPILOGUE_RELU2:
        return vec_mul(vec_max(vec_all(0), value), vec_max(vec_all(0), value));
    default:
        return value;
    }
}

/* Where a tile's sums go. */
struct output {
    char *out; /* of its first row */
    size_t row_bytes;
    const float *bias; /* or NULL */
    int outputs;       /* how far past a gate's bias is up's */
    const struct gate_clamp *clamp;
    int vectors; /* in each row */
    bool is_f32;
    enum epilogue epilogue;
};

/* For the first row of the matmul. */
ALWAYS_INLINE struct output output_of_panel(const struct gemm *gemm, int panel, int head) {
    const struct weight *weight = gemm->weight;
    int width = weight->kind == WEIGHT_GATED ? LANES : PANEL_WIDTH;
    int in_head = (panel - head * weight->head_panels) * width;
    int column = head * weight->outputs + in_head;
    return (struct output){.out = gemm->out.data + column * gemm->out.element_bytes,
                           .row_bytes = gemm->out.stride * gemm->out.element_bytes,
                           .bias = gemm->bias ? gemm->bias + column : NULL,
                           .outputs = weight->outputs,
                           .clamp = gemm->clamp,
                           .vectors = divide_up(MIN(weight->outputs - in_head, width), LANES),
                           .is_f32 = gemm->out.precision == PRECISION_F32,
                           .epilogue = gemm->epilogue};
}

/* A tile's outputs are a row apart, which no hardware foresees, and often in another core's cache. */
ALWAYS_INLINE void prefetch_output(struct output output, int rows) {
    for (int row = 0; row < rows; row++, output.out += output.row_bytes) {
        prefetch_for_writing(output.out, output.is_f32 ? PANEL_WIDTH * sizeof(float) : LINE_BYTES);
    }
}

ALWAYS_INLINE void finish_gated(struct output output, const float *sums, int rows, enum epilogue epilogue) {
    for (int row = 0; row < rows; row++, sums += PANEL_WIDTH, output.out += output.row_bytes) {
        vec gate = vec_load(sums);
        vec up = vec_load(sums + LANES);
        if (output.bias) {
            gate = vec_add(gate, vec_load(output.bias));
            up = vec_add(up, vec_load(output.bias + output.outputs));
        }
        if (output.clamp) {
            vec limit = vec_all(output.clamp->limit);
            vec alpha = vec_all(output.clamp->alpha);
            gate = vec_mul(vec_min(limit, gate), alpha);
            up = vec_min(limit, vec_max(vec_all(-output.clamp->limit), up));
            up = vec_div(vec_add(up, vec_all(output.clamp->up_offset)), alpha);
        }
        vec_store_operands((operand *)output.out, vec_mul(vec_activate(gate, epilogue), up));
    }
}

ALWAYS_INLINE void finish_plain(struct output output, const float *sums, int rows) {
    for (int first = 0; first < output.vectors * LANES; first += LANES) {
        char *out_row = output.out;
        for (int row = 0; row < rows; row++, out_row += output.row_bytes) {
            vec value = vec_load(sums + row * PANEL_WIDTH + first);
            if (output.bias) {
                value = vec_add(value, vec_load(output.bias + first));
            }
            if (output.is_f32) {
                float *out = (float *)out_row + first;
                vec_store(out, output.epilogue == EPILOGUE_ADD ? vec_add(vec_load(out), value) : value);
            } else {
                vec_store_operands((operand *)out_row + first, vec_activate(value, output.epilogue));
            }
        }
    }
}

ALWAYS_INLINE void finish_tile(struct output output, const float *sums, int rows) {
    if (output.epilogue == EPILOGUE_SILU_GATE) {
        finish_gated(output, sums, rows, EPILOGUE_SILU_GATE);
    } else if (output.epilogue == EPILOGUE_GELU_GATE) {
        finish_gated(output, sums, rows, EPILOGUE_GELU_GATE);
    } else {
        finish_plain(output, sums, rows);
    }
}
