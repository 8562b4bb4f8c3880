/* The second half of the adapters' terms, for a block of rows and one panel. */
#pragma once

#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/ops/panel.h"

enum {
    PATCHES_AHEAD_BYTES = 2048 /* an adapter's patches are one stream */
};

static void multiply_patch(float *terms, const struct patch *patch, const struct activation *reduced,
                           int slot, int rows) {
    struct panel_work work = {.sums = terms + slot * PANEL_WIDTH,
                              .in = (const operand *)activation_row(reduced, slot) + patch->first,
                              .in_stride = reduced->stride,
                              .inputs = patch->rank,
                              .panel = (const char *)patch->pairs,
                              .ahead = (const char *)patch->pairs + PATCHES_AHEAD_BYTES,
                              .ahead_bytes = LINE_BYTES};
    multiply_narrow(&work, rows);
}

/* Fills terms [slot][PANEL_WIDTH] for those of the rows that have an adapter. */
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
                multiply_patch(terms + vector * LANES, &patches[vector], &reductions->reduced, slot,
                               MIN(end - slot, TILE_ROWS));
            }
        }
    }
}

/* A row without an adapter is left alone, so that it has the bits of the base. */
static void add_terms(float *sums, const float *terms, const struct grouping *by_adapter, int first_row,
                      int rows) {
    for (int row = first_row; row < first_row + rows; row++, sums += PANEL_WIDTH) {
        const float *own = terms + by_adapter->slots[row] * PANEL_WIDTH;
        for (int i = 0; by_adapter->groups[row] > 0 && i < PANEL_WIDTH; i += LANES) {
            vec_store(sums + i, vec_add(vec_load(sums + i), vec_load(own + i)));
        }
    }
}
