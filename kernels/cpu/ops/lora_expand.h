/* LoRA's expand: the shrunk rows times each adapter's `b`, for a block of rows and one panel. */
#pragma once

#include "kernels/cpu/formats/panel_bf16.h"
#include "kernels/cpu/gemm.h"

enum {
    LORA_AHEAD_BYTES = 2048 /* an adapter's slices are one stream */
};

static void expand_slice(float *terms, const struct lora_slice *slice, const struct activation *shrunk,
                         int slot, int rows) {
    struct panel_work work = {.sums = terms + slot * PANEL_WIDTH,
                              .in = (const operand *)activation_row(shrunk, slot) + slice->first,
                              .in_stride = shrunk->stride,
                              .inputs = slice->rank,
                              .panel = (const char *)slice->pairs,
                              .ahead = (const char *)slice->pairs + LORA_AHEAD_BYTES,
                              .ahead_bytes = LINE_BYTES};
    multiply_narrow(&work, rows);
}

/* Fills terms [slot][PANEL_WIDTH] for those of the rows that have an adapter. */
static void lora_expand(float *terms, const struct gemm *gemm, int first_row, int end_row, int panel) {
    const struct lora_shrink *shrink = gemm->lora_shrink;
    const struct grouping *grouping = &shrink->by_adapter;
    for (int i = 0; i < shrink->adapter_count; i++) {
        int adapter = shrink->adapters[i];
        const struct lora_slice *lora_b = gemm->weight->adapters[adapter].lora_b + panel * PANEL_VECTORS;
        int end = grouping_slot_from(grouping, adapter, end_row);
        for (int slot = grouping_slot_from(grouping, adapter, first_row); slot < end; slot += TILE_ROWS) {
            for (int vector = 0; vector < PANEL_VECTORS; vector++) {
                expand_slice(terms + vector * LANES, &lora_b[vector], &shrink->shrunk, slot,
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
