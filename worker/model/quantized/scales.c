/* A layer's tensor of scales, which has one for all of it, one for each row, or one for each block. */
#include <float.h>

#include "base/memory.h"
#include "model/quantized/linear.h"

/* Some writers give e8m0 the type U8. */
static bool has_exponents(const struct stored_tensor *scales) {
    return scales && (scales->type == STORED_F8_E8M0 || scales->type == STORED_U8);
}

/* The inputs that share a scale, if a row has so many. Where nothing fits, the shape is refused. */
static int infer_group(const struct linear *linear, int groups) {
    int inputs = linear->shape.inputs;
    int named = linear->scheme.group;
    if (named > 0 && howmany(inputs, named) == groups) {
        return named;
    }
    return groups > 0 && inputs % groups == 0 && inputs / groups % GROUP_UNIT == 0 ? inputs / groups : inputs;
}

/* A checkpoint may mix kinds of scale, so their shape says more than its settings. */
static void find_block(struct linear *linear, const struct stored_tensor *scales, bool is_single) {
    struct quantization_scheme *scheme = &linear->scheme;
    const struct linear_shape *shape = &linear->shape;
    bool is_by_row = scales && scales->shape[0] == shape->outputs && shape->outputs > 1 &&
                     scheme->block_rows != 1 && !shape->transposed;
    if (is_single) {
        scheme->block_rows = shape->outputs;
        scheme->block_columns = shape->inputs;
    } else if (scheme->block_rows == 0 || is_by_row) {
        scheme->block_rows = 1;
        scheme->block_columns = infer_group(linear, scales && scales->rank == 2 ? scales->shape[1] : 1);
    }
    scheme->block_columns = MIN(scheme->block_columns, shape->inputs);
}

const char *linear_scales_name(const struct linear *linear, const struct shards *shards) {
    static const char *const NAMES[] = {"weight_scale_inv", "weight_scale", "scale", "scales"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (linear_member_peek(linear, shards, NAMES[i])) {
            return NAMES[i];
        }
    }
    return "weight_scale";
}

bool linear_scales_take(struct linear *linear, struct shards *shards, struct error *error) {
    const char *name = linear_scales_name(linear, shards);
    const struct stored_tensor *scales = linear_member_peek(linear, shards, name);
    int rank = scales ? scales->rank : 2;
    bool is_single = scales && rank <= 2 && scales->size == stored_type_bytes(scales->type);
    find_block(linear, scales, is_single);
    int row_blocks = howmany(linear->shape.outputs, linear->scheme.block_rows);
    int column_blocks = howmany(linear->shape.inputs, linear->scheme.block_columns);
    enum stored_type type = has_exponents(scales) ? scales->type : STORED_F32;
    bool may_drop_axes = is_single || (rank == 1 && column_blocks == 1);
    const struct linear_member usual = {name, type, may_drop_axes ? rank : 2, {row_blocks, column_blocks}};
    const struct linear_member model_opt = {name, type, 4, {row_blocks, 1, column_blocks, 1}};
    return linear_member_take(linear, LINEAR_SCALES, shards,
                              rank == 4 ? model_opt : linear_member_as_stored(linear, usual), error);
}

float *linear_member_read_scales(const struct stored_tensor *scales, float lowest, struct error *error) {
    enum dtype dtype = DTYPE_F32;
    if (!has_exponents(scales) && !stored_float_dtype(&dtype, scales, error)) {
        return NULL;
    }
    size_t count = scales->size / stored_type_bytes(scales->type);
    float *values = memory_new(count, sizeof *values);
    if (!has_exponents(scales)) {
        WEIGHT_FORMATS[dtype].decode(values, (const uint8_t *)scales->data, (int)count);
    }
    for (size_t i = 0; i < count; i++) {
        if (has_exponents(scales)) {
            values[i] = math_from_bits((uint32_t)(uint8_t)scales->data[i] << MATH_MANTISSA_BITS);
        }
        if (!(values[i] >= lowest && values[i] <= FLT_MAX)) {
            error_set(error, ERROR_SETUP, "tensor %s has the scale %g" FETCH_AGAIN, scales->name, values[i]);
            free(values);
            return NULL;
        }
    }
    return values;
}

bool linear_scales_convert(struct host_matrix *matrix, const struct linear *linear, float lowest,
                           struct error *error) {
    float *block_scales = linear_member_read_scales(linear->tensors[LINEAR_SCALES], lowest, error);
    if (!block_scales) {
        return false;
    }
    size_t rows = linear->shape.outputs;
    size_t groups = howmany(linear->shape.inputs, linear->scheme.block_columns);
    matrix->scales = memory_new(rows * groups, sizeof *matrix->scales);
    size_t row_blocks = howmany(rows, linear->scheme.block_rows);
    for (size_t row = 0; row < rows; row++) {
        size_t block = row / linear->scheme.block_rows;
        for (size_t group = 0; group < groups; group++) {
            matrix->scales[row * groups + group] =
                block_scales[linear->shape.transposed ? group * row_blocks + block : block * groups + group];
        }
    }
    free(block_scales);
    matrix->tensor.quantization = (struct quantization){linear->scheme.block_columns, matrix->scales};
    return true;
}
