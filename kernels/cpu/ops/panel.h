/* A tile of operands times one panel of bf16, and what the kernels for other types share with it. */
#pragma once

#include "kernels/cpu/ops/tile.h"

struct panel_work {
    float *sums; /* [rows][PANEL_WIDTH] the result */
    const void *in;
    size_t in_stride;
    int inputs;
    const struct weight *weight;
    const char *panel;
    const bf16_pair *widened; /* an FP8 panel as bf16, or NULL */
    const char *ahead;        /* what to prefetch, and how far to move on for each cache line of the panel */
    size_t ahead_bytes;
};

ALWAYS_INLINE void prefetch_weights(const void *line) {
    __builtin_prefetch(line, 0, 2);
}

ALWAYS_INLINE void prefetch_span(const void *start, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += LINE_BYTES) {
        prefetch_weights((const char *)start + offset);
    }
}

ALWAYS_INLINE void multiply_bf16_tile(const struct panel_work *work, int rows) {
    const bf16_pair *panel = (const bf16_pair *)work->panel;
    const bf16_pair *ahead = (const bf16_pair *)work->ahead;
    for (int first = 0; first < PANEL_WIDTH; first += tile_vectors(rows) * LANES) {
        struct columns columns = {.pairs = {panel + first, panel + first + LANES},
                                  .stride = PANEL_WIDTH,
                                  .ahead = {ahead + first, ahead + first + LANES},
                                  .ahead_stride = PANEL_VECTORS * work->ahead_bytes / sizeof *ahead};
        struct tile tile;
        tile_clear(&tile, rows);
        tile_accumulate(&tile, work->in, work->in_stride, &columns, work->inputs / 2, rows);
        tile_store(work->sums + first, PANEL_WIDTH, &tile, rows);
    }
}

NEVER_INLINE void multiply_bf16(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_bf16_tile, work)
}
