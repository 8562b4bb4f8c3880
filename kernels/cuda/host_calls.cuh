/* What add_from_host needs: memory that both sides reach, and its arguments for as long as a graph may run.
 * They are made when a pass first asks, which is never while it is being recorded. */
#pragma once

#include "kernels/cuda/gpu.cuh"

/* Starts zeroed. */
struct host_calls {
    int most_rows;
    scratch pinned; /* the row count, and then `in`, `scores` and `out` */
    struct host_call *calls;
};

/* Once the GPU has finished. */
void host_calls_close(host_calls *calls);
