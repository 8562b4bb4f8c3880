#pragma once

#include "kernels/cpu/step.h"
#include "kernels/cpu/vector/functions.h"

struct norming {
    struct activation *out;
    const struct activation *in;
    const float *scale;
    float epsilon;
};

static void normalise_row(const void *task, int row) {
    const struct norming *norming = task;
    const float *in = activation_row(norming->in, row);
    int width = norming->in->width;
    vec squares = vec_all(0);
    for (int i = 0; i < width; i += LANES) {
        vec value = vec_select(first_lanes(width - i), vec_load(in + i), vec_all(0));
        squares = vec_fma(value, value, squares);
    }
    vec inverse = vec_all(1 / sqrtf(vec_sum(squares) / (float)width + norming->epsilon));
    operand *out = activation_row(norming->out, row);
    const float *scale = norming->scale;
    for (int i = 0; i < width; i += LANES) {
        vec_store_operands(out + i, vec_mul(vec_mul(vec_load(in + i), inverse), vec_load(scale + i)));
    }
}

static void normalise(struct step *step, struct activation *out, const struct activation *in,
                      const struct norm *norm) {
    struct norming norming = {out, in, norm->scale->values, norm->epsilon};
    step_each_row(step, normalise_row, &norming, step_row_count(step, in));
}
