/* RMSNorm and LayerNorm. */
#pragma once

#include "kernels/cpu/ops/columns.h"

struct norm_task {
    struct activation *out;
    const struct activation *in;
    const struct norm *norm;
};

ALWAYS_INLINE vec mean_of(const float *in, int width) {
    vec sum = vec_all(0);
    for (int i = 0; i < width; i += LANES) {
        sum = vec_add(sum, load_floats(in + i, width - i));
    }
    return vec_all(vec_sum(sum) / (float)width);
}

/* One over the root of the mean square distance from `centre`. */
ALWAYS_INLINE vec inverse_rms(const float *in, int width, vec centre, float epsilon) {
    vec squares = vec_all(0);
    for (int i = 0; i < width; i += LANES) {
        vec value =
            vec_select(first_lanes(width - i), vec_sub(load_floats(in + i, width - i), centre), vec_all(0));
        squares = vec_fma(value, value, squares);
    }
    return vec_all(1 / sqrtf(vec_sum(squares) / (float)width + epsilon));
}

/* For a norm without a bias, over whole vectors. */
ALWAYS_INLINE void rms_norm_head(float *out, const float *in, int size, const struct norm *norm) {
    vec inverse = inverse_rms(in, size, vec_all(0), norm->epsilon);
    const float *scale = norm->scale ? norm->scale->values : NULL;
    for (int i = 0; i < size; i += LANES) {
        vec value = vec_mul(vec_load(in + i), inverse);
        vec_store(out + i, scale ? vec_mul(value, vec_load(scale + i)) : value);
    }
}

static void normalise_row(const void *task, int row) {
    const struct norm_task *norm_task = task;
    const struct norm norm = *norm_task->norm;
    int width = norm.width > 0 ? norm.width : norm_task->out->width;
    int group = norm.group > 0 ? norm.group : width;
    bool is_f32 = norm_task->out->precision == PRECISION_F32;
    void *out = activation_row(norm_task->out, row);
    const float *bias = norm.bias ? norm.bias->values : NULL;
    for (int first = 0; first < width; first += group) {
        const float *in = (const float *)activation_row(norm_task->in, row) + norm.first_input + first;
        const float *scale =
            norm.scale ? norm.scale->values + (norm.scale->outputs > group ? first : 0) : NULL;
        vec centre = bias ? mean_of(in, group) : vec_all(0);
        vec inverse = inverse_rms(in, group, centre, norm.epsilon);
        for (int i = 0; i < group; i += LANES) {
            int count = group - i;
            int column = norm.first_output + first + i;
            vec value = vec_mul(vec_sub(load_floats(in + i, count), centre), inverse);
            if (scale) {
                value = vec_mul(value, load_floats(scale + i, count));
            }
            if (bias) {
                value = vec_add(value, load_floats(bias + i, count));
            }
            if (is_f32 && !norm.stores) {
                value = vec_add(load_columns(out, true, column, count), value);
            }
            store_columns(out, is_f32, column, count, value);
        }
    }
}

static void normalise(struct step *step, struct activation *out, const struct activation *in,
                      const struct norm *norm) {
    struct norm_task norm_task = {out, in, norm};
    step_each_row(step, normalise_row, &norm_task, step_row_count(step, in));
}
