#include "model/quantized/linear.h"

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

struct linear_member linear_member_as_stored(const struct linear *linear, struct linear_member member) {
    const struct linear_member transposed = {
        member.name, member.type, member.rank, {member.shape[1], member.shape[0]}};
    return linear->shape.transposed ? transposed : member;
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

static bool take_unquantized(struct linear *linear, struct shards *shards, struct error *error) {
    const struct linear_shape *shape = &linear->shape;
    const struct linear_member weight = {"weight", STORED_F32, 2, {shape->outputs, shape->inputs}};
    return linear_member_take(linear, LINEAR_WEIGHT, shards, linear_member_as_stored(linear, weight), error);
}

static bool convert_unquantized(struct host_matrix *matrix, const struct linear *linear,
                                struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    const struct linear_shape *shape = &linear->shape;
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

static enum quantization_method method_of_fp4(const struct linear *linear, const struct shards *shards) {
    const struct stored_tensor *scales =
        linear_member_peek(linear, shards, linear_scales_name(linear, shards));
    return scales && scales->type == STORED_F8_E4M3 ? QUANTIZATION_NVFP4 : QUANTIZATION_MXFP4;
}

/* Of a layer in a quantized checkpoint, whose elements are in `weight`. */
static enum quantization_method method_of_elements(const struct linear *linear, const struct shards *shards,
                                                   const struct stored_tensor *weight) {
    switch (weight->type) {
    case STORED_F8_E4M3:
        return QUANTIZATION_FP8;
    case STORED_U8:
        return method_of_fp4(linear, shards);
    case STORED_I8:
        return weight->shape[1] == linear->shape.inputs / 2 ? QUANTIZATION_MXFP4 : QUANTIZATION_INT8;
    default:
        return QUANTIZATION_NONE;
    }
}

/* A layer's tensors say how it is stored more surely than the config's lists of names and patterns. */
static enum quantization_method find_method(const struct linear *linear, const struct shards *shards) {
    enum quantization_method published = linear->scheme.published;
    const struct stored_tensor *weight = linear_member_peek(linear, shards, "weight");
    if (weight && weight->type >= STORED_FIRST_BLOCKS) {
        return QUANTIZATION_GGUF;
    }
    if (published == QUANTIZATION_NONE || published == QUANTIZATION_AWQ || published == QUANTIZATION_GPTQ) {
        return weight ? QUANTIZATION_NONE : published;
    }
    const struct stored_tensor *packed = linear_member_peek(linear, shards, "weight_packed");
    if (packed && packed->type == STORED_I32) {
        return packed->shape[1] == linear->shape.inputs / 4 ? QUANTIZATION_INT8 : QUANTIZATION_INT4;
    }
    if (packed || linear_member_peek(linear, shards, "blocks")) {
        return method_of_fp4(linear, shards);
    }
    return weight ? method_of_elements(linear, shards, weight) : published;
}

bool linear_take(struct linear *linear, struct shards *shards, const struct quantization_scheme *scheme,
                 const char *name, struct linear_shape shape, struct error *error) {
    *linear = (struct linear){.shape = shape, .scheme = *scheme};
    snprintf(linear->name, sizeof linear->name, "%s", name);
    enum quantization_method method = find_method(linear, shards);
    if (method == QUANTIZATION_NONE) {
        linear->scheme = (struct quantization_scheme){.at_load = scheme->at_load};
    } else {
        linear->scheme.published = method;
        linear->scheme.at_load = QUANTIZATION_NONE;
    }
    if (shape.transposed && method >= QUANTIZATION_INT4) {
        /* Their writers store every layer in one order. */
        linear->shape.transposed = false;
    }
    return LINEAR_FORMATS[method]->take(linear, shards, error);
}

static const struct {
    const char *pattern;
    bool only_zeros;
} UNUSED_TENSORS[] = {
    {"*.input_scale"},
    {"*.input_scale_ub"},
    {"*.input_global_scale"},
    {"*.weight_shape"},
    {"*.activation_scale"},
    {"*.q_scale"},
    {"*.k_scale"},
    {"*.v_scale"},
    {"*.kv_scale"},
    {"*.k_proj.k_bias"},
    {"*.v_proj.v_bias"},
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

static bool can_be_pieces(const struct host_matrix *matrices, int count) {
    bool can = count <= MOST_PIECES && !matrices->tensor.quantization.columns;
    for (int i = 1, rows = 0; can && i < count; i++) {
        const struct tensor *before = &matrices[i - 1].tensor;
        rows += before->rows;
        can = !matrices[i].tensor.quantization.columns &&
              (rows % PIECE_ROWS == 0 || tensors_are_alike(before, &matrices[i].tensor));
    }
    return can;
}

bool linear_reconcile(struct host_matrix *matrices, int count, bool may_have_pieces, struct error *error) {
    int with_blocks = 0;
    int alike = 0;
    for (int i = 0; i < count; i++) {
        with_blocks += WEIGHT_FORMATS[matrices[i].tensor.dtype].layout != NULL;
        alike += tensors_are_alike(&matrices[0].tensor, &matrices[i].tensor);
    }
    if (alike == count || (with_blocks > 0 && may_have_pieces && can_be_pieces(matrices, count))) {
        return true;
    }
    for (int i = 0; i < count; i++) {
        if (with_blocks < count) {
            host_matrix_to_f32(&matrices[i]);
        } else if (!host_matrix_quantize(&matrices[i], DTYPE_I8, INT8_LINEAR.quantize, error)) {
            return false;
        }
    }
    return true;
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
