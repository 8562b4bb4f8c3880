/* Kernel fusion. An operation that the next one may be able to do inside its own kernel launches nothing, and
 * leaves its arguments here. The next operation takes them over or flushes them, and so does the end of the
 * pass. Either way, every activation ends up with the same bits. */
#pragma once

#include "kernels/cuda/row_work.cuh"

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
    deferred_rope rope_args;
};

void rope_launch(step *step, const deferred_rope *rope_args);

/* The row work, for an operation to add itself to. Whatever else had been deferred is launched. */
row_work *deferred_row_work(step *step, extent extent);

/* Launches all that has been deferred. */
void deferred_flush(step *step);
