/* Runs forward passes: it sends the batch, and replays a CUDA graph if all of its rows are decode rows, or if
 * so many need logits that both extents have one bucket, as with drafted rows. */
#pragma once

#include "kernels/cuda/layout.cuh"
#include "kernels/cuda/staging.cuh"

struct passes {
    step common; /* the fields that no batch changes */
    step_limits limits;
    bool eager;
    const kv_pool *pool;
    staging batches;

    forward_pass *recorded_pass;
    void *recorded_model;
    /* By bucket, up to limits.spans; by whether any row has an adapter; and by whether attention merges. */
    cudaGraphExec_t (*graphs)[2][2];
};

/* The room that a batch needs for the block tables of one cache group. */
size_t passes_table_bytes(const passes *passes);

/* Makes room for batches. Called again when `pool` is set. */
void passes_reserve(passes *passes);
/* Takes a zeroed one. */
void passes_close(passes *passes);

void passes_submit(passes *passes, const batch *batch, forward_pass *pass, void *model);
