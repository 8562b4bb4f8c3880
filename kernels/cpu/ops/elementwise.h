/* kernels/elementwise.h. */
#pragma once

#include "kernels/cpu/ops/columns.h"
#include "kernels/cpu/ops/epilogue.h"

struct elementwise_task {
    struct activation *out;
    const struct elementwise *args;
};

ALWAYS_INLINE vec vec_tanh(vec value) {
    vec square = vec_mul(value, value);
    vec series = vec_fma(vec_fma(vec_all(TANH_C7), square, vec_all(TANH_C5)), square, vec_all(TANH_C3));
    vec near = vec_mul(value, vec_fma(series, square, vec_all(1)));
    vec far = vec_sub(vec_times_sigmoid(vec_all(2), vec_add(value, value)), vec_all(1));
    return vec_select(vec_less(square, vec_all(TANH_SERIES_LIMIT * TANH_SERIES_LIMIT)), near, far);
}

/* function_apply in each lane. */
ALWAYS_INLINE vec vec_function(enum function function, vec value) {
    switch (function) {
    case FUNCTION_SIGMOID:
        return vec_times_sigmoid(vec_all(1), value);
    case FUNCTION_SILU:
        return vec_times_sigmoid(value, value);
    case FUNCTION_GELU:
        return vec_activate(value, EPILOGUE_GELU);
    case FUNCTION_TANH:
        return vec_tanh(value);
    default:
        return value;
    }
}

/* An input, from some column up to the end of that column's run. */
struct input_run {
    const void *row; /* NULL if `constant` stands for every column */
    bool is_f32;
    int first;
    vec constant;
};

/* Also shortens `count` to what is left of the run. */
ALWAYS_INLINE struct input_run input_run_at(const struct column_range *columns, int row, int index,
                                            int *count, float absent) {
    if (!columns->of) {
        return (struct input_run){.constant = vec_all(absent)};
    }
    struct input_run run = {activation_row(columns->of, row), columns->of->precision == PRECISION_F32,
                            columns_place(columns, index)};
    if (columns->run > 0) {
        *count = MIN(*count, columns->run - index % columns->run);
    }
    if (columns->broadcasts) {
        return (struct input_run){.constant =
                                      vec_all(vec_first(load_columns(run.row, run.is_f32, run.first, 1)))};
    }
    return run;
}

ALWAYS_INLINE vec input_run_load(const struct input_run *run, int offset, int count) {
    return run->row ? load_columns(run->row, run->is_f32, run->first + offset, count) : run->constant;
}

static void elementwise_row(const void *task, int row) {
    const struct activation *out = ((const struct elementwise_task *)task)->out;
    const struct elementwise args = *((const struct elementwise_task *)task)->args;
    int width = args.width > 0 ? args.width : out->width;
    bool is_f32 = out->precision == PRECISION_F32;
    void *out_row = activation_row(out, row);
    vec inner = vec_all(elementwise_factor(args.inner));
    vec outer = vec_all(elementwise_factor(args.factor));
    for (int index = 0, count = 0; index < width; index += count) {
        count = width - index;
        const struct input_run a = input_run_at(&args.a, row, index, &count, 0);
        const struct input_run b = input_run_at(&args.b, row, index, &count, 1);
        struct input_run scale = {.constant = vec_all(args.scale ? args.scale->values[0] : 1)};
        if (args.scale && args.scale->outputs > 1) {
            scale = (struct input_run){args.scale->values, true, index};
        }
        for (int i = 0; i < count; i += LANES) {
            int column = args.first_output + index + i;
            vec argument = vec_mul(input_run_load(&a, i, count - i), inner);
            vec other = input_run_load(&b, i, count - i);
            if (args.limit > 0) {
                argument = vec_min(vec_all(args.limit), argument);
                other =
                    args.b.of ? vec_min(vec_all(args.limit), vec_max(vec_all(-args.limit), other)) : other;
            }
            vec value = vec_mul(vec_mul(vec_function(args.function, argument), outer), other);
            value = vec_mul(value, input_run_load(&scale, i, count - i));
            if (args.adds) {
                value = vec_add(load_columns(out_row, true, column, count - i), value);
            }
            store_columns(out_row, is_f32, column, count - i, value);
        }
    }
}

static void elementwise(struct step *step, struct activation *out, const struct elementwise *args) {
    struct elementwise_task task = {out, args};
    step_each_row(step, elementwise_row, &task, step_row_count(step, out));
}
