/* Kernel fusion. An operation that the next one may be able to do inside its own kernel launches nothing, and
 * leaves its arguments here. The next operation takes them over or flushes them, and so does the end of the
 * pass. Either way, every activation ends up with the same bits. */
#pragma once

#include "kernels/cuda/norm.cuh"

/* What is done to each row between two matmuls: the first one's epilogue, a norm, and rounding to FP8 for the
 * second. Any of them that follow each other are one kernel. */

/* Takes a matmul's sums from memory through its epilogue. */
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

struct deferred_rope {
    activation *queries; /* NULL if there is none */
    kv_pool *pool;
    int layer;
    const activation *qkv;
    struct rope_args rope_args;
};

/* Starts zeroed, and holds one of the two at most. */
struct deferred {
    row_work rows;
    deferred_rope rope;
};

void rope_launch(step *step, const deferred_rope *rope);

/* The row work, for an operation to add itself to. Whatever else had been deferred is launched. */
row_work *deferred_row_work(step *step, extent extent);

/* Launches all that has been deferred. */
void deferred_flush(step *step);
