/* How the CPU back end lays out weights.
 *
 * A matrix is panels of PANEL_WIDTH outputs, with zeros past its last output. A gated matrix's panel has 16
 * outputs of the gate, then the same 16 of the up matrix. Each head has panels of its own.
 *
 * An unquantized panel is bf16 pairs [inputs / 2][matrix_panel_width]. A quantized one is a stream of groups,
 * each a header and then its runs of RUN_INPUTS inputs:
 *
 *            header                                       run
 *     I8     bf16 scales [LANES][PANEL_VECTORS]           [8][PANEL_WIDTH][4] element + BYTE_BIAS
 *     U4     f32 scales [PANEL_WIDTH], whose lowest       [4][PANEL_WIDTH][4] byte i has elements i (low
 *            byte is BYTE_BIAS - zero                     half) and i + 4, of 8
 *     FP8    f32 scales [PANEL_WIDTH], times FP8_SHRINK   [16][PANEL_WIDTH][2] elements
 */
#pragma once

#include "base/memory.h"
#include "kernels/cpu/path.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_WIDTH = PANEL_VECTORS * LANES,
    RUN_INPUTS = INT8_GROUP
};

/* What an adapter adds to one vector of a panel: some of a row's reduced values, times pairs. */
struct lora_slice {
    int first;
    int rank;               /* 0 if it adds nothing */
    const bf16_pair *pairs; /* [rank / 2][LANES] */
};

struct adapter {
    const struct weight *lora_a;     /* every term's `a`; NULL if the adapter leaves this matrix alone */
    const struct lora_slice *lora_b; /* [panel_count][PANEL_VECTORS] */
};

struct weight {
    enum weight_kind kind;
    enum dtype dtype; /* of a matrix: DTYPE_BF16, or a quantized type */
    int outputs;      /* these two of one head, if there are heads */
    int inputs;
    int panel_count;
    int head_panels;
    int group_runs;
    size_t panel_bytes;
    char *panels;
    int packed_panels; /* the rest are still to be made from the parts, whose data is borrowed until then */
    int part_count;
    const struct tensor *parts;
    const int32_t *order;     /* [inputs] or NULL: the `columns` of struct quantization */
    struct adapter *adapters; /* [1 + MAX_ADAPTERS] or NULL */
    float *values;            /* a vector's, with zeros up to a multiple of PANEL_WIDTH */
};

static inline char *matrix_panel(const struct weight *matrix, int panel) {
    return matrix->panels + panel * matrix->panel_bytes;
}

/* An unquantized WEIGHT_MATRIX ends with a panel of one vector if that is enough, as for most adapters. */
static inline int matrix_panel_width(const struct weight *matrix, int panel) {
    bool may_be_narrow = matrix->kind == WEIGHT_MATRIX && matrix->dtype == DTYPE_BF16;
    return may_be_narrow && matrix->outputs - panel * PANEL_WIDTH <= LANES ? LANES : PANEL_WIDTH;
}

static inline int matrix_runs(const struct weight *matrix) {
    return howmany(matrix->inputs, RUN_INPUTS);
}

/* Whether its products are of integers. */
static inline bool matrix_is_integer(const struct weight *matrix) {
    return matrix->dtype == DTYPE_I8 || matrix->dtype == DTYPE_U4;
}

static inline size_t matrix_header_bytes(enum dtype quantized) {
    return PANEL_WIDTH * (quantized == DTYPE_I8 ? sizeof(uint16_t) : sizeof(float));
}

static inline size_t matrix_run_bytes(enum dtype quantized) {
    return PANEL_WIDTH * (quantized == DTYPE_U4 ? RUN_INPUTS / 2 : RUN_INPUTS);
}

static inline size_t matrix_group_bytes(const struct weight *matrix) {
    return matrix_header_bytes(matrix->dtype) + matrix->group_runs * matrix_run_bytes(matrix->dtype);
}

/* Makes an unquantized panel from the matrix's parts, in `out`, which has panel_bytes. Returns `out`. */
char *matrix_pack_panel(void *out, const struct weight *matrix, int panel);

float matrix_unpacked_element(const struct weight *matrix, int row, int column);

/* Of an unquantized WEIGHT_MATRIX. */
static inline float matrix_element(const struct weight *matrix, int row, int column) {
    if (row / PANEL_WIDTH >= matrix->packed_panels) {
        return matrix_unpacked_element(matrix, row, column);
    }
    const bf16_pair *pairs = (const bf16_pair *)matrix_panel(matrix, row / PANEL_WIDTH) + row % PANEL_WIDTH;
    bf16_pair both = pairs[column / 2 * matrix_panel_width(matrix, row / PANEL_WIDTH)];
    return math_from_bf16((uint16_t)(both >> column % 2 * 16));
}

/* out [inputs] = a row of a WEIGHT_MATRIX that is not of DTYPE_U4. */
void matrix_read_row(float *out, const struct weight *matrix, int row);
