/* How the CPU back end lays out weights. */
#pragma once

#include "base/memory.h"
#include "kernels/cpu/path.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_WIDTH = PANEL_VECTORS * LANES
};

/* A matrix is panels [panel_count][inputs / 2][PANEL_WIDTH], with zeros past its last output. A gated
 * matrix's panel has 16 outputs of the gate, then the same 16 of the up matrix. */
struct weight {
    int outputs;
    int inputs;
    int panel_count;
    bf16_pair *panels;
    float *values; /* a vector's, with zeros up to a multiple of PANEL_WIDTH */
};

static inline size_t panel_pairs(const struct weight *matrix) {
    return (size_t)matrix->inputs / 2 * PANEL_WIDTH;
}
