/* LoRA adapters: two more tiled GEMMs, shrink and expand, over the rows that have one, grouped by adapter.
 *
 * An adapter's terms for one matrix become one pair. Their `a` are stacked, and `b` has a row for each stored
 * row of the matrix, with zeros outside its own term's columns. An `a` has too few rows to occupy the GPU, so
 * a long one is cut into pieces of its inputs, which have their own blocks and are then added in order. */
#pragma once

#include "kernels/cuda/staging.cuh"
#include "kernels/cuda/tiled_gemm.cuh"

constexpr int TILE_SIZES = 3;

/* Starts zeroed. */
struct lora {
    int count; /* the highest that is loaded */
    int most_rank;
    int most_split_rank;
    scratch pieces; /* f32 [rows, pieces, rank] */
    scratch shrunk; /* operand [rows, rank] */
    scratch sorted[2][TILE_SIZES];
    grouping groupings[2][TILE_SIZES]; /* by extent and size of tile */
    bool grouped[2][TILE_SIZES];       /* by the pass that is being issued */
    bool wanted;                       /* that pass may have rows with an adapter */
};

void lora_load(gpu *gpu, staging *staging, lora *lora, weight *matrix, int adapter, const lora_term *terms,
               int term_count);
void lora_reserve(gpu *gpu, lora *lora, const step_limits *limits);

bool lora_are_used(const lora *lora, const batch *batch);

/* Before each pass is issued. Unless `wanted`, it launches nothing for adapters. */
void lora_begin_pass(lora *lora, bool wanted);

/* sums [rows, matrix->view.rows] += each row's terms. A row with no adapter is not touched. */
void lora_add(step *step, lora *lora, const destination &sums, const activation *in, const weight *matrix);
