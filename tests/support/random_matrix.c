#include "tests/support/random_matrix.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

enum {
    SPARE_COLUMNS = 8 /* between the rows of a quantized matrix */
};

/* Six deviations of the error from rounding a row to bytes, for a largest input and a row of weights of 1. */
#define QUANTIZED_ROW_ERROR 0.014
/* Six deviations of the error from rounding an input to FP8, as a share of it. A GPU does that for an FP8
 * matrix with one scale a row. */
#define FP8_INPUT_ERROR 0.16

static bool is_gpu(const struct backend_rig *rig) {
    return strcmp(rig->backend->medium, "GPU") == 0;
}

static int group_count(const struct tensor *tensor) {
    return howmany(tensor->columns, tensor->quantization.group);
}

static int32_t *shuffled_columns(struct backend_rig *rig, int count) {
    int32_t *columns = memory_new(count, sizeof *columns);
    for (int i = 0; i < count; i++) {
        int other = backend_rig_random_below(rig, i + 1);
        columns[i] = columns[other];
        columns[other] = i;
    }
    return columns;
}

/* Stores a random element, and returns its value. */
static double random_element(struct backend_rig *rig, uint8_t *data, enum dtype dtype, size_t index) {
    if (dtype == DTYPE_U4) {
        int nibble = backend_rig_random_below(rig, 16);
        data[index / 2] |= nibble << index % 2 * 4;
        return nibble;
    }
    int sign = backend_rig_random_below(rig, 2) ? -1 : 1;
    if (dtype == DTYPE_I8) {
        int whole = sign * backend_rig_random_below(rig, 128);
        data[index] = (uint8_t)whole;
        return whole;
    }
    int code = backend_rig_random_below(rig, 127);
    data[index] = sign < 0 ? code | 0x80 : code;
    return sign * (code < 8 ? ldexp(code, -9) : ldexp(8 + code % 8, code / 8 - 10));
}

static struct quantization random_quantization(struct backend_rig *rig, struct matrix_type type, int rows,
                                               int columns, float size) {
    static const float UNITS[] = {[DTYPE_I8] = 0x1p-7F, [DTYPE_FP8] = 0x1p-8F, [DTYPE_U4] = 0x1p-3F};
    size_t count = (size_t)rows * howmany(columns, type.group);
    float *scales = memory_new(count, sizeof *scales);
    uint8_t *zeros = type.dtype == DTYPE_U4 ? memory_new(count, 1) : NULL;
    for (size_t i = 0; i < count; i++) {
        scales[i] = (float)(32 + backend_rig_random_below(rig, 224)) / 256 * UNITS[type.dtype] * size;
        if (zeros) {
            zeros[i] = backend_rig_random_below(rig, 17);
        }
    }
    return (struct quantization){type.group, scales, zeros,
                                 type.shuffled ? shuffled_columns(rig, columns) : NULL};
}

static struct random_matrix random_quantized(struct backend_rig *rig, struct matrix_type type, int rows,
                                             int columns, float size) {
    size_t stride = columns + SPARE_COLUMNS;
    uint8_t *data = memory_new(rows, stride);
    struct quantization quantization = random_quantization(rig, type, rows, columns, size);
    struct random_matrix matrix = {{data, type.dtype, rows, columns, stride, quantization},
                                   memory_new((size_t)rows * columns, sizeof(float))};
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < columns; column++) {
            int group = row * group_count(&matrix.tensor) + column / type.group;
            double element = random_element(rig, data, type.dtype, row * stride + column);
            double zero = quantization.zeros ? quantization.zeros[group] : 0;
            int input = quantization.columns ? quantization.columns[column] : column;
            matrix.values[row * columns + input] = (float)((element - zero) * quantization.scales[group]);
        }
    }
    return matrix;
}

/* Its values are the decoder's, which tests/oracle/test_block_formats.py compares with llama.cpp's. */
static struct random_matrix random_blocks(struct backend_rig *rig, struct matrix_type type, int rows,
                                          int columns, float size) {
    const struct weight_format *format = &WEIGHT_FORMATS[type.dtype];
    size_t stride = roundup(columns + SPARE_COLUMNS, format->block_size);
    size_t bytes = dtype_bytes(type.dtype, rows * stride);
    uint8_t *data = memory_new(bytes, 1);
    for (size_t i = 0; i < bytes; i++) {
        data[i] = backend_rig_random_below(rig, 256);
    }
    for (size_t i = 0; i < bytes; i += format->block_bytes) {
        block_tame(data + i, type.dtype);
    }
    float *scales = type.group > 0 ? backend_rig_random_values(rig, rows, size) : NULL;
    for (int row = 0; scales && row < rows; row++) {
        scales[row] += copysignf(size, scales[row]);
    }
    struct random_matrix matrix = {{data, type.dtype, rows, columns, stride, {scales ? columns : 0, scales}},
                                   memory_new((size_t)rows * columns, sizeof(float)),
                                   is_gpu(rig)};
    for (int row = 0; row < rows; row++) {
        tensor_read_row(matrix.values + row * columns, &matrix.tensor, row);
    }
    return matrix;
}

struct random_matrix random_matrix_new(struct backend_rig *rig, struct matrix_type type, int rows,
                                       int columns, float size) {
    if (type.first_half) {
        struct random_matrix half =
            random_blocks(rig, (struct matrix_type){type.first_half}, howmany(rows, 2), columns, size);
        type.first_half = 0;
        struct random_matrix matrix = random_matrix_new(rig, type, rows, columns, size);
        memcpy(matrix.values, half.values, sizeof(float) * half.tensor.rows * columns);
        free(half.values);
        matrix.first_half = half.tensor;
        return matrix;
    }
    if (WEIGHT_FORMATS[type.dtype].layout) {
        return random_blocks(rig, type, rows, columns, size);
    }
    if (type.dtype != DTYPE_F32) {
        struct random_matrix matrix = random_quantized(rig, type, rows, columns, size);
        matrix.is_on_gpu = is_gpu(rig);
        return matrix;
    }
    size_t count = (size_t)rows * columns;
    float *values = backend_rig_random_values(rig, count, size);
    for (size_t i = 0; i < count; i++) {
        values[i] = backend_rig_round(rig, values[i]);
    }
    return (struct random_matrix){
        {memory_copy(values, count * sizeof *values), DTYPE_F32, rows, columns, columns}, values};
}

void random_matrix_free(struct random_matrix *matrix) {
    free((void *)matrix->tensor.data);
    free((void *)matrix->tensor.quantization.scales);
    free((void *)matrix->tensor.quantization.zeros);
    free((void *)matrix->tensor.quantization.columns);
    free((void *)matrix->first_half.data);
    free(matrix->values);
}

struct weight *random_matrix_load(struct backend_rig *rig, const struct random_matrix *matrix,
                                  enum weight_kind kind, int part_count) {
    int rows = matrix->tensor.rows;
    struct tensor *parts = memory_new(part_count, sizeof *parts);
    for (int i = 0; i < part_count; i++) {
        int first = howmany(rows * i, part_count);
        parts[i] = tensor_slice_rows(&matrix->tensor, first, howmany(rows * (i + 1), part_count) - first);
    }
    parts[0] = matrix->first_half.data ? matrix->first_half : parts[0];
    struct weight *weight = backend_rig_weight(rig, kind, parts, part_count);
    free(parts);
    return weight;
}

struct estimate random_matrix_dot(const struct random_matrix *matrix, int row, const float *in) {
    int columns = matrix->tensor.columns;
    const float *weights = matrix->values + row * columns;
    double sum = 0;
    double squares = 0;
    double term_squares = 0;
    double largest = 0;
    for (int i = 0; i < columns; i++) {
        sum += (double)in[i] * weights[i];
        squares += (double)weights[i] * weights[i];
        term_squares += pow((double)in[i] * weights[i], 2);
        largest = MAX(largest, fabsf(in[i]));
    }
    if (matrix->tensor.dtype == DTYPE_FP8 && group_count(&matrix->tensor) == 1 && matrix->is_on_gpu) {
        return (struct estimate){sum, FP8_INPUT_ERROR * sqrt(term_squares)};
    }
    bool is_quantized = matrix->tensor.dtype != DTYPE_F32 || row < matrix->first_half.rows;
    return (struct estimate){sum,
                             is_quantized ? QUANTIZED_ROW_ERROR * sqrt(squares) * largest : 2e-7 * columns};
}

struct estimate estimate_activated(struct estimate in, enum epilogue epilogue) {
    const double steepest = 1.13;
    double x = in.value;
    switch (epilogue) {
    case EPILOGUE_SILU_GATE:
        return (struct estimate){x / (1 + exp(-x)), steepest * in.error};
    case EPILOGUE_GELU_GATE:
    case EPILOGUE_GELU:
        return (struct estimate){x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
                                 steepest * in.error};
    case EPILOGUE_RELU:
        return (struct estimate){fmax(x, 0), in.error};
    case EPILOGUE_RELU2:
        return (struct estimate){x > 0 ? x * x : 0, (2 * fabs(x) + in.error) * in.error};
    default:
        return in;
    }
}

struct estimate estimate_multiply(struct estimate left, struct estimate right) {
    return (struct estimate){left.value * right.value,
                             fabs(left.value) * right.error + (fabs(right.value) + right.error) * left.error};
}

struct estimate estimate_as_operand(const struct backend_rig *rig, struct estimate in) {
    return (struct estimate){in.value,
                             in.error + (fabs(in.value) + in.error) * backend_rig_operand_error(rig)};
}

struct estimate estimate_as_short_sum(const struct backend_rig *rig, struct estimate in) {
    return is_gpu(rig) ? estimate_as_operand(rig, in) : in;
}
