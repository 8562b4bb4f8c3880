/* The second half of the adapters' terms, for a block of rows and one panel. */
#pragma once

#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/ops/panel.h"

/* Rows of one adapter, and where their terms go. */
struct patching {
    float *terms; /* [row - first_row][PANEL_WIDTH] */
    int first_row;
    const int32_t *rows;
    const operand *reduced;
    size_t reduced_stride;
    const struct patch *patch;
};

ALWAYS_INLINE void multiply_patch_tile(const struct patching *patching, int rows) {
    const struct patch *patch = patching->patch;
    vec sums[TILE_ROWS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        sums[row] = vec_all(0);
    }
    for (int pair = 0; pair < patch->rank / 2; pair++) {
        const operand *in = patching->reduced + patch->first + 2 * pair;
        UNROLLED
        for (int phase = 0; phase < DOT_PHASES; phase++) {
            factor columns = factor_of_pairs(patch->pairs + pair * LANES, phase);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                factor repeated = factor_of_operands(in + row * patching->reduced_stride, phase);
                sums[row] = vec_dot(sums[row], repeated, columns);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        vec_store(patching->terms + (patching->rows[row] - patching->first_row) * PANEL_WIDTH, sums[row]);
    }
}

NEVER_INLINE void multiply_patch(const struct patching *patching, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_patch_tile, patching)
}

/* terms [end_row - first_row][PANEL_WIDTH], in the rows that have an adapter. */
static void multiply_patches(float *terms, const struct product *product, int first_row, int end_row,
                             int panel) {
    const struct reductions *reductions = product->reductions;
    const struct grouping *grouping = &reductions->by_adapter;
    for (int i = 0; i < reductions->adapter_count; i++) {
        int adapter = reductions->adapters[i];
        const struct patch *patches = product->weight->adapters[adapter].patches + panel * PANEL_VECTORS;
        int end = grouping_slot_from(grouping, adapter, end_row);
        for (int slot = grouping_slot_from(grouping, adapter, first_row); slot < end; slot += TILE_ROWS) {
            for (int vector = 0; vector < PANEL_VECTORS; vector++) {
                struct patching patching = {.terms = terms + vector * LANES,
                                            .first_row = first_row,
                                            .rows = grouping->sources + slot,
                                            .reduced = activation_row(&reductions->reduced, slot),
                                            .reduced_stride = reductions->reduced.stride,
                                            .patch = &patches[vector]};
                multiply_patch(&patching, MIN(end - slot, TILE_ROWS));
            }
        }
    }
}

/* Inlined, because gcc drops a call to a function that only prefetches. */
ALWAYS_INLINE void prefetch_patches(const struct product *product, int panel) {
    const struct reductions *reductions = product->reductions;
    for (int i = 0; i < reductions->adapter_count; i++) {
        const struct patch *patches = product->weight->adapters[reductions->adapters[i]].patches;
        for (int vector = panel * PANEL_VECTORS; vector < (panel + 1) * PANEL_VECTORS; vector++) {
            prefetch_span(patches[vector].pairs, patches[vector].rank * sizeof(uint16_t) * LANES);
        }
        prefetch_weights(patches + (panel + 2) * PANEL_VECTORS);
    }
}

/* A row without an adapter is left alone, so that it has the bits of the base. */
static void add_terms(float *sums, const float *terms, const int32_t *adapters, int rows) {
    for (int row = 0; row < rows; row++) {
        for (int i = row * PANEL_WIDTH; adapters[row] > 0 && i < (row + 1) * PANEL_WIDTH; i += LANES) {
            vec_store(sums + i, vec_add(vec_load(sums + i), vec_load(terms + i)));
        }
    }
}
