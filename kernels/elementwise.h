/* The general operation on rows, for C and for CUDA C++: gates, products, scales, soft caps and copies. */
#pragma once

#include <stdbool.h>

#include "kernels/scalar_math.h"

struct activation;
struct weight;

enum function {
    FUNCTION_IDENTITY,
    FUNCTION_SIGMOID,
    FUNCTION_SILU,
    FUNCTION_GELU, /* in the form with tanh */
    FUNCTION_TANH,
};

/* Some columns of an activation of any precision, so that a part of a fused projection needs no copy. */
struct column_range {
    const struct activation *of;
    int first;
    /* Unless `run` is 0, they are runs of that many columns, which start `stride` apart. A stride of 0
     * repeats the first run. */
    int run;
    int stride;
    bool broadcasts; /* a run's first value stands for all of it */
};

/* out[first_output + c] = function(a[c] * inner) * factor * b[c] * scale[c], for each c below `width`. The
 * other columns of `out` stay as they are. `a` and `b` have the extent of `out`, and may be the very columns
 * that are written. */
struct elementwise {
    struct column_range a; /* of NULL: the result is 0 */
    struct column_range b; /* of NULL: 1 */
    enum function function;
    float inner;                /* 0 stands for 1 */
    float factor;               /* likewise */
    const struct weight *scale; /* a vector of `width` values or of one, or NULL */
    int first_output;
    int width;   /* 0: that of `out` */
    bool adds;   /* to an f32 `out` */
    float limit; /* unless 0, the most that the function is given, and that b's magnitude counts for */
};

/* The activation's column that is column `index` of these. */
SHARED_FUNCTION int columns_place(const struct column_range *columns, int index) {
    if (columns->run == 0) {
        return columns->first + index;
    }
    int run = index / columns->run;
    return columns->first + run * columns->stride + (columns->broadcasts ? 0 : index - run * columns->run);
}

SHARED_FUNCTION float elementwise_factor(float given) {
    return given == 0 ? 1.0F : given;
}

/* Near 0, where tanh by way of exp would lose its digits, it is x * (1 + s * (C3 + s * (C5 + s * C7))) for s
 * = x * x. */
#define TANH_SERIES_LIMIT 0.2F
#define TANH_C3 (-1.0F / 3)
#define TANH_C5 (2.0F / 15)
#define TANH_C7 (-17.0F / 315)

SHARED_FUNCTION float function_apply(enum function function, float value) {
    float square = value * value;
    switch (function) {
    case FUNCTION_SIGMOID:
        return 1.0F / (1.0F + math_exp(-value));
    case FUNCTION_SILU:
        return math_silu(value);
    case FUNCTION_GELU:
        return math_gelu(value);
    case FUNCTION_TANH:
        return square < TANH_SERIES_LIMIT * TANH_SERIES_LIMIT
                   ? value * fmaf(fmaf(fmaf(TANH_C7, square, TANH_C5), square, TANH_C3), square, 1.0F)
                   : 2.0F / (1.0F + math_exp(-2.0F * value)) - 1.0F;
    default:
        return value;
    }
}
