/* What the packers of each type of matrix share. */
#pragma once

#include "kernels/cpu/matrix.h"

struct packing {
    struct weight *matrix;
    const struct tensor *parts;
    int part_count;
};

/* One row of a tensor. */
struct source {
    const struct tensor *tensor; /* NULL for a row of zeros */
    int row;
};

/* The row that a column of a panel holds. */
struct source packing_source(const struct packing *packing, int panel, int column);

/* An item_function, whose task is a struct packing. */
void packing_quantized_panel(const void *task, int panel, int thread);

/* Some elements of an unquantized row. */
void packing_read_bf16(uint16_t *restrict out, struct source source, size_t first, size_t count);
