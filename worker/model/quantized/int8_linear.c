/* int8, which is made at load in groups of INT8_GROUP. compressed-tensors publishes it with any scales, as
 * NAME.weight, or as NAME.weight_packed, whose bytes are 128 more. That becomes Q8_0. */
#include <float.h>

#include "base/memory.h"
#include "model/quantized/blocks.h"
#include "model/quantized/linear.h"

#define INT8_LARGEST 127.0F

/* A back end may keep the scales in 16 bits. */
static float round_up_to_bf16(float value) {
    return math_from_bf16((math_bits(value) + UINT16_MAX) >> 16);
}

/* Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the lowest bits. */
static float round_group(uint8_t *restrict out, const float *values, int count, float largest) {
    float scale = round_up_to_bf16(largest / INT8_LARGEST);
    float factor = 1 / scale;
    for (int i = 0; i < count; i++) {
        out[i] = (uint8_t)math_bits(values[i] * factor + 0x1.8p23F);
    }
    return scale;
}

static bool quantize(uint8_t *out, float *scales, const float *values, int columns) {
    bool finite = true;
    for (int first = 0; finite && first < columns; first += INT8_GROUP) {
        int count = MIN(INT8_GROUP, columns - first);
        float largest = largest_magnitude(values + first, count);
        *scales++ = largest == 0 ? 0 : round_group(out + first, values + first, count, largest);
        finite = isfinite(largest);
    }
    return finite;
}

static bool take(struct linear *linear, struct shards *shards, struct error *error) {
    const struct linear_shape *shape = &linear->shape;
    if (shape->transposed) {
        return error_set(error, ERROR_SETUP, "%s is int8 and transposed, which is not supported",
                         linear->name);
    }
    const struct linear_member plain = {"weight", STORED_I8, 2, {shape->outputs, shape->inputs}};
    const struct linear_member packed = {"weight_packed", STORED_I32, 2, {shape->outputs, shape->inputs / 4}};
    bool is_packed = linear_member_peek(linear, shards, packed.name) != NULL;
    return linear_member_take(linear, LINEAR_WEIGHT, shards, is_packed ? packed : plain, error) &&
           linear_scales_take(linear, shards, error);
}

static bool convert(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    matrix->tensor = tensor_dense(weight->data, DTYPE_I8, linear->shape.outputs, linear->shape.inputs);
    if (!linear_scales_convert(matrix, linear, -FLT_MAX, error)) {
        return false;
    }
    blocks_of_integers(matrix, weight->type == STORED_I32);
    return true;
}

static uint8_t random_byte(int level) {
    return (uint8_t)level;
}

const struct linear_format INT8_LINEAR = {
    .dtype = DTYPE_I8,
    .take = take,
    .convert = convert,
    .quantize = quantize,
    .self_test = {random_byte, .deviation = 73, .roundings = INT8_INPUT_ROUNDINGS},
};
