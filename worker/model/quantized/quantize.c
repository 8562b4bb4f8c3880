/* The loops have no branches and call no maths library: they vectorise, and round alike everywhere. */
#include "model/quantized/quantize.h"

#include "base/memory.h"
#include "kernels/fp8.h"
#include "model/quantized/parallel_rows.h"

#define INT8_LARGEST 127.0F
/* A group with nothing larger is stored as zeros, since the inverse of its scale would overflow. */
#define NEGLIGIBLE 0x1p-100F

/* Magnitudes compare as their bits do, which puts infinity and NaN above all else. */
static float largest_magnitude(const float *values, int count) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(math_bits(values[i]) & INT32_MAX);
        largest = MAX(largest, magnitude);
    }
    return math_from_bits(largest);
}

/* A back end may keep int8's scales in 16 bits. */
static float round_up_to_bf16(float value) {
    return math_from_bf16((math_bits(value) + UINT16_MAX) >> 16);
}

/* Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the lowest bits. */
static void round_to_int8(uint8_t *restrict out, const float *values, int count, float factor) {
    for (int i = 0; i < count; i++) {
        out[i] = (uint8_t)math_bits(values[i] * factor + 0x1.8p23F);
    }
}

static void round_to_fp8(uint8_t *restrict out, const float *values, int count, float factor) {
    for (int i = 0; i < count; i++) {
        out[i] = fp8_round(values[i] * factor);
    }
}

static bool quantize_group(uint8_t *out, float *scale, const float *values, int count, enum dtype dtype) {
    float largest = largest_magnitude(values, count);
    if (largest < NEGLIGIBLE) {
        return true;
    }
    if (dtype == DTYPE_I8) {
        *scale = round_up_to_bf16(largest / INT8_LARGEST);
        round_to_int8(out, values, count, 1 / *scale);
    } else {
        *scale = largest / FP8_LARGEST;
        round_to_fp8(out, values, count, FP8_LARGEST / largest);
    }
    return isfinite(largest);
}

struct conversion {
    const struct host_matrix *to;
    const struct tensor *from;
};

static bool quantize_rows(const void *task, size_t first_row, size_t end_row) {
    const struct conversion *conversion = task;
    const struct host_matrix *to = conversion->to;
    int columns = to->tensor.columns;
    int group = to->tensor.quantization.group;
    float *values = memory_new(columns, sizeof *values);
    float *scale = to->scales + first_row * tensor_groups(&to->tensor);
    bool finite = true;
    for (size_t row = first_row; finite && row < end_row; row++) {
        uint8_t *out = (uint8_t *)to->elements + row * columns;
        tensor_read_row(values, conversion->from, (int)row);
        for (int first = 0; finite && first < columns; first += group) {
            finite = quantize_group(out + first, scale++, values + first, MIN(group, columns - first),
                                    to->tensor.dtype);
        }
    }
    free(values);
    return finite;
}

bool host_matrix_quantize(struct host_matrix *matrix, enum dtype dtype, struct error *error) {
    int rows = matrix->tensor.rows;
    int columns = matrix->tensor.columns;
    int group = dtype == DTYPE_I8 ? INT8_GROUP : columns;
    uint8_t *elements = memory_new(rows, columns);
    float *scales = memory_new((size_t)rows * howmany(columns, group), sizeof *scales);
    struct host_matrix quantized = {tensor_dense(elements, dtype, rows, columns), elements, scales};
    quantized.tensor.quantization = (struct quantization){group, scales};
    bool finite =
        parallel_rows(quantize_rows, &(struct conversion){&quantized, &matrix->tensor}, rows, columns);
    host_matrix_free(matrix);
    *matrix = quantized;
    return finite || error_set(error, ERROR_SETUP, "a weight is not a finite number");
}
