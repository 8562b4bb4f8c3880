/* Reading a matrix's parts, and turning unquantized ones into panels. Until a matrix is packed, that is done
 * in every pass, so it must keep up with memory. */
#include "kernels/cpu/matrix.h"

enum {
    CHUNK_PAIRS = 64, /* a panel is transposed this many pairs at a time, to stay in the nearest cache */
    QUAD = 4
};

/* Four pairs: a register of any processor. */
typedef uint32_t quad __attribute__((vector_size(QUAD * sizeof(bf16_pair))));

/* Picks four of the eight pairs of two quads. */
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(left, right, ...) __builtin_shuffle(left, right, (quad){__VA_ARGS__})
#endif

ALWAYS_INLINE float element_at(const void *data, enum dtype dtype, size_t index) {
    if (dtype == DTYPE_F32) {
        float value;
        memcpy(&value, (const char *)data + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, (const char *)data + index * sizeof bits, sizeof bits);
    return dtype == DTYPE_F16 ? math_from_f16(bits) : math_from_bf16(bits);
}

static struct source source_row(const struct tensor *tensor, int row) {
    return (struct source){row < tensor->rows ? tensor : NULL, row};
}

struct source matrix_source(const struct weight *matrix, int panel, int column) {
    if (matrix->kind == WEIGHT_GATED) {
        return source_row(&matrix->parts[column / LANES], panel * LANES + column % LANES);
    }
    if (matrix->kind == WEIGHT_HEADS) {
        return source_row(&matrix->parts[panel / matrix->head_panels],
                          panel % matrix->head_panels * PANEL_WIDTH + column);
    }
    const struct tensor *part = matrix->parts;
    int row = panel * PANEL_WIDTH + column;
    while (row >= part->rows && part + 1 < matrix->parts + matrix->part_count) {
        row -= part->rows;
        part++;
    }
    return source_row(part, row);
}

void matrix_read_bf16(uint16_t *restrict out, struct source source, size_t first, size_t count) {
    const struct tensor *tensor = source.tensor;
    if (!tensor) {
        memset(out, 0, count * sizeof *out);
        return;
    }
    size_t start = source.row * tensor->row_stride + first;
    if (tensor->dtype == DTYPE_BF16) {
        memcpy(out, (const char *)tensor->data + start * sizeof *out, count * sizeof *out);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = math_to_bf16(element_at(tensor->data, tensor->dtype, start + i));
    }
}

/* Some pairs of a row: where they lie if they are bf16, and otherwise in `converted`. */
static const char *pairs_of(bf16_pair *converted, struct source source, size_t first, size_t count) {
    const struct tensor *tensor = source.tensor;
    if (tensor && tensor->dtype == DTYPE_BF16) {
        return (const char *)tensor->data + (source.row * tensor->row_stride + 2 * first) * sizeof(uint16_t);
    }
    matrix_read_bf16((uint16_t *)converted, source, 2 * first, 2 * count);
    return (const char *)converted;
}

/* Four pairs of each of four rows become four columns of four steps. */
ALWAYS_INLINE void transpose_quads(bf16_pair *out, size_t width, const char *const *rows, size_t pair) {
    quad in[QUAD];
    UNROLLED
    for (int row = 0; row < QUAD; row++) {
        memcpy(&in[row], rows[row] + pair * sizeof(bf16_pair), sizeof(quad));
    }
    quad low_01 = SHUFFLE(in[0], in[1], 0, 4, 1, 5);
    quad low_23 = SHUFFLE(in[2], in[3], 0, 4, 1, 5);
    quad high_01 = SHUFFLE(in[0], in[1], 2, 6, 3, 7);
    quad high_23 = SHUFFLE(in[2], in[3], 2, 6, 3, 7);
    const quad steps[QUAD] = {
        SHUFFLE(low_01, low_23, 0, 1, 4, 5),
        SHUFFLE(low_01, low_23, 2, 3, 6, 7),
        SHUFFLE(high_01, high_23, 0, 1, 4, 5),
        SHUFFLE(high_01, high_23, 2, 3, 6, 7),
    };
    UNROLLED
    for (int step = 0; step < QUAD; step++) {
        memcpy(out + (pair + step) * width, &steps[step], sizeof(quad));
    }
}

/* The LANES columns from `first_column` on. Meanwhile it prefetches the next LANES rows of their tensor, from
 * end to end, which is the order that memory is fastest in. */
static void pack_lanes(bf16_pair *out, const struct weight *matrix, int panel, int first_column) {
    struct source sources[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        sources[lane] = matrix_source(matrix, panel, first_column + lane);
    }
    size_t width = matrix_panel_width(matrix, panel);
    size_t pair_count = matrix->inputs / 2;
    const char *ahead = NULL;
    for (size_t first = 0; first < pair_count; first += CHUNK_PAIRS) {
        size_t count = MIN(CHUNK_PAIRS, pair_count - first);
        bf16_pair converted[LANES][CHUNK_PAIRS];
        const char *rows[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            rows[lane] = pairs_of(converted[lane], sources[lane], first, count);
        }
        ahead = first == 0 ? rows[LANES - 1] + pair_count * sizeof(bf16_pair) : ahead;
        for (int lane = 0; lane < LANES; lane += QUAD) {
            for (size_t pair = 0; pair < count; pair += QUAD, ahead += LINE_BYTES) {
                __builtin_prefetch(ahead);
                transpose_quads(out + first * width + first_column + lane, width, rows + lane, pair);
            }
        }
    }
}

char *matrix_pack_panel(void *out, const struct weight *matrix, int panel) {
    for (int column = 0; column < matrix_panel_width(matrix, panel); column += LANES) {
        pack_lanes(out, matrix, panel, column);
    }
    return out;
}

float matrix_unpacked_element(const struct weight *matrix, int row, int column) {
    uint16_t bits;
    matrix_read_bf16(&bits, matrix_source(matrix, row / PANEL_WIDTH, row % PANEL_WIDTH), column, 1);
    return math_from_bf16(bits);
}

void matrix_read_row(float *out, const struct weight *matrix, int row) {
    if (!matrix->format->read_run) {
        for (int i = 0; i < matrix->inputs; i++) {
            out[i] = matrix_element(matrix, row, i);
        }
        return;
    }
    for (int run = 0; run < matrix_runs(matrix); run++) {
        const char *header = matrix_run_header(matrix, row / PANEL_WIDTH, run);
        matrix->format->read_run(out + run * RUN_INPUTS, matrix, header,
                                 (const uint8_t *)header + matrix_run_offset(matrix, run), row % PANEL_WIDTH,
                                 MIN(RUN_INPUTS, matrix->inputs - run * RUN_INPUTS));
    }
    for (int i = 0; matrix->has_row_scales && i < matrix->inputs; i++) {
        out[i] *= matrix_row_scales(matrix, row / PANEL_WIDTH)[row % PANEL_WIDTH];
    }
}
