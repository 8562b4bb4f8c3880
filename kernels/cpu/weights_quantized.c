/* Packing the panels of quantized matrices, and reading a row back from any panel. */
#include "kernels/cpu/packing.h"
#include "kernels/scalar_math.h"

enum {
    COLUMN_BYTES = 4, /* of integers, from one step of a run */
    STEP_BYTES = PANEL_WIDTH * COLUMN_BYTES
};

static int int8_scale_index(int column) {
    return column % LANES * PANEL_VECTORS + column / LANES;
}

static void pack_scale(char *header, struct source source, int column, int group) {
    const struct tensor *tensor = source.tensor;
    const struct quantization *quantization = &tensor->quantization;
    size_t index = (size_t)source.row * howmany(tensor->columns, quantization->group) + group;
    float scale = quantization->scales[index];
    if (tensor->dtype == DTYPE_I8) {
        ((uint16_t *)header)[int8_scale_index(column)] = math_to_bf16(scale);
    } else if (tensor->dtype == DTYPE_FP8) {
        ((float *)header)[column] = scale * FP8_SHRINK;
    } else {
        ((uint32_t *)header)[column] = (math_bits(scale) & ~0xFFU) | (BYTE_BIAS - quantization->zeros[index]);
    }
}

/* Moves the four nibbles of a number to the low halves of four bytes. */
static uint32_t spread_nibbles(uint32_t four) {
    uint32_t twos = (four | four << 8) & 0x00FF00FF;
    return (twos | twos << 4) & 0x0F0F0F0F;
}

/* `count` elements of a row, from `first` on, become one column of a run. */
static void pack_run(char *run, struct source source, int column, int first, int count) {
    enum dtype dtype = source.tensor->dtype;
    size_t start = source.row * source.tensor->row_stride + first;
    const char *from = (const char *)source.tensor->data + (dtype == DTYPE_U4 ? start / 2 : start);
    if (dtype == DTYPE_FP8) {
        for (int pair = 0; pair < count / 2; pair++) {
            memcpy(run + 2 * (pair * PANEL_WIDTH + column), from + 2 * pair, 2);
        }
        return;
    }
    for (int step = 0; step < (dtype == DTYPE_U4 ? count / 2 : count) / COLUMN_BYTES; step++) {
        uint32_t word;
        memcpy(&word, from + step * COLUMN_BYTES, sizeof word);
        word = dtype == DTYPE_U4 ? spread_nibbles(word & 0xFFFF) | spread_nibbles(word >> 16) << 4
                                 : word ^ BYTE_BIAS * 0x01010101U;
        memcpy(run + step * STEP_BYTES + column * COLUMN_BYTES, &word, sizeof word);
    }
}

static char *header_of_run(const struct weight *matrix, int panel, int run) {
    return matrix_panel(matrix, panel) + run / matrix->group_runs * matrix_group_bytes(matrix);
}

static size_t offset_from_header(const struct weight *matrix, int run) {
    return matrix_header_bytes(matrix->dtype) + run % matrix->group_runs * matrix_run_bytes(matrix->dtype);
}

void packing_quantized_panel(const struct weight *matrix, int panel) {
    struct source sources[PANEL_WIDTH];
    for (int column = 0; column < PANEL_WIDTH; column++) {
        sources[column] = packing_source(matrix, panel, column);
    }
    for (int run = 0; run < matrix_runs(matrix); run++) {
        char *header = header_of_run(matrix, panel, run);
        char *elements = header + offset_from_header(matrix, run);
        int first = run * RUN_INPUTS;
        for (int column = 0; column < PANEL_WIDTH; column++) {
            if (!sources[column].tensor) {
                continue;
            }
            if (run % matrix->group_runs == 0) {
                pack_scale(header, sources[column], column, run / matrix->group_runs);
            }
            pack_run(elements, sources[column], column, first, MIN(RUN_INPUTS, matrix->inputs - first));
        }
    }
}

static void read_run(float *out, const struct weight *matrix, int row, int run) {
    int column = row % PANEL_WIDTH;
    int count = MIN(RUN_INPUTS, matrix->inputs - run * RUN_INPUTS);
    const char *header = header_of_run(matrix, row / PANEL_WIDTH, run);
    const uint8_t *elements = (const uint8_t *)header + offset_from_header(matrix, run);
    if (matrix->dtype == DTYPE_FP8) {
        float scale = ((const float *)header)[column] / FP8_SHRINK;
        for (int i = 0; i < count; i++) {
            out[i] = math_from_fp8(elements[2 * (i / 2 * PANEL_WIDTH + column) + i % 2]) * scale;
        }
        return;
    }
    float scale = math_from_bf16(((const uint16_t *)header)[int8_scale_index(column)]);
    for (int i = 0; i < count; i++) {
        int biased = elements[i / COLUMN_BYTES * STEP_BYTES + column * COLUMN_BYTES + i % COLUMN_BYTES];
        out[i] = (float)(biased - BYTE_BIAS) * scale;
    }
}

void matrix_read_row(float *out, const struct weight *matrix, int row) {
    if (matrix->dtype != DTYPE_BF16) {
        for (int run = 0; run < matrix_runs(matrix); run++) {
            read_run(out + run * RUN_INPUTS, matrix, row, run);
        }
        return;
    }
    for (int i = 0; i < matrix->inputs; i++) {
        out[i] = matrix_element(matrix, row, i);
    }
}
