/* An item is one block of rows times one panel. A thread's items run along the panels, so its rows stay in
 * its cache while the weights stream past. Rows that must be gathered or quantized first are copied by each
 * thread for itself, which costs about as much as one panel, and saves a barrier. */
#pragma once

#include "kernels/cpu/ops/epilogue.h"
#include "kernels/cpu/ops/panel_fp8.h"
#include "kernels/cpu/ops/panel_whole.h"
#include "kernels/cpu/ops/patches.h"

enum {
    ROW_BLOCK_BYTES = 256 << 10, /* about half of a core's own cache */
    FEWEST_BLOCK_ROWS = 48,      /* enough arithmetic to hide the reading of a panel */
    BEST_TILE_ROWS = 8,          /* fewer leave the dot products waiting for each other; more gain nothing */
    STREAM_AHEAD_BYTES = 8192,
    FEWEST_WIDENED_TILES = 3 /* that repay the widening of an FP8 panel in memory */
};

typedef void panel_kernel(const struct panel_work *work, int rows);

static panel_kernel *const PANEL_KERNELS[] = {
    [DTYPE_BF16] = multiply_bf16,
    [DTYPE_I8] = multiply_int8,
    [DTYPE_FP8] = multiply_fp8,
    [DTYPE_U4] = multiply_nibbles,
};

struct product_loop {
    struct bench *benches;
    uint64_t number;
    const struct product *products;
    int count;
};

struct row_block {
    const struct product *product;
    int first_row;
    int rows;
    int tiles;
};

static int first_row_of_tile(const struct row_block *block, int tile) {
    return block->first_row + part_start(block->rows, block->tiles, tile);
}

static const operand *input_row(const struct product *product, int row) {
    return activation_row(&product->in, product->sources ? product->sources[row] : row);
}

/* Other threads have just written many of the rows. A tile would wait for each of their lines in turn. */
static void *fetch_block(const struct row_block *block) {
    const struct activation *in = &block->product->in;
    void *first = activation_row(in, block->first_row);
    prefetch_span(first, block->rows * in->stride * sizeof(operand));
    return first;
}

static void *gather_block(struct scratch *scratch, const struct row_block *block) {
    const struct product *product = block->product;
    struct activation copy = scratch_activation(scratch, product->in, block->rows);
    for (int row = 0; row < block->rows; row++) {
        memcpy(activation_row(&copy, row), input_row(product, block->first_row + row),
               copy.width * sizeof(operand));
    }
    return copy.data;
}

static const operand *put_in_order(operand *ordered, const operand *row, const struct weight *weight) {
    for (int i = 0; i < weight->inputs; i++) {
        ordered[i] = row[weight->order[i]];
    }
    return ordered;
}

static void *quantize_block(struct scratch *scratch, const struct row_block *block) {
    const struct weight *weight = block->product->weight;
    size_t runs = matrix_runs(weight);
    size_t all_runs = block->rows * runs;
    struct byte_run *copy = scratch_take(scratch, all_runs * sizeof *copy + weight->inputs * sizeof(operand));
    operand *ordered = (operand *)(copy + all_runs);
    struct byte_run *next = copy;
    for (int tile = 0; tile < block->tiles; tile++) {
        int first = first_row_of_tile(block, tile);
        int rows = first_row_of_tile(block, tile + 1) - first;
        for (int row = 0; row < rows; row++) {
            const operand *in = input_row(block->product, first + row);
            quantize_row(next + row, rows, weight->order ? put_in_order(ordered, in, weight) : in,
                         weight->inputs);
        }
        next += rows * runs;
    }
    return copy;
}

/* The block's rows, as its weight's kernel takes them. */
static const char *rows_of_block(const struct row_block *block, struct bench *bench, uint64_t loop,
                                 int first_item) {
    const struct product *product = block->product;
    if (bench->loop != loop || bench->first_item != first_item) {
        bench->loop = loop;
        bench->first_item = first_item;
        if (matrix_is_whole(product->weight)) {
            bench->rows = quantize_block(&bench->copy, block);
        } else {
            bench->rows = product->sources ? gather_block(&bench->copy, block) : fetch_block(block);
        }
    }
    return bench->rows;
}

/* The work of a block's first tile. */
static struct panel_work begin_panel(const struct row_block *block, struct bench *bench, int panel) {
    const struct weight *weight = block->product->weight;
    struct panel_work work = {.in_stride = block->product->in.stride,
                              .inputs = weight->inputs,
                              .weight = weight,
                              .panel = matrix_panel(weight, panel),
                              .ahead_bytes = roundup(divide_up(LINE_BYTES, block->tiles), 2)};
    if (panel >= weight->packed_panels) {
        work.panel = matrix_pack_panel(scratch_take(&bench->widened, weight->panel_bytes), weight, panel);
    }
    /* One tile prefetches just ahead of itself. Several share out the next panel, to read at an even pace. */
    work.ahead = work.panel + (block->tiles == 1 ? STREAM_AHEAD_BYTES : weight->panel_bytes);
    if (weight->dtype == DTYPE_FP8 && block->tiles >= FEWEST_WIDENED_TILES) {
        work.widened = widen_fp8_panel(&bench->widened, weight, work.panel);
    }
    return work;
}

/* What adapters add to the block's rows, by their slots. */
static const float *terms_of_block(const struct row_block *block, struct bench *bench, int panel) {
    const struct product *product = block->product;
    float *terms = scratch_take(&bench->terms, product->rows * sizeof *terms * PANEL_WIDTH);
    multiply_patches(terms, product, block->first_row, block->first_row + block->rows, panel);
    return terms;
}

static void multiply_block(const struct row_block *block, struct bench *bench, const char *in, int panel) {
    const struct product *product = block->product;
    const struct weight *weight = product->weight;
    int head = weight->kind == WEIGHT_HEADS ? panel / weight->head_panels : 0;
    in += head * sizeof(operand) * weight->inputs;
    size_t row_bytes = matrix_is_whole(weight) ? matrix_runs(weight) * sizeof(struct byte_run)
                                               : product->in.stride * sizeof(operand);
    size_t tile_share = roundup(weight->panel_bytes / block->tiles, sizeof(bf16_pair));
    const float *terms = product->reductions ? terms_of_block(block, bench, panel) : NULL;
    struct panel_work work = begin_panel(block, bench, panel);
    _Alignas(LINE_BYTES) float sums[TILE_ROWS * PANEL_WIDTH];
    work.sums = sums;
    panel_kernel *kernel =
        matrix_panel_width(weight, panel) == LANES ? multiply_narrow : PANEL_KERNELS[weight->dtype];
    int first_row = block->first_row;
    struct outlet outlet = outlet_of_panel(product, panel, head);
    outlet.out += first_row * outlet.row_bytes;
    for (int tile = 0; tile < block->tiles; tile++) {
        int rows = first_row_of_tile(block, tile + 1) - first_row;
        work.in = in;
        prefetch_outlet(outlet, rows);
        kernel(&work, rows);
        if (terms) {
            add_terms(sums, terms, &product->reductions->by_adapter, first_row, rows);
        }
        finish_tile(outlet, sums, rows);
        outlet.out += rows * outlet.row_bytes;
        work.ahead += tile_share;
        in += rows * row_bytes;
        first_row += rows;
    }
}

static const struct product *product_of_item(const struct product_loop *loop, int item) {
    const struct product *found = loop->products;
    for (int count = loop->count; count > 1; count -= count / 2) {
        found += found[count / 2].first_item <= item ? count / 2 : 0;
    }
    return found;
}

static int count_tiles(const struct weight *weight, int rows) {
    if (matrix_is_whole(weight)) {
        return divide_up(rows, BYTE_TILE_ROWS);
    }
    return MAX(rows / BEST_TILE_ROWS, divide_up(rows, TILE_ROWS));
}

static void multiply_item(const void *task, int item, int thread) {
    const struct product_loop *loop = task;
    const struct product *product = product_of_item(loop, item);
    int index = (item - product->first_item) / product->weight->panel_count;
    int panel = (item - product->first_item) % product->weight->panel_count;
    struct row_block block = {product, part_start(product->rows, product->block_count, index)};
    block.rows = part_start(product->rows, product->block_count, index + 1) - block.first_row;
    block.tiles = count_tiles(product->weight, block.rows);
    struct bench *bench = &loop->benches[thread];
    multiply_block(&block, bench, rows_of_block(&block, bench, loop->number, item - panel), panel);
}

/* `sharers` is how many threads the product has to itself. */
static void cut_into_blocks(struct product *product, int sharers) {
    const struct weight *weight = product->weight;
    int block_rows = MAX(ROW_BLOCK_BYTES / (weight->inputs * (int)sizeof(operand)), FEWEST_BLOCK_ROWS);
    product->block_count = divide_up(product->rows, block_rows);
    if (product->rows >= sharers * FEWEST_BLOCK_ROWS) {
        /* Then a thread has the same rows in every operation, and finds them in its own cache. */
        product->block_count = roundup(product->block_count, sharers);
    }
}

static void multiply(struct multiplier *multiplier, struct product *products, int count) {
    int items = 0;
    for (struct product *product = products; product < products + count; product++) {
        cut_into_blocks(product, divide_up(threads_count(multiplier->threads), count));
        product->first_item = items;
        items += product->block_count * product->weight->panel_count;
    }
    struct product_loop loop = {multiplier->benches, ++multiplier->loops, products, count};
    threads_run(multiplier->threads, multiply_item, &loop, items);
}
