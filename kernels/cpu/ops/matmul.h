/* An item is one block of rows times one panel. A thread's items run along the panels, so its rows stay in
 * its cache while the weights stream past. */
#pragma once

#include "kernels/cpu/ops/tile.h"

enum {
    ROW_BLOCK_BYTES = 256 << 10, /* about half of a core's own cache */
    FEWEST_BLOCK_ROWS = 48,      /* enough arithmetic to hide the reading of a panel */
    STREAM_AHEAD_PAIRS = 2048
};

struct product {
    struct activation *out;
    const struct activation *in;
    const struct weight *weight;
    const float *bias;
    enum epilogue epilogue;
    int rows;
    int tile_count;
    int block_count;
};

ALWAYS_INLINE void multiply_tile(float *sums, const struct product *product, const operand *in,
                                 const bf16_pair *panel, const bf16_pair *ahead, size_t ahead_stride,
                                 int rows) {
    for (int first = 0; first < PANEL_WIDTH; first += tile_vectors(rows) * LANES) {
        struct columns columns = {.pairs = {panel + first, panel + first + LANES},
                                  .stride = PANEL_WIDTH,
                                  .ahead = {ahead + first, ahead + first + LANES},
                                  .ahead_stride = ahead_stride};
        struct tile tile;
        tile_clear(&tile, rows);
        tile_accumulate(&tile, in, product->in->stride, &columns, product->weight->inputs / 2, rows);
        tile_store(sums + first, PANEL_WIDTH, &tile, rows);
    }
}

ALWAYS_INLINE void finish_row(const struct product *product, const float *sums, int row, int panel) {
    void *out_row = activation_row(product->out, row);
    if (product->epilogue == EPILOGUE_SILU_GATE) {
        vec gate = vec_load(sums);
        vec silu = vec_div(gate, vec_add(vec_all(1), vec_exp(vec_sub(vec_all(0), gate))));
        vec_store_operands((operand *)out_row + panel * LANES, vec_mul(silu, vec_load(sums + LANES)));
        return;
    }
    for (int first = 0; first < PANEL_WIDTH; first += LANES) {
        int column = panel * PANEL_WIDTH + first;
        float *out = (float *)out_row + column;
        vec value = vec_load(sums + first);
        if (product->bias) {
            value = vec_add(value, vec_load(product->bias + column));
        }
        vec_store(out, product->epilogue == EPILOGUE_ADD ? vec_add(vec_load(out), value) : value);
    }
}

static void multiply_panel(const void *task, int item, int thread) {
    (void)thread;
    const struct product *product = task;
    const struct weight *weight = product->weight;
    int block = item / weight->panel_count;
    int panel = item % weight->panel_count;
    int first_tile = part_start(product->tile_count, product->block_count, block);
    int tiles = part_start(product->tile_count, product->block_count, block + 1) - first_tile;
    const bf16_pair *pairs = weight->panels + panel * panel_pairs(weight);

    /* One tile prefetches just ahead of itself. Several share out the next panel, to read at an even pace. */
    const bf16_pair *ahead = pairs + (tiles == 1 ? STREAM_AHEAD_PAIRS : panel_pairs(weight));
    size_t ahead_stride = divide_up(PANEL_WIDTH, tiles);
    for (int tile = 0; tile < tiles; tile++) {
        int first_row = part_start(product->rows, product->tile_count, first_tile + tile);
        int rows = part_start(product->rows, product->tile_count, first_tile + tile + 1) - first_row;
        _Alignas(LINE_BYTES) float sums[TILE_ROWS * PANEL_WIDTH];
        WITH_CONSTANT_ROWS(rows, multiply_tile, sums, product, activation_row(product->in, first_row), pairs,
                           ahead + panel_pairs(weight) * tile / tiles, ahead_stride)
        for (int row = 0; row < rows; row++) {
            finish_row(product, sums + row * PANEL_WIDTH, first_row + row, panel);
        }
    }
}

static void matmul(struct step *step, struct activation *out, const struct activation *in,
                   const struct weight *weight, const struct weight *bias, enum epilogue epilogue) {
    int rows = step_row_count(step, in);
    int block_rows = MAX(ROW_BLOCK_BYTES / (weight->inputs * (int)sizeof(operand)), FEWEST_BLOCK_ROWS);
    int block_count = divide_up(rows, block_rows);
    int threads = threads_count(step->threads);
    if (rows >= threads * FEWEST_BLOCK_ROWS) {
        /* Then a thread has the same rows in every operation, and finds them in its own cache. */
        block_count = roundup(block_count, threads);
    }
    struct product product = {.out = out,
                              .in = in,
                              .weight = weight,
                              .bias = bias ? bias->values : NULL,
                              .epilogue = epilogue,
                              .rows = rows,
                              .tile_count = divide_up(rows, TILE_ROWS),
                              .block_count = block_count};
    threads_run(step->threads, multiply_panel, &product, product.block_count * weight->panel_count);
}
