/* NAME.weight is e4m3 [outputs, inputs], and is multiplied by NAME.weight_scale: one for all of it, one for
 * each row, or one for each block. DeepSeek's name for the same thing is weight_scale_inv. */
#include "base/memory.h"
#include "kernels/fp8.h"
#include "model/quantized/linear.h"

enum {
    FP8_MAGNITUDE = 0x7F, /* with all of these bits set, it is NaN */
    SUM_ROUNDINGS = 4,    /* tensor cores keep about 14 bits of an FP8 sum */
};

/* Sets the scheme's block to what each of these scales covers, and returns the shape that they then need. */
static struct linear_member describe_scales(struct linear *linear, const char *name,
                                            const struct stored_tensor *scales) {
    struct quantization_scheme *scheme = &linear->scheme;
    const struct linear_shape *shape = &linear->shape;
    bool is_single = scales && scales->rank <= 2 && scales->size == stored_type_bytes(scales->type);
    if (scheme->block_rows == 0 || is_single) {
        scheme->block_rows = is_single ? shape->outputs : 1;
        scheme->block_columns = shape->inputs;
    }
    scheme->block_columns = MIN(scheme->block_columns, shape->inputs);
    int row_blocks = howmany(shape->outputs, scheme->block_rows);
    int column_blocks = howmany(shape->inputs, scheme->block_columns);
    bool may_drop_axes = is_single || (scales && scales->rank == 1 && column_blocks == 1);
    return (struct linear_member){
        name, STORED_F32, may_drop_axes ? scales->rank : 2, {row_blocks, column_blocks}};
}

/* In a transposed module, the scales are transposed too. */
static struct linear_member as_stored(const struct linear *linear, struct linear_member member) {
    return linear->shape.transposed ? (struct linear_member){member.name,
                                                             member.type,
                                                             member.rank,
                                                             {member.shape[1], member.shape[0]}}
                                    : member;
}

static bool take(struct linear *linear, struct shards *shards, struct error *error) {
    const struct quantization_scheme *scheme = &linear->scheme;
    if (linear->shape.transposed &&
        (scheme->block_rows == 0 || scheme->block_rows != scheme->block_columns)) {
        return error_set(error, ERROR_SETUP,
                         "%s is FP8 and transposed, which is not supported without square blocks",
                         linear->name);
    }
    const struct linear_member weight = {
        "weight", STORED_F8_E4M3, 2, {linear->shape.outputs, linear->shape.inputs}};
    const char *name =
        linear_member_peek(linear, shards, "weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    const struct linear_member scales =
        describe_scales(linear, name, linear_member_peek(linear, shards, name));
    return linear_member_take(linear, LINEAR_WEIGHT, shards, as_stored(linear, weight), error) &&
           linear_member_take(linear, LINEAR_SCALES, shards, as_stored(linear, scales), error);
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
    float *block_scales = linear_member_read_scales(linear->tensors[LINEAR_SCALES], 0, error);
    if (!block_scales) {
        return false;
    }
    size_t rows = linear->shape.outputs;
    size_t groups = howmany(linear->shape.inputs, linear->scheme.block_columns);
    matrix->scales = memory_new(rows * groups, sizeof *matrix->scales);
    size_t row_blocks = howmany(rows, linear->scheme.block_rows);
    bool transposed = linear->shape.transposed;
    for (size_t row = 0; row < rows; row++) {
        size_t block = row / linear->scheme.block_rows;
        for (size_t group = 0; group < groups; group++) {
            matrix->scales[row * groups + group] =
                block_scales[transposed ? group * row_blocks + block : block * groups + group];
        }
    }
    free(block_scales);
    if (transposed) {
        matrix->elements = elements_transpose(weight->data, linear->shape.inputs, linear->shape.outputs, 1);
    }
    matrix->tensor = tensor_dense(transposed ? matrix->elements : weight->data, DTYPE_FP8,
                                  linear->shape.outputs, linear->shape.inputs);
    matrix->tensor.quantization = (struct quantization){linear->scheme.block_columns, matrix->scales};
    return true;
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
    .weight_type = STORED_F8_E4M3,
    .take = take,
    .convert = convert,
    .quantize = quantize,
    .self_test = {random_byte, .deviation = 0.6F, .roundings = SUM_ROUNDINGS},
};
