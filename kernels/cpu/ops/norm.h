/* RMSNorm and LayerNorm. */
#pragma once

#include "kernels/cpu/step.h"
#include "kernels/cpu/vector/vec_math.h"

struct norm_task {
    struct activation *out;
    const struct activation *in;
    const struct norm *norm;
};

ALWAYS_INLINE vec mean_of(const float *in, int width) {
    vec sum = vec_all(0);
    for (int i = 0; i < width; i += LANES) {
        sum = vec_add(sum, vec_select(first_lanes(width - i), vec_load(in + i), vec_all(0)));
    }
    return vec_all(vec_sum(sum) / (float)width);
}

/* One over the root of the mean square distance from `centre`. */
ALWAYS_INLINE vec inverse_rms(const float *in, int width, vec centre, float epsilon) {
    vec squares = vec_all(0);
    for (int i = 0; i < width; i += LANES) {
        vec value = vec_select(first_lanes(width - i), vec_sub(vec_load(in + i), centre), vec_all(0));
        squares = vec_fma(value, value, squares);
    }
    return vec_all(1 / sqrtf(vec_sum(squares) / (float)width + epsilon));
}

/* For a norm without a bias, over whole vectors. */
ALWAYS_INLINE void rms_norm_head(float *out, const float *in, int size, const struct norm *norm) {
    vec inverse = inverse_rms(in, size, vec_all(0), norm->epsilon);
    const float *scale = norm->scale->values;
    for (int i = 0; i < size; i += LANES) {
        vec_store(out + i, vec_mul(vec_mul(vec_load(in + i), inverse), vec_load(scale + i)));
    }
}

static void normalise_row(const void *task, int row) {
    const struct norm_task *norm_task = task;
    const float *in = activation_row(norm_task->in, row);
    int width = norm_task->in->width;
    const float *scale = norm_task->norm->scale->values;
    const float *bias = norm_task->norm->bias ? norm_task->norm->bias->values : NULL;
    vec centre = bias ? mean_of(in, width) : vec_all(0);
    vec inverse = inverse_rms(in, width, centre, norm_task->norm->epsilon);
    bool adds = norm_task->out->precision == PRECISION_F32;
    void *out = activation_row(norm_task->out, row);
    for (int i = 0; i < width; i += LANES) {
        vec value = vec_mul(vec_mul(vec_sub(vec_load(in + i), centre), inverse), vec_load(scale + i));
        if (bias) {
            value = vec_add(value, vec_load(bias + i));
        }
        if (adds) {
            vec_store((float *)out + i, vec_add(vec_load((float *)out + i), value));
        } else {
            vec_store_operands((operand *)out + i, value);
        }
    }
}

static void normalise(struct step *step, struct activation *out, const struct activation *in,
                      const struct norm *norm) {
    struct norm_task norm_task = {out, in, norm};
    step_each_row(step, normalise_row, &norm_task, step_row_count(step, in));
}
