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

/* That of the back end under test. The reference's operands are bf16. */
struct arithmetic {
    enum dtype operand;
    enum quantization_method weights;
    bool kv_fp8;
    int head_size;
};

struct tolerance tolerance_of(const struct operation *operation, const struct arithmetic *arithmetic);

/* How much of the tolerance [rows, width] values use: over 1, or NaN, if they break it. */
double tolerance_used(const struct tolerance *tolerance, const float *actual, const float *expected, int rows,
                      int width);

/* Whether the back ends may round the operation's `in` apart, by enough to hide a fault of several percent.
 */
bool tolerance_needs_fitted_inputs(const struct operation *operation, const struct arithmetic *arithmetic);

/* Moves a row to nearby values that both operand types hold, as does e4m3 with a scale a row. */
void tolerance_fit_inputs(float *row, int width);
