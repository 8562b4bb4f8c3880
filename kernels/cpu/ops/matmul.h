/* GEMM, and GEMV as its case of one row. A work item is one block of rows times one panel. A thread's items
 * run along the panels, so its rows stay in its cache while the weights stream past. Rows that must be
 * gathered or quantized first are copied by each thread for itself, which costs about as much as one panel,
 * and saves a barrier. */
#pragma once

#include "kernels/cpu/formats/panel_formats.h"
#include "kernels/cpu/ops/epilogue.h"
#include "kernels/cpu/ops/lora_expand.h"

enum {
    ROW_BLOCK_BYTES = 256 << 10, /* about half of a core's own cache */
    FEWEST_BLOCK_ROWS = 48,      /* enough arithmetic to hide the reading of a panel */
    BEST_TILE_ROWS = 8,          /* fewer leave the dot products waiting for each other; more gain nothing */
    STREAM_AHEAD_BYTES = 8192,
    FEWEST_WIDENED_TILES = 3 /* that repay the widening of a panel in memory */
};

struct gemm_loop {
    struct gemm_scratch *thread_scratch;
    uint64_t number;
    const struct gemm *gemms;
    int count;
};

struct row_block {
    const struct gemm *gemm;
    int first_row;
    int rows;
    int tiles;
    const struct weight *weight; /* the gemm's, or the piece of it that has the panel at hand */
    int first_panel;             /* of that piece */
};

static int first_row_of_tile(const struct row_block *block, int tile) {
    return block->first_row + part_start(block->rows, block->tiles, tile);
}

static const operand *input_row(const struct gemm *gemm, int row) {
    return activation_row(&gemm->in, gemm->sources ? gemm->sources[row] : row);
}

/* Other threads have just written many of the rows. A tile would wait for each of their lines in turn. */
static void *fetch_block(const struct row_block *block) {
    const struct activation *in = &block->gemm->in;
    void *first = activation_row(in, block->first_row);
    prefetch_span(first, block->rows * in->stride * sizeof(operand));
    return first;
}

static void *gather_block(struct scratch *scratch, const struct row_block *block) {
    const struct gemm *gemm = block->gemm;
    struct activation copy = scratch_activation(scratch, gemm->in, block->rows);
    for (int row = 0; row < block->rows; row++) {
        memcpy(activation_row(&copy, row), input_row(gemm, block->first_row + row),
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

ALWAYS_INLINE void quantize_operands(void *run, const operand *from, const struct weight_format *format) {
    if (format->layout) {
        quantize_block_run(run, vec_load_operands(from), vec_load_operands(from + LANES), format);
    } else {
        quantize_run(run, vec_load_operands(from), vec_load_operands(from + LANES));
    }
}

/* Its runs go `stride` bytes apart. */
static void quantize_row(char *runs, size_t stride, const operand *row, const struct weight *weight) {
    const struct weight_format *format = &WEIGHT_FORMATS[weight->dtype];
    int inputs = weight->inputs;
    int first = 0;
    for (; first + RUN_INPUTS <= inputs; first += RUN_INPUTS, runs += stride) {
        quantize_operands(runs, row + first, format);
    }
    if (first < inputs) {
        operand padded[RUN_INPUTS] = {0};
        memcpy(padded, row + first, (inputs - first) * sizeof *row);
        quantize_operands(runs, padded, format);
    }
}

static void *quantize_block(struct scratch *scratch, const struct row_block *block) {
    const struct weight *weight = block->weight;
    size_t run_bytes = weight->format->input_run_bytes;
    size_t row_bytes = matrix_runs(weight) * run_bytes;
    char *copy = scratch_take(scratch, block->rows * row_bytes + weight->inputs * sizeof(operand));
    operand *ordered = (operand *)(copy + block->rows * row_bytes);
    char *next = copy;
    for (int tile = 0; tile < block->tiles; tile++) {
        int first = first_row_of_tile(block, tile);
        int rows = first_row_of_tile(block, tile + 1) - first;
        for (int row = 0; row < rows; row++) {
            const operand *in = input_row(block->gemm, first + row);
            quantize_row(next + row * run_bytes, rows * run_bytes,
                         weight->order ? put_in_order(ordered, in, weight) : in, weight);
        }
        next += rows * row_bytes;
    }
    return copy;
}

/* The block's rows, as its weight's kernel takes them. */
static const char *rows_of_block(const struct row_block *block, struct gemm_scratch *own, uint64_t loop,
                                 int first_item) {
    const struct gemm *gemm = block->gemm;
    if (own->loop != loop || own->first_item != first_item) {
        own->loop = loop;
        own->first_item = first_item;
        if (block->weight->format->input_run_bytes > 0) {
            own->rows = quantize_block(&own->copy, block);
        } else {
            own->rows = gemm->sources ? gather_block(&own->copy, block) : fetch_block(block);
        }
    }
    return own->rows;
}

/* The work of a block's first tile. */
static struct panel_work begin_panel(const struct row_block *block, struct gemm_scratch *own, int panel) {
    const struct weight *weight = block->weight;
    struct panel_work work = {.in_stride = block->gemm->in.stride,
                              .inputs = weight->inputs,
                              .weight = weight,
                              .panel = matrix_panel(weight, panel),
                              .ahead_bytes = roundup(divide_up(LINE_BYTES, block->tiles), 2)};
    if (panel >= weight->packed_panels) {
        work.panel = matrix_pack_panel(scratch_take(&own->widened, weight->panel_bytes), weight, panel);
    }
    /* One tile prefetches just ahead of itself. Several share out the next panel, to read at an even pace. */
    work.ahead = work.panel + (block->tiles == 1 ? STREAM_AHEAD_BYTES : weight->panel_bytes);
    if (weight->format->widen && block->tiles >= FEWEST_WIDENED_TILES) {
        work.widened = weight->format->widen(&own->widened, weight, work.panel);
    }
    return work;
}

/* What adapters add to the block's rows, by their slots. */
static const float *terms_of_block(const struct row_block *block, struct gemm_scratch *own, int panel) {
    const struct gemm *gemm = block->gemm;
    float *terms = scratch_take(&own->terms, gemm->rows * sizeof *terms * PANEL_WIDTH);
    lora_expand(terms, gemm, block->first_row, block->first_row + block->rows, panel);
    return terms;
}

static void multiply_block(const struct row_block *block, struct gemm_scratch *own, const char *in,
                           int panel) {
    const struct gemm *gemm = block->gemm;
    const struct weight *weight = block->weight;
    int head = weight->kind == WEIGHT_HEADS ? panel / weight->head_panels : 0;
    in += head * sizeof(operand) * weight->inputs;
    size_t run_bytes = weight->format->input_run_bytes;
    size_t row_bytes = run_bytes > 0 ? matrix_runs(weight) * run_bytes : gemm->in.stride * sizeof(operand);
    size_t tile_share = roundup(weight->panel_bytes / block->tiles, sizeof(bf16_pair));
    const float *terms = gemm->lora_shrink ? terms_of_block(block, own, panel) : NULL;
    struct panel_work work = begin_panel(block, own, panel - block->first_panel);
    _Alignas(LINE_BYTES) float sums[MOST_TILE_ROWS * PANEL_WIDTH];
    work.sums = sums;
    /* The table has multiply_bf16 too, but one row on one thread measures 5% slower through it. */
    panel_kernel *kernel = matrix_panel_width(weight, panel - block->first_panel) == LANES ? multiply_narrow
                           : weight->run_bytes == 0                                        ? multiply_bf16
                                                    : weight->format->multiply;
    int first_row = block->first_row;
    struct output output = output_of_panel(gemm, panel, head);
    output.out += first_row * output.row_bytes;
    for (int tile = 0; tile < block->tiles; tile++) {
        int rows = first_row_of_tile(block, tile + 1) - first_row;
        work.in = in;
        prefetch_output(output, rows);
        kernel(&work, rows);
        if (terms) {
            add_terms(sums, terms, &gemm->lora_shrink->by_adapter, first_row, rows);
        }
        finish_tile(output, sums, rows);
        output.out += rows * output.row_bytes;
        work.ahead += tile_share;
        in += rows * row_bytes;
        first_row += rows;
    }
}

static const struct gemm *gemm_of_item(const struct gemm_loop *loop, int item) {
    const struct gemm *found = loop->gemms;
    for (int count = loop->count; count > 1; count -= count / 2) {
        found += found[count / 2].first_item <= item ? count / 2 : 0;
    }
    return found;
}

static int count_tiles(const struct weight *weight, int rows) {
    if (weight->format->tile_rows > 0) {
        return divide_up(rows, weight->format->tile_rows);
    }
    return MAX(rows / BEST_TILE_ROWS, divide_up(rows, TILE_ROWS));
}

static void find_piece(struct row_block *block, int panel) {
    const struct weight *const *piece = block->gemm->weight->pieces;
    for (; *piece && panel >= block->first_panel + (*piece)->panel_count; piece++) {
        block->first_panel += (*piece)->panel_count;
    }
    block->weight = *piece ? *piece : block->gemm->weight;
}

static void multiply_item(const void *task, int item, int thread) {
    const struct gemm_loop *loop = task;
    const struct gemm *gemm = gemm_of_item(loop, item);
    int index = (item - gemm->first_item) / gemm->weight->panel_count;
    int panel = (item - gemm->first_item) % gemm->weight->panel_count;
    struct row_block block = {gemm, part_start(gemm->rows, gemm->block_count, index)};
    block.rows = part_start(gemm->rows, gemm->block_count, index + 1) - block.first_row;
    find_piece(&block, panel);
    block.tiles = count_tiles(block.weight, block.rows);
    struct gemm_scratch *own = &loop->thread_scratch[thread];
    multiply_block(&block, own, rows_of_block(&block, own, loop->number, item - panel + block.first_panel),
                   panel);
}

/* `sharers` is how many threads the matmul has to itself. */
static void cut_into_blocks(struct gemm *gemm, int sharers) {
    const struct weight *weight = gemm->weight;
    int block_rows = MAX(ROW_BLOCK_BYTES / (weight->inputs * (int)sizeof(operand)), FEWEST_BLOCK_ROWS);
    gemm->block_count = divide_up(gemm->rows, block_rows);
    if (gemm->rows >= sharers * FEWEST_BLOCK_ROWS) {
        /* Then a thread has the same rows in every operation, and finds them in its own cache. */
        gemm->block_count = roundup(gemm->block_count, sharers);
    }
}

static void multiply(struct gemm_state *state, struct gemm *gemms, int count) {
    int items = 0;
    for (struct gemm *gemm = gemms; gemm < gemms + count; gemm++) {
        cut_into_blocks(gemm, divide_up(threads_count(state->threads), count));
        gemm->first_item = items;
        items += gemm->block_count * gemm->weight->panel_count;
    }
    struct gemm_loop loop = {state->thread_scratch, ++state->loops, gemms, count};
    threads_run(state->threads, multiply_item, &loop, items);
}
