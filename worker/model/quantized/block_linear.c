/* Layers that become blocks without a change of any number.
 *
 * GGUF's NAME.weight is blocks already. Other files keep FP4's pairs apart from their scales:
 *
 *                           pairs                               scales           a factor for all
 *     gpt-oss               blocks [outputs, groups, 16]        scales
 *     DeepSeek V4           weight [outputs, inputs / 2], I8    scale
 *     ModelOpt              weight [outputs, inputs / 2]        weight_scale     weight_scale_2
 *     compressed-tensors    weight_packed, likewise             weight_scale     1 / weight_global_scale
 */
#include <float.h>

#include "base/memory.h"
#include "model/quantized/blocks.h"
#include "model/quantized/linear.h"

static const char FACTOR[] = "weight_scale_2";
static const char DIVISOR[] = "weight_global_scale";

static bool take_global_scale(struct linear *linear, struct shards *shards, struct error *error) {
    bool divides = linear_member_peek(linear, shards, DIVISOR) != NULL;
    const char *name = divides ? DIVISOR : FACTOR;
    const struct stored_tensor *scale = linear_member_peek(linear, shards, name);
    const struct linear_member one = {name, STORED_F32, scale ? MIN(scale->rank, 2) : 0, {1, 1}};
    return linear_member_take(linear, divides ? LINEAR_DIVISOR : LINEAR_FACTOR, shards, one, error);
}

static bool convert_global_scale(struct host_matrix *matrix, const struct linear *linear,
                                 struct error *error) {
    const struct stored_tensor *divisor = linear->tensors[LINEAR_DIVISOR];
    const struct stored_tensor *stored = divisor ? divisor : linear->tensors[LINEAR_FACTOR];
    if (!stored) {
        return true;
    }
    float *scale = linear_member_read_scales(stored, divisor ? FLT_MIN : 0, error);
    if (!scale) {
        return false;
    }
    matrix->scales = memory_new(matrix->tensor.rows, sizeof *matrix->scales);
    for (int row = 0; row < matrix->tensor.rows; row++) {
        matrix->scales[row] = divisor ? 1 / *scale : *scale;
    }
    free(scale);
    matrix->tensor.quantization = (struct quantization){matrix->tensor.columns, matrix->scales};
    return true;
}

static bool check_finite(const struct host_matrix *matrix, const struct stored_tensor *scales,
                         struct error *error) {
    return blocks_are_finite(&matrix->tensor) ||
           error_set(error, ERROR_SETUP, "tensor %s has a scale that is not valid" FETCH_AGAIN, scales->name);
}

static bool take_gguf(struct linear *linear, struct shards *shards, struct error *error) {
    const struct stored_tensor *stored = linear_member_peek(linear, shards, "weight");
    const struct linear_member weight = {
        "weight", stored ? stored->type : STORED_Q8_0, 2, {linear->shape.outputs, linear->shape.inputs}};
    return linear_member_take(linear, LINEAR_WEIGHT, shards, weight, error) &&
           (!linear_member_peek(linear, shards, FACTOR) || take_global_scale(linear, shards, error));
}

static bool convert_gguf(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    return stored_as_matrix(&matrix->tensor, weight, error) && check_finite(matrix, weight, error) &&
           convert_global_scale(matrix, linear, error);
}

static struct linear_member describe_pairs(const struct linear *linear, const struct shards *shards,
                                           int group) {
    const struct linear_shape *shape = &linear->shape;
    if (linear_member_peek(linear, shards, "blocks")) {
        return (struct linear_member){
            "blocks", STORED_U8, 3, {shape->outputs, shape->inputs / group, group / 2}};
    }
    const struct stored_tensor *weight = linear_member_peek(linear, shards, "weight");
    return (struct linear_member){linear_member_peek(linear, shards, "weight_packed") ? "weight_packed"
                                                                                      : "weight",
                                  weight && weight->type == STORED_I8 ? STORED_I8 : STORED_U8,
                                  2,
                                  {shape->outputs, shape->inputs / 2}};
}

static bool take_fp4(struct linear *linear, struct shards *shards, struct error *error) {
    enum dtype dtype = LINEAR_FORMATS[linear->scheme.published]->dtype;
    int group = WEIGHT_FORMATS[dtype].group;
    if (linear->shape.inputs % group != 0) {
        return error_set(error, ERROR_SETUP, "%s is %s, but its inputs are not a multiple of %d",
                         linear->name, WEIGHT_FORMATS[dtype].name, group);
    }
    const char *name = linear_scales_name(linear, shards);
    const struct stored_tensor *stored = linear_member_peek(linear, shards, name);
    enum stored_type exponents = stored && stored->type == STORED_U8 ? STORED_U8 : STORED_F8_E8M0;
    const struct linear_member scales = {name,
                                         dtype == DTYPE_NVFP4 ? STORED_F8_E4M3 : exponents,
                                         2,
                                         {linear->shape.outputs, linear->shape.inputs / group}};
    return linear_member_take(linear, LINEAR_WEIGHT, shards, describe_pairs(linear, shards, group), error) &&
           linear_member_take(linear, LINEAR_SCALES, shards, scales, error) &&
           (dtype == DTYPE_MXFP4 || take_global_scale(linear, shards, error));
}

static bool convert_fp4(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    const struct stored_tensor *scales = linear->tensors[LINEAR_SCALES];
    blocks_of_fp4(matrix, LINEAR_FORMATS[linear->scheme.published]->dtype,
                  linear->tensors[LINEAR_WEIGHT]->data, scales->data, linear->shape.outputs,
                  linear->shape.inputs);
    return check_finite(matrix, scales, error) && convert_global_scale(matrix, linear, error);
}

/* Its type stands for them all where memory is estimated. */
const struct linear_format GGUF_LINEAR = {.dtype = DTYPE_Q4_0,
                                          .take = take_gguf,
                                          .convert = convert_gguf,
                                          .self_test.roundings = INT8_INPUT_ROUNDINGS};

const struct linear_format MXFP4_LINEAR = {.dtype = DTYPE_MXFP4,
                                           .take = take_fp4,
                                           .convert = convert_fp4,
                                           .self_test.roundings = INT8_INPUT_ROUNDINGS};

const struct linear_format NVFP4_LINEAR = {.dtype = DTYPE_NVFP4,
                                           .take = take_fp4,
                                           .convert = convert_fp4,
                                           .self_test.roundings = INT8_INPUT_ROUNDINGS};
