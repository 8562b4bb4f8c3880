/* What the packers of each type of matrix share. */
#pragma once

#include "kernels/cpu/matrix.h"

/* One row of a tensor. */
struct source {
    const struct tensor *tensor; /* NULL for a row of zeros */
    int row;
};

/* The row of the matrix's parts that a column of a panel holds. */
struct source packing_source(const struct weight *matrix, int panel, int column);

/* Packs it into its lasting place. */
void packing_quantized_panel(const struct weight *matrix, int panel);

/* An element of an unquantized row, and some of them. */
float packing_read_element(struct source source, size_t column);
void packing_read_bf16(uint16_t *restrict out, struct source source, size_t first, size_t count);
