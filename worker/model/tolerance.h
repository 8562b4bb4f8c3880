/* How far two sound back ends may differ on one operation, when both are given the same inputs. */
#pragma once

#include "model/model.h"
#include "model/trace.h"

struct tolerance {
    const char *name; /* of the operation, for messages */
    /* The most that the differences' root mean square may be, as a share of the values' typical size. */
    double overall;
    double element; /* for one difference, as a share of the value's size plus the typical size */
};

struct tolerance tolerance_of(const struct operation *operation, enum quantization_method method,
                              bool kv_fp8);

/* How much of the tolerance [rows, width] values use: over 1, or NaN, if they break it. */
double tolerance_used(const struct tolerance *tolerance, const float *actual, const float *expected, int rows,
                      int width);

/* A GPU may round the inputs of an FP8 product to e4m3 with a scale a row, which would hide any fault of less
 * than several percent. This moves a row to nearby values that such rounding leaves as they are, and that
 * both operand types hold. */
void tolerance_fit_to_fp8(float *row, int width);
