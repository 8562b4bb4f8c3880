#include "model/quantized/linear.h"

#include <float.h>
#include <fnmatch.h>
#include <stdio.h>

#include "base/memory.h"

const struct stored_tensor *linear_member_peek(const struct linear *linear, const struct shards *shards,
                                               const char *member) {
    char *name = memory_format("%s.%s", linear->name, member);
    const struct stored_tensor *tensor = shards_peek(shards, name);
    free(name);
    return tensor;
}

static bool check_type(const struct stored_tensor *tensor, enum stored_type type, struct error *error) {
    if (type == STORED_F32) {
        enum dtype unused;
        return stored_float_dtype(&unused, tensor, error);
    }
    return tensor->type == type ||
           error_set(error, ERROR_SETUP, "tensor %s has the type %s where its format has %s", tensor->name,
                     stored_type_name(tensor->type), stored_type_name(type));
}

bool linear_member_take(struct linear *linear, enum linear_tensor role, struct shards *shards,
                        struct linear_member member, struct error *error) {
    const struct stored_tensor *tensor = linear_member_peek(linear, shards, member.name);
    if (!tensor) {
        char *name = memory_format("%s.%s", linear->name, member.name);
        stored_report_missing(name, error);
        free(name);
        return false;
    }
    linear->tensors[role] = shards_take(shards, tensor->name);
    return check_type(tensor, member.type, error) &&
           stored_tensor_check_shape(tensor, member.shape, member.rank, error);
}

float *linear_member_read_scales(const struct stored_tensor *scales, float lowest, struct error *error) {
    enum dtype dtype;
    if (!stored_float_dtype(&dtype, scales, error)) {
        return NULL;
    }
    int count = (int)(scales->size / stored_type_bytes(scales->type));
    const struct tensor row = tensor_dense(scales->data, dtype, 1, count);
    float *values = memory_new(count, sizeof *values);
    tensor_read_row(values, &row, 0);
    for (int i = 0; i < count; i++) {
        if (!(values[i] >= lowest && values[i] <= FLT_MAX)) {
            error_set(error, ERROR_SETUP, "tensor %s has the scale %g" FETCH_AGAIN, scales->name, values[i]);
            free(values);
            return NULL;
        }
    }
    return values;
}

static bool take_unquantized(struct linear *linear, struct shards *shards, struct error *error) {
    const struct linear_shape *shape = &linear->shape;
    const struct stored_tensor *weight = linear_member_peek(linear, shards, "weight");
    if (weight && weight->type >= STORED_FIRST_BLOCKS) {
        linear->shape.transposed = false;
        return linear_member_take(
            linear, LINEAR_WEIGHT, shards,
            (struct linear_member){"weight", weight->type, 2, {shape->outputs, shape->inputs}}, error);
    }
    const struct linear_member upright = {"weight", STORED_F32, 2, {shape->outputs, shape->inputs}};
    const struct linear_member transposed = {"weight", STORED_F32, 2, {shape->inputs, shape->outputs}};
    return linear_member_take(linear, LINEAR_WEIGHT, shards, shape->transposed ? transposed : upright, error);
}

static bool convert_unquantized(struct host_matrix *matrix, const struct linear *linear,
                                struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    const struct linear_shape *shape = &linear->shape;
    if (weight->type >= STORED_FIRST_BLOCKS) {
        stored_as_matrix(&matrix->tensor, weight, error);
        host_matrix_to_f32(matrix);
        return true;
    }
    matrix->tensor = shape->inputs == 1
                         ? tensor_dense(weight->data, DTYPE_F32, 1, shape->outputs)
                         : tensor_dense(weight->data, DTYPE_F32, shape->outputs, shape->inputs);
    if (shape->transposed) {
        matrix->elements =
            elements_transpose(weight->data, shape->inputs, shape->outputs, stored_type_bytes(weight->type));
        matrix->tensor.data = matrix->elements;
    }
    return stored_float_dtype(&matrix->tensor.dtype, weight, error);
}

/* Its tensors keep their own type. A back end holds them in 16 bits. */
const struct linear_format UNQUANTIZED_LINEAR = {
    .dtype = DTYPE_BF16, .take = take_unquantized, .convert = convert_unquantized};

/* The tensors say so more surely than the config's lists of names and patterns. */
static bool was_left_unquantized(const struct linear *linear, const struct shards *shards) {
    const struct stored_tensor *weight = linear_member_peek(linear, shards, "weight");
    enum stored_type quantized = LINEAR_FORMATS[linear->scheme.published]->weight_type;
    return weight && (!quantized || weight->type != quantized);
}

bool linear_take(struct linear *linear, struct shards *shards, const struct quantization_scheme *scheme,
                 const char *name, struct linear_shape shape, struct error *error) {
    *linear = (struct linear){.shape = shape, .scheme = *scheme};
    snprintf(linear->name, sizeof linear->name, "%s", name);
    if (was_left_unquantized(linear, shards)) {
        linear->scheme = (struct quantization_scheme){.at_load = scheme->at_load};
    }
    return LINEAR_FORMATS[linear->scheme.published]->take(linear, shards, error);
}

static const struct {
    const char *pattern;
    bool only_zeros;
} UNUSED_TENSORS[] = {
    {"*.input_scale"},
    {"*.input_scale_ub"},
    {"*.activation_scale"},
    {"*.q_scale"},
    {"*.k_scale"},
    {"*.v_scale"},
    {"*.kv_scale"},
    {"*.k_proj.output_scale"},
    {"*.v_proj.output_scale"},
    {"*.input_zero_point"},
    {"*.weight_zero_point", .only_zeros = true},
    {"*.bias", .only_zeros = true},
};

static bool is_all_zeros(const struct stored_tensor *tensor) {
    for (size_t i = 0; i < tensor->size; i++) {
        if (tensor->data[i] != 0) {
            return false;
        }
    }
    return true;
}

static bool is_unused(const struct stored_tensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(UNUSED_TENSORS); i++) {
        if (fnmatch(UNUSED_TENSORS[i].pattern, tensor->name, 0) == 0) {
            return !UNUSED_TENSORS[i].only_zeros || is_all_zeros(tensor);
        }
    }
    return false;
}

const char *linear_left_over(struct shards *shards, const struct quantization_scheme *scheme) {
    const char *name = shards_left_over(shards);
    while (name && scheme->published != QUANTIZATION_NONE && is_unused(shards_peek(shards, name))) {
        shards_take(shards, name);
        name = shards_left_over(shards);
    }
    return name;
}

bool linear_convert(struct host_matrix *matrix, const struct linear *linear, enum linear_form form,
                    struct error *error) {
    if (!LINEAR_FORMATS[linear->scheme.published]->convert(matrix, linear, error)) {
        return false;
    }
    if (form == LINEAR_UNQUANTIZED && linear->scheme.published != QUANTIZATION_NONE) {
        host_matrix_to_f32(matrix);
    }
    if (form == LINEAR_UNQUANTIZED || linear->scheme.at_load == QUANTIZATION_NONE) {
        return true;
    }
    const struct linear_format *format = LINEAR_FORMATS[linear->scheme.at_load];
    return host_matrix_quantize(matrix, format->dtype, format->quantize, error) ||
           error_prefix(error, "%s", linear->name);
}

static void digest_scheme(struct digester *digester, const struct linear *linear,
                          enum quantization_method at_load) {
    const struct quantization_scheme *scheme = &linear->scheme;
    const int32_t settings[] = {
        scheme->published,
        at_load,
        scheme->group,
        scheme->zero_offset,
        scheme->block_rows,
        scheme->block_columns,
        linear->shape.transposed,
    };
    digester_add_field(digester, "linear", settings, sizeof settings);
}

void linear_digest(struct digester *loaded, struct digester *published, const struct linear *linear) {
    digest_scheme(loaded, linear, linear->scheme.at_load);
    digest_scheme(published, linear, QUANTIZATION_NONE);
    for (int role = 0; role < LINEAR_TENSOR_COUNT; role++) {
        if (linear->tensors[role]) {
            stored_tensor_digest(loaded, published, linear->tensors[role]);
        }
    }
}

void linear_release(const struct linear *linear) {
    for (int role = 0; role < LINEAR_TENSOR_COUNT; role++) {
        if (linear->tensors[role]) {
            stored_release(linear->tensors[role]);
        }
    }
}
