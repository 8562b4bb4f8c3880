/* How the CPU back end lays out weights.
 *
 * A matrix is panels of PANEL_WIDTH outputs, with zeros past its last output. A gated matrix's panel has 16
 * outputs of the gate, then the same 16 of the up matrix. Each head has panels of its own.
 *
 * An unquantized panel is bf16 pairs [inputs / 2][matrix_panel_width]. A quantized one is a stream of groups,
 * each a header with its scales and then its runs of RUN_INPUTS inputs. The files of formats/ lay those out.
 */
#pragma once

#include "base/memory.h"
#include "kernels/cpu/isa.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_WIDTH = PANEL_VECTORS * LANES,
    RUN_INPUTS = INT8_GROUP,
    PLANE_BIT_BYTES = PANEL_WIDTH * RUN_INPUTS / 8, /* one bit of each element of a run */
    MOST_TILE_ROWS = 32
};

/* What an adapter adds to one vector of a panel: some of a row's shrunk values, times pairs. */
struct lora_slice {
    int first;
    int rank;               /* 0 if it adds nothing */
    const bf16_pair *pairs; /* [rank / 2][LANES] */
};

struct adapter {
    const struct weight *lora_a;     /* every term's `a`; NULL if the adapter leaves this matrix alone */
    const struct lora_slice *lora_b; /* [panel_count][PANEL_VECTORS] */
};

struct panel_work;
struct scratch;

typedef void panel_kernel(const struct panel_work *work, int rows);

/* A weight format on the CPU, for one ISA. formats/panel_formats.h lists them. */
struct panel_format {
    size_t
        header_bytes; /* of a group. These two are 0 if the format is not quantized, or has a block_layout */
    size_t run_bytes;
    /* Unless 0, `multiply` takes up to `tile_rows` rows as runs of int8, and not as operands. */
    size_t input_run_bytes;
    int tile_rows;

    void (*pack)(const struct weight *matrix, int panel);
    panel_kernel *multiply;
    /* out [count] = one column of a run, scaled, for `embed`. NULL unless quantized and without zeros. */
    void (*read_run)(float *out, const struct weight *matrix, const char *header, const uint8_t *run,
                     int column, int count);
    /* Decodes a panel to bf16 once, for many rows. NULL if `multiply` is always as fast without. */
    const bf16_pair *(*widen)(struct scratch *scratch, const struct weight *matrix, const char *panel);
};

struct weight {
    enum weight_kind kind;
    int outputs; /* these two of one head, if there are heads */
    int inputs;
    int panel_count;
    int head_panels;
    enum dtype dtype;
    int group_runs;
    size_t header_bytes; /* of a group */
    size_t run_bytes;    /* 0 if it is not quantized */
    bool has_row_scales;
    size_t panel_bytes;
    char *panels;
    int packed_panels; /* the rest are still to be made from the parts, whose data is mapped until then */
    int part_count;
    const struct tensor *parts;
    const int32_t *order;              /* [inputs] or NULL: the `columns` of struct quantization */
    struct adapter *adapters;          /* [1 + MAX_ADAPTERS] or NULL */
    const struct panel_format *format; /* a matrix's */
    /* If its parts differ in format: a matrix for each run of alike parts, and it has no panels itself. */
    const struct weight *pieces[MOST_PIECES];
    float *values; /* a vector's, with zeros up to a multiple of PANEL_WIDTH */
};

static inline char *matrix_panel(const struct weight *matrix, int panel) {
    return matrix->panels + panel * matrix->panel_bytes;
}

/* An unquantized WEIGHT_MATRIX ends with a panel of one vector if that is enough, as for most adapters. */
static inline int matrix_panel_width(const struct weight *matrix, int panel) {
    bool may_be_narrow = matrix->kind == WEIGHT_MATRIX && matrix->run_bytes == 0;
    return may_be_narrow && matrix->outputs - panel * PANEL_WIDTH <= LANES ? LANES : PANEL_WIDTH;
}

static inline int matrix_runs(const struct weight *matrix) {
    return howmany(matrix->inputs, RUN_INPUTS);
}

static inline size_t matrix_group_bytes(const struct weight *matrix) {
    return matrix->header_bytes + matrix->group_runs * matrix->run_bytes;
}

static inline char *matrix_run_header(const struct weight *matrix, int panel, int run) {
    return matrix_panel(matrix, panel) + run / matrix->group_runs * matrix_group_bytes(matrix);
}

/* How far a run is past its header. */
static inline size_t matrix_run_offset(const struct weight *matrix, int run) {
    return matrix->header_bytes + run % matrix->group_runs * matrix->run_bytes;
}

static inline float *matrix_row_scales(const struct weight *matrix, int panel) {
    return (float *)matrix_panel(matrix, panel + 1) - PANEL_WIDTH;
}

/* The sizes of formats/panel_blocks.h. */

/* The bytes of a group's multipliers. */
ALWAYS_INLINE size_t multiplier_bytes(const struct block_layout *layout) {
    return layout->multiplier == MULTIPLIER_NONE ? 0 : MAX(layout->factors, 1) * PANEL_WIDTH;
}

ALWAYS_INLINE size_t planes_offset(const struct weight_format *format) {
    return RUN_INPUTS / format->group * multiplier_bytes(format->layout);
}

ALWAYS_INLINE size_t block_run_bytes(const struct weight_format *format) {
    return planes_offset(format) + (format->layout->low.bits + format->layout->high.bits) * PLANE_BIT_BYTES;
}

ALWAYS_INLINE size_t block_header_bytes(const struct weight_format *format) {
    return format->layout->factors * sizeof(uint16_t) * PANEL_WIDTH;
}

/* One row of a tensor. */
struct source {
    const struct tensor *tensor; /* NULL for a row of zeros */
    int row;
};

/* The row of the matrix's parts that a column of a panel holds. */
struct source matrix_source(const struct weight *matrix, int panel, int column);

/* Some elements of an unquantized row. */
void matrix_read_bf16(uint16_t *restrict out, struct source source, size_t first, size_t count);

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

/* out [inputs] = a row of a WEIGHT_MATRIX without zero points. */
void matrix_read_row(float *out, const struct weight *matrix, int row);
