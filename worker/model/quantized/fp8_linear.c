/* NAME.weight is e4m3 [outputs, inputs], and is multiplied by NAME.weight_scale: one for all of it, one for
 * each row, or one for each block. DeepSeek's names for the same thing are weight_scale_inv and scale. */
#include "base/memory.h"
#include "kernels/fp8.h"
#include "model/quantized/linear.h"

enum {
    FP8_MAGNITUDE = 0x7F, /* with all of these bits set, it is NaN */
    SUM_ROUNDINGS = 4,    /* tensor cores keep about 14 bits of an FP8 sum */
};

static bool take(struct linear *linear, struct shards *shards, struct error *error) {
    const struct linear_shape *shape = &linear->shape;
    if (shape->transposed &&
        (linear->scheme.block_rows == 0 || linear->scheme.block_rows != linear->scheme.block_columns)) {
        return error_set(error, ERROR_SETUP,
                         "%s is FP8 and transposed, which is not supported without square blocks",
                         linear->name);
    }
    const struct linear_member weight = linear_member_as_stored(
        linear, (struct linear_member){"weight", STORED_F8_E4M3, 2, {shape->outputs, shape->inputs}});
    return linear_member_take(linear, LINEAR_WEIGHT, shards, weight, error) &&
           linear_scales_take(linear, shards, error);
}

static bool has_nan(const uint8_t *elements, size_t count) {
    uint8_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t magnitude = elements[i] & FP8_MAGNITUDE;
        largest = MAX(largest, magnitude);
    }
    return largest == FP8_MAGNITUDE;
}

static bool convert(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    if (has_nan((const uint8_t *)weight->data, weight->size)) {
        return error_set(error, ERROR_SETUP, "tensor %s has a NaN" FETCH_AGAIN, weight->name);
    }
    if (linear->shape.transposed) {
        matrix->elements = elements_transpose(weight->data, linear->shape.inputs, linear->shape.outputs, 1);
    }
    matrix->tensor = tensor_dense(matrix->elements ? matrix->elements : weight->data, DTYPE_FP8,
                                  linear->shape.outputs, linear->shape.inputs);
    return linear_scales_convert(matrix, linear, 0, error);
}

static bool quantize(uint8_t *restrict out, float *scale, const float *values, int columns) {
    float largest = largest_magnitude(values, columns);
    if (largest == 0) {
        return true;
    }
    float factor = FP8_LARGEST / largest;
    for (int i = 0; i < columns; i++) {
        out[i] = fp8_round(values[i] * factor);
    }
    *scale = largest / FP8_LARGEST;
    return isfinite(largest);
}

static uint8_t random_byte(int level) {
    return (uint8_t)((level < 0 ? 0x80 : 0) | abs(level) / 2);
}

const struct linear_format FP8_LINEAR = {
    .dtype = DTYPE_FP8,
    .take = take,
    .convert = convert,
    .quantize = quantize,
    .self_test = {random_byte, .deviation = 0.6F, .roundings = SUM_ROUNDINGS},
};
