#include "model/quantized/host_matrix.h"

#include <string.h>

#include "base/memory.h"
#include "model/quantized/parallel_rows.h"

enum {
    TRANSPOSE_TILE = 16
};

size_t tensor_device_bytes(const struct tensor *tensor) {
    size_t row_bytes = MIN(dtype_bytes(tensor->dtype, tensor->columns), tensor->columns * sizeof(uint16_t));
    size_t group_bytes = sizeof(float) + (tensor->quantization.zeros != NULL);
    return tensor->rows * (row_bytes + tensor_groups(tensor) * group_bytes);
}

struct transposition {
    char *out;
    const char *in;
    size_t rows;
    size_t columns;
    size_t element_bytes;
};

/* A tile at a time, so that both sides use the whole of each cache line. */
static inline void transpose(struct transposition task, size_t first_column, size_t end_column,
                             size_t element_bytes) {
    for (size_t first_row = 0; first_row < task.rows; first_row += TRANSPOSE_TILE) {
        size_t end_row = MIN(first_row + TRANSPOSE_TILE, task.rows);
        for (size_t column = first_column; column < end_column; column++) {
            for (size_t row = first_row; row < end_row; row++) {
                memcpy(task.out + (column * task.rows + row) * element_bytes,
                       task.in + (row * task.columns + column) * element_bytes, element_bytes);
            }
        }
    }
}

static bool transpose_columns(const void *task, size_t first, size_t end) {
    const struct transposition *transposition = task;
    /* With a constant size, each copy is one move. */
    if (transposition->element_bytes == 1) {
        transpose(*transposition, first, end, 1);
    } else if (transposition->element_bytes == sizeof(uint16_t)) {
        transpose(*transposition, first, end, sizeof(uint16_t));
    } else {
        transpose(*transposition, first, end, sizeof(uint32_t));
    }
    return true;
}

void *elements_transpose(const void *elements, int rows, int columns, size_t element_bytes) {
    char *out = memory_new((size_t)rows * columns, element_bytes);
    parallel_rows(transpose_columns, &(struct transposition){out, elements, rows, columns, element_bytes},
                  columns, rows);
    return out;
}

void host_matrix_free(struct host_matrix *matrix) {
    free(matrix->elements);
    free(matrix->scales);
    free(matrix->zeros);
    free(matrix->columns);
    *matrix = (struct host_matrix){0};
}

void host_matrix_to_f32(struct host_matrix *matrix) {
    int rows = matrix->tensor.rows;
    int columns = matrix->tensor.columns;
    float *values = memory_new((size_t)rows * columns, sizeof *values);
    for (int row = 0; row < rows; row++) {
        tensor_read_row(values + (size_t)row * columns, &matrix->tensor, row);
    }
    host_matrix_free(matrix);
    matrix->tensor = tensor_dense(values, DTYPE_F32, rows, columns);
    matrix->elements = values;
}

struct conversion {
    const struct host_matrix *to;
    const struct tensor *from;
    row_quantizer *quantize;
};

static bool quantize_rows(const void *task, size_t first_row, size_t end_row) {
    const struct conversion *conversion = task;
    const struct host_matrix *to = conversion->to;
    int columns = to->tensor.columns;
    float *values = memory_new(columns, sizeof *values);
    size_t groups = tensor_groups(&to->tensor);
    bool finite = true;
    for (size_t row = first_row; finite && row < end_row; row++) {
        uint8_t *out = (uint8_t *)to->elements + row * dtype_bytes(to->tensor.dtype, columns);
        tensor_read_row(values, conversion->from, (int)row);
        finite = conversion->quantize(out, to->scales + row * groups, values, columns);
    }
    free(values);
    return finite;
}

bool host_matrix_quantize(struct host_matrix *matrix, enum dtype dtype, row_quantizer *quantize,
                          struct error *error) {
    int rows = matrix->tensor.rows;
    int columns = matrix->tensor.columns;
    int group = WEIGHT_FORMATS[dtype].group > 0 ? WEIGHT_FORMATS[dtype].group : columns;
    uint8_t *elements = memory_new(rows, dtype_bytes(dtype, columns));
    float *scales = memory_new((size_t)rows * howmany(columns, group), sizeof *scales);
    struct host_matrix quantized = {tensor_dense(elements, dtype, rows, columns), elements, scales};
    quantized.tensor.quantization = (struct quantization){group, scales};
    bool finite = parallel_rows(quantize_rows, &(struct conversion){&quantized, &matrix->tensor, quantize},
                                rows, columns);
    host_matrix_free(matrix);
    *matrix = quantized;
    return finite || error_set(error, ERROR_SETUP, "a weight is not a finite number");
}
