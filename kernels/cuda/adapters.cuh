/* Low-rank adapters: two more tiled products, over the rows that have one, grouped by adapter.
 *
 * An adapter's terms for one matrix become one pair. Their `a` are stacked, and `b` has a row for each stored
 * row of the matrix, with zeros outside its own term's columns. */
#pragma once

#include "kernels/cuda/staging.cuh"
#include "kernels/cuda/tiled.cuh"

constexpr int TILE_SIZES = 3;

/* Starts zeroed. */
struct adapters {
    int count; /* the highest that is loaded */
    int most_rank;
    scratch between; /* operand [rows, rank] */
    scratch sorted[2][TILE_SIZES];
    grouping groupings[2][TILE_SIZES]; /* by extent and size of tile */
    bool grouped[2][TILE_SIZES];       /* by the pass that is being issued */
    bool wanted;                       /* that pass may have rows with an adapter */
};

void adapters_load(gpu *gpu, staging *staging, adapters *adapters, weight *matrix, int adapter,
                   const low_rank *terms, int term_count);
void adapters_reserve(gpu *gpu, adapters *adapters, const step_limits *limits);

/* Before each pass is issued. `batch` is NULL if the pass is for any batch. */
void adapters_begin_pass(adapters *adapters, const batch *batch);

/* sums [rows, matrix->view.rows] += each row's terms. A row with no adapter is not touched. */
void adapters_add(step *step, adapters *adapters, float *sums, const activation *in, const weight *matrix);
