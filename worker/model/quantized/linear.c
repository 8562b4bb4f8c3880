#include "model/quantized/linear.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "model/quantized/linear_formats.h"
#include "model/quantized/quantize.h"

static bool plain_take(struct linear *linear, struct shards *shards, struct error *error) {
    const struct linear_shape *shape = &linear->shape;
    const struct linear_member upright = {"weight", STORED_F32, 2, {shape->outputs, shape->inputs}};
    const struct linear_member transposed = {"weight", STORED_F32, 2, {shape->inputs, shape->outputs}};
    return linear_member_take(linear, LINEAR_WEIGHT, shards, shape->transposed ? transposed : upright, error);
}

static bool plain_convert(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    const struct linear_shape *shape = &linear->shape;
    matrix->tensor = tensor_dense(weight->data, DTYPE_F32, shape->outputs, shape->inputs);
    if (shape->transposed) {
        matrix->elements =
            elements_transpose(weight->data, shape->inputs, shape->outputs, stored_type_bytes(weight->type));
        matrix->tensor.data = matrix->elements;
    }
    return stored_float_dtype(&matrix->tensor.dtype, weight, error);
}

static const struct {
    bool (*take)(struct linear *linear, struct shards *shards, struct error *error);
    bool (*convert)(struct host_matrix *matrix, const struct linear *linear, struct error *error);
} FORMATS[] = {
    [QUANTIZATION_NONE] = {plain_take, plain_convert},
    [QUANTIZATION_FP8] = {fp8_linear_take, fp8_linear_convert},
    [QUANTIZATION_AWQ] = {int4_linear_take, int4_linear_convert},
    [QUANTIZATION_GPTQ] = {int4_linear_take, int4_linear_convert},
};

/* The tensors say so more surely than the config's lists of names and patterns. */
static bool was_left_plain(const struct linear *linear, const struct shards *shards) {
    const struct stored_tensor *weight = linear_member_peek(linear, shards, "weight");
    return weight && weight->type != STORED_F8_E4M3;
}

bool linear_take(struct linear *linear, struct shards *shards, const struct quantization_scheme *scheme,
                 const char *name, struct linear_shape shape, struct error *error) {
    *linear = (struct linear){.shape = shape, .scheme = *scheme};
    snprintf(linear->name, sizeof linear->name, "%s", name);
    if (was_left_plain(linear, shards)) {
        linear->scheme = (struct quantization_scheme){.at_load = scheme->at_load};
    }
    return FORMATS[linear->scheme.published].take(linear, shards, error);
}

static const struct {
    const char *ending;
    bool only_zeros;
} UNUSED_TENSORS[] = {
    {".input_scale"},
    {".input_scale_ub"},
    {".activation_scale"},
    {".q_scale"},
    {".k_scale"},
    {".v_scale"},
    {".kv_scale"},
    {".k_proj.output_scale"},
    {".v_proj.output_scale"},
    {".input_zero_point"},
    {".weight_zero_point", .only_zeros = true},
    {".bias", .only_zeros = true},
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
    size_t length = strlen(tensor->name);
    for (size_t i = 0; i < COUNT_OF(UNUSED_TENSORS); i++) {
        size_t ending = strlen(UNUSED_TENSORS[i].ending);
        if (length > ending && strcmp(tensor->name + length - ending, UNUSED_TENSORS[i].ending) == 0) {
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
    if (!FORMATS[linear->scheme.published].convert(matrix, linear, error)) {
        return false;
    }
    if (form == LINEAR_UNQUANTIZED && linear->scheme.published != QUANTIZATION_NONE) {
        host_matrix_to_f32(matrix);
    }
    if (form == LINEAR_UNQUANTIZED || linear->scheme.at_load == QUANTIZATION_NONE) {
        return true;
    }
    enum dtype dtype = linear->scheme.at_load == QUANTIZATION_INT8 ? DTYPE_I8 : DTYPE_FP8;
    return host_matrix_quantize(matrix, dtype, error) || error_prefix(error, "%s", linear->name);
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
