/* The sampler's host side: it sends the rows' settings, launches the kernels that they need, and brings back
 * the samples. */
#pragma once

#include "kernels/cuda/layout.cuh"
#include "kernels/cuda/staging.cuh"

struct sampler {
    struct gpu *gpu;
    int most_rows;
    int vocabulary; /* the widest that it has room for */
    staging requests;
    struct slice *slices;
    struct selection *selections;
    sample_result *samples; /* on the device, where the next step reads its tokens */
    sample_result *pinned_samples;
    cudaEvent_t sampled;
    int row_count;
};

void sampler_open(sampler *sampler, gpu *gpu, int most_rows);
/* Takes a zeroed one. */
void sampler_close(sampler *sampler);

/* Makes room for logits of this width. */
void sampler_widen(sampler *sampler, int vocabulary);

void sampler_submit(sampler *sampler, activation *logits, const sample_row *rows, int row_count);
void sampler_wait(sampler *sampler, sample_result *results);
