/* What is done to each row between two products: the first one's epilogue, a norm, and rounding to FP8 for
 * the second. Any of them that follow each other are one kernel. */
#pragma once

#include "kernels/cuda/norm.cuh"

/* Takes a product's sums from memory through its epilogue. */
struct epilogue_arguments {
    destination out; /* its data is NULL if there is none to do */
    const void *sums;
    dtype sums_type;
    const float *row_scales; /* NULL unless the sums are of FP8 by FP8 */
    const quad *column_scales;
};

/* Makes an FP8 copy of each row, with a scale of its own, packed as a matrix's row is. */
struct quantize_arguments {
    uint32_t *out; /* NULL if there is none to make */
    float *scales;
    activation in;
};

/* Starts zeroed. */
struct row_work {
    enum extent extent;
    epilogue_arguments epilogue;
    norm_arguments norm;
    quantize_arguments quantize;
};

/* Launches whatever it holds. */
void row_work_launch(step *step, const row_work *work);
