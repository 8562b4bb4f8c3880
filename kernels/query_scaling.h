/* Queries that grow with their position, so that attention stays sharp over a long context (Llama 4's
 * attention temperature). For C and for CUDA C++. */
#pragma once

#include "kernels/scalar_math.h"

/* Zeroed, it scales nothing. */
struct query_scaling {
    float beta;
    int32_t period; /* in positions */
};

/* 1 + beta * ln(1 + the number of whole periods before the position). */
SHARED_FUNCTION float query_scaling_at(struct query_scaling scaling, int32_t position) {
    int32_t periods = scaling.period > 0 ? position / scaling.period : 0;
    return periods > 0 ? fmaf(scaling.beta, math_log((float)(1 + periods)), 1.0F) : 1.0F;
}
