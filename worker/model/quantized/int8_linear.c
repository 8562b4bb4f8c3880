/* int8 in groups of INT8_GROUP, which is only made at load. */
#include "base/memory.h"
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

static uint8_t random_byte(int level) {
    return (uint8_t)level;
}

const struct linear_format INT8_LINEAR = {
    .dtype = DTYPE_I8,
    .quantize = quantize,
    .self_test = {random_byte, .deviation = 73, .roundings = INT8_INPUT_ROUNDINGS},
};
