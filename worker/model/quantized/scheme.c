#include "model/quantized/scheme.h"

#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "model/setting.h"

#define USE_SUPPORTED "use a plain checkpoint, GGUF, or FP8, INT8, INT4, MXFP4 or NVFP4 weights"
#define USE_4_BITS "only 4-bit integers may have zero points or reordered groups"

enum {
    MAX_GROUP = 1 << 20,
    USUAL_GROUP = 128,
};

const char *const QUANTIZATION_NAMES[] = {"none", "int8",  "fp8",   "awq",  "gptq",
                                          "int4", "mxfp4", "nvfp4", "gguf", NULL};

const struct linear_format *const LINEAR_FORMATS[] = {
    [QUANTIZATION_NONE] = &UNQUANTIZED_LINEAR, [QUANTIZATION_INT8] = &INT8_LINEAR,
    [QUANTIZATION_FP8] = &FP8_LINEAR,          [QUANTIZATION_AWQ] = &INT4_LINEAR,
    [QUANTIZATION_GPTQ] = &INT4_LINEAR,        [QUANTIZATION_INT4] = &PACKED_INT4_LINEAR,
    [QUANTIZATION_MXFP4] = &MXFP4_LINEAR,      [QUANTIZATION_NVFP4] = &NVFP4_LINEAR,
    [QUANTIZATION_GGUF] = &GGUF_LINEAR,
};

static const struct setting_rule FP8_RULES[] = {{"fmt", {"e4m3", "float8_e4m3fn"}},
                                                {"expert_dtype", {"fp8", "fp4"}},
                                                {"scale_fmt", {"float", "ue8m0"}},
                                                {0}};
static const struct setting_rule NO_RULES[] = {{0}};
static const struct setting_rule AWQ_RULES[] = {
    {"bits", {"4"}},      {"w_bit", {"4"}},         {"version", {"gemm"}},
    {"format", {"gemm"}}, {"zero_point", {"true"}}, {0},
};
static const struct setting_rule GPTQ_RULES[] = {
    {"bits", {"4"}},
    {"checkpoint_format", {"gptq", "gptq_v2"}},
    {"format", {"gptq", "gptq_v2"}},
    {"is_marlin_format", {"false"}},
    {"pack_dtype", {"int32"}},
    {"rotation", {"false"}},
    {"adapter", {"{}"}},
    {0},
};
static const struct setting_rule COMPRESSED_RULES[] = {{"transform_config", {"{}"}}, {0}};
static const struct setting_rule SPARSITY_RULES[] = {{"format", {"dense"}}, {0}};

static const char *const COMPRESSED_FORMATS[] = {
    "float-quantized",      "naive-quantized",      "int-quantized",   "pack-quantized",
    "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision",
};

/* What a config group's `weights` may be. */
static const struct compressed_weights {
    const char *type;
    int bits;
    int group; /* 0 for any */
    enum quantization_method method;
    struct setting_rule rules[3];
} COMPRESSED_WEIGHTS[] = {
    {"float", 8, 0, QUANTIZATION_FP8, {{"symmetric", {"true"}}}},
    {"float", 4, 16, QUANTIZATION_NVFP4, {{"symmetric", {"true"}}}},
    {"float", 4, 32, QUANTIZATION_MXFP4, {{"symmetric", {"true"}}}},
    {"int", 8, 0, QUANTIZATION_INT8, {{"symmetric", {"true"}}, {"actorder", {"false", "weight", "static"}}}},
    {"int", 4, 0, QUANTIZATION_INT4},
};
static const char *const COMPRESSED_STRATEGIES[] = {"tensor", "channel", "group", "block", "tensor_group"};

/* ModelOpt's `quant_algo`. */
static const struct {
    const char *name;
    enum quantization_method method;
    bool has_blocks; /* of 128 x 128 */
} ALGORITHMS[] = {
    {"FP8", QUANTIZATION_FP8},
    {"FP8_PER_CHANNEL_PER_TOKEN", QUANTIZATION_FP8},
    {"FP8_PB_WO", QUANTIZATION_FP8, true},
    {"FP8_BLOCK_SCALES", QUANTIZATION_FP8, true},
    {"MXFP8", QUANTIZATION_FP8},
    {"NVFP4", QUANTIZATION_NVFP4},
    {"W4A16_NVFP4", QUANTIZATION_NVFP4},
    {"W4A8_NVFP4_FP8", QUANTIZATION_NVFP4},
    {"MIXED_PRECISION", QUANTIZATION_NONE},
};

static bool is_named(const json_t *value, const char *name) {
    return json_is_string(value) && strcasecmp(json_string_value(value), name) == 0;
}

/* It may also be absent. */
static bool check_choice(const json_t *settings, const char *key, const char *const *choices, size_t count,
                         struct error *error) {
    const json_t *value = setting_get(settings, key);
    bool known = !value;
    for (size_t i = 0; i < count; i++) {
        known = known || is_named(value, choices[i]);
    }
    return known || setting_refuse(key, value, USE_SUPPORTED, error);
}

static size_t method_bytes(enum quantization_method method) {
    return dtype_bytes(LINEAR_FORMATS[method]->dtype, MAX_GROUP);
}

static void add_method(struct quantization_scheme *scheme, enum quantization_method method) {
    scheme->published = method_bytes(method) < method_bytes(scheme->published) ? method : scheme->published;
}

static bool is_group(json_int_t size) {
    return size > 0 && size <= MAX_GROUP && size % GROUP_UNIT == 0;
}

static bool read_block(struct quantization_scheme *scheme, const json_t *settings, const char *key,
                       struct error *error) {
    const json_t *block = setting_get(settings, key);
    if (!block) {
        return true;
    }
    json_int_t rows = json_integer_value(json_array_get(block, 0));
    json_int_t columns = json_integer_value(json_array_get(block, 1));
    if (json_array_size(block) != 2 || rows < 1 || rows > MAX_GROUP || !is_group(columns)) {
        return setting_refuse(key, block, "a block has rows, and a multiple of 32 columns", error);
    }
    if (scheme->block_rows > 0 && (scheme->block_rows != rows || scheme->block_columns != columns)) {
        return setting_refuse(key, block, "all blocks must have one size", error);
    }
    scheme->block_rows = (int)rows;
    scheme->block_columns = (int)columns;
    return true;
}

static bool read_fp8(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    return read_block(scheme, settings, "weight_block_size", error);
}

static const struct compressed_weights *find_weights(const json_t *weights, struct error *error) {
    const json_t *type = setting_get(weights, "type");
    const json_t *bits = setting_get(weights, "num_bits");
    const json_t *group = setting_get(weights, "group_size");
    const char *wrong = "type";
    for (const struct compressed_weights *row = COMPRESSED_WEIGHTS;
         row < COMPRESSED_WEIGHTS + COUNT_OF(COMPRESSED_WEIGHTS); row++) {
        if (type && !is_named(type, row->type)) {
            continue;
        }
        if ((bits ? json_integer_value(bits) : 8) != row->bits) {
            wrong = strcmp(wrong, "type") == 0 ? "num_bits" : wrong;
            continue;
        }
        json_int_t size = group ? json_integer_value(group) : -1;
        if (row->group > 0 ? size == row->group : size == -1 || is_group(size)) {
            return row;
        }
        wrong = "group_size";
    }
    const json_t *value = setting_get(weights, wrong);
    setting_refuse(wrong, value ? value : json_null(), USE_SUPPORTED, error);
    return NULL;
}

static bool read_config_group(struct quantization_scheme *scheme, const json_t *group, struct error *error) {
    const json_t *weights = setting_get(group, "weights");
    if (!weights) {
        return true;
    }
    const struct compressed_weights *row = find_weights(weights, error);
    if (!row) {
        return false;
    }
    add_method(scheme, row->method);
    json_int_t size = json_integer_value(setting_get(weights, "group_size"));
    scheme->group = row->group == 0 && size > 0 ? (int)size : scheme->group;
    return check_choice(group, "format", COMPRESSED_FORMATS, COUNT_OF(COMPRESSED_FORMATS), error) &&
           check_choice(weights, "strategy", COMPRESSED_STRATEGIES, COUNT_OF(COMPRESSED_STRATEGIES), error) &&
           setting_check_rules(row->rules, weights, USE_4_BITS, error) &&
           read_block(scheme, weights, "block_structure", error);
}

static bool read_compressed(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    if (!setting_check_rules(SPARSITY_RULES, setting_get(settings, "sparsity_config"), USE_SUPPORTED,
                             error)) {
        return error_prefix(error, "sparsity_config");
    }
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach (setting_get(settings, "config_groups"), name, group) {
        if (!read_config_group(scheme, group, error)) {
            return error_prefix(error, "the weights of %.100s", name);
        }
    }
    /* One that quantizes only its KV cache still has scales to pass over. */
    add_method(scheme, QUANTIZATION_FP8);
    return check_choice(settings, "format", COMPRESSED_FORMATS, COUNT_OF(COMPRESSED_FORMATS), error);
}

static bool read_algorithm(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    const json_t *algorithm = setting_get(settings, "quant_algo");
    for (size_t i = 0; i < COUNT_OF(ALGORITHMS); i++) {
        if (is_named(algorithm, ALGORITHMS[i].name)) {
            add_method(scheme, ALGORITHMS[i].method);
            if (ALGORITHMS[i].has_blocks) {
                scheme->block_rows = scheme->block_columns = USUAL_GROUP;
            }
            return true;
        }
    }
    return !algorithm || setting_refuse("quant_algo", algorithm, USE_SUPPORTED, error);
}

static bool read_model_opt(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    const json_t *nested = setting_get(settings, "quantization");
    settings = nested ? nested : settings;
    const char *name = NULL;
    json_t *layer = NULL;
    json_object_foreach (setting_get(settings, "quantized_layers"), name, layer) {
        if (!read_algorithm(scheme, layer, error)) {
            return error_prefix(error, "%.100s", name);
        }
    }
    return read_algorithm(scheme, settings, error);
}

static bool read_group(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    const char *key = setting_get(settings, "q_group_size") ? "q_group_size" : "group_size";
    const json_t *value = setting_get(settings, key);
    json_int_t size = value ? json_integer_value(value) : USUAL_GROUP;
    if (size != -1 && !is_group(size)) {
        return setting_refuse(key, value, "a group is a multiple of 32, or -1", error);
    }
    scheme->group = (int)MAX(size, 0);
    return true;
}

/* AWQ's other `backend` values name the kernel that transformers would run, and have the same files. */
static bool read_awq(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    const json_t *backend = setting_get(settings, "backend");
    if (is_named(backend, "llm-awq")) {
        return setting_refuse("backend", backend, "use a checkpoint that AutoAWQ packed", error);
    }
    return read_group(scheme, settings, error);
}

static bool read_gptq(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    const json_t *format = setting_get(settings, "checkpoint_format");
    scheme->zero_offset = is_named(format ? format : setting_get(settings, "format"), "gptq_v2") ? 0 : 1;
    return read_group(scheme, settings, error) &&
           setting_read_flag(&scheme->reordered, settings, "desc_act", error);
}

static const struct method {
    const char *name;
    enum quantization_method published; /* none if `read` finds it */
    const struct setting_rule *rules;
    bool (*read)(struct quantization_scheme *scheme, const json_t *settings, struct error *error);
} METHODS[] = {
    {"fp8", QUANTIZATION_FP8, FP8_RULES, read_fp8},
    {"fbgemm_fp8", QUANTIZATION_FP8, FP8_RULES, read_fp8},
    {"mxfp8", QUANTIZATION_FP8, FP8_RULES, read_fp8},
    {"compressed-tensors", QUANTIZATION_NONE, COMPRESSED_RULES, read_compressed},
    {"modelopt", QUANTIZATION_NONE, NO_RULES, read_model_opt},
    {"modelopt_fp4", QUANTIZATION_NONE, NO_RULES, read_model_opt},
    {"modelopt_mixed", QUANTIZATION_NONE, NO_RULES, read_model_opt},
    {"mxfp4", QUANTIZATION_MXFP4, NO_RULES},
    {"gguf", QUANTIZATION_GGUF, NO_RULES},
    {"awq", QUANTIZATION_AWQ, AWQ_RULES, read_awq},
    {"gptq", QUANTIZATION_GPTQ, GPTQ_RULES, read_gptq},
};

/* The first that has settings decides. */
static const struct location {
    const char *file;
    const char *key;            /* NULL when the settings are the whole file */
    const char *implied_method; /* when they name none */
} LOCATIONS[] = {
    {FILE_CONFIG, "quantization_config", ""},   {FILE_CONFIG, "compression_config", ""},
    {"hf_quant_config.json", NULL, "modelopt"}, {"quantize_config.json", NULL, "gptq"},
    {"quant_config.json", NULL, "awq"},
};

static bool read_settings(struct quantization_scheme *scheme, const json_t *settings,
                          const struct location *location, struct error *error) {
    const json_t *named = setting_get(settings, "quant_method");
    bool is_model_opt = setting_get(settings, "quant_algo") || setting_get(settings, "quantization");
    const char *implied = is_model_opt ? "modelopt" : location->implied_method;
    const char *name = json_is_string(named) ? json_string_value(named) : implied;
    for (size_t i = 0; i < COUNT_OF(METHODS); i++) {
        if (strcasecmp(name, METHODS[i].name) == 0) {
            scheme->published = METHODS[i].published;
            return (setting_check_rules(METHODS[i].rules, settings, NULL, error) ||
                    error_prefix(error, "%s", METHODS[i].name)) &&
                   (!METHODS[i].read || METHODS[i].read(scheme, settings, error));
        }
    }
    return setting_refuse("quant_method", named ? named : json_null(), USE_SUPPORTED, error);
}

static bool read_location(struct quantization_scheme *scheme, const struct checkpoint_source *source,
                          const struct location *location, struct error *error) {
    json_t *file = source->ops->read_json(source, location->file, 0, error);
    if (!file) {
        return false;
    }
    const json_t *settings = location->key ? setting_get(file, location->key) : file;
    settings = settings ? settings : setting_get(setting_get(file, "text_config"), location->key);
    bool read = !settings || read_settings(scheme, settings, location, error);
    /* DeepSeek V4 says so beside its settings, and transformers among them. */
    if (scheme->published == QUANTIZATION_FP8 && (is_named(setting_get(file, "expert_dtype"), "fp4") ||
                                                  is_named(setting_get(settings, "expert_dtype"), "fp4"))) {
        scheme->published = QUANTIZATION_MXFP4;
    }
    json_decref(file);
    if (!read && location->key) {
        error_prefix(error, "%s", location->key);
    }
    return read || checkpoint_source_prefix_error(source, location->file, error);
}

bool quantization_scheme_read(struct quantization_scheme *scheme, const struct checkpoint_source *source,
                              struct error *error) {
    *scheme = (struct quantization_scheme){0};
    bool read = true;
    for (size_t i = 0; read && scheme->published == QUANTIZATION_NONE && i < COUNT_OF(LOCATIONS); i++) {
        read = !source->ops->has(source, LOCATIONS[i].file) ||
               read_location(scheme, source, &LOCATIONS[i], error);
    }
    return read;
}

bool quantization_scheme_request(struct quantization_scheme *scheme, enum quantization_method wanted,
                                 struct error *error) {
    if (wanted == QUANTIZATION_NONE || wanted == scheme->published) {
        return true;
    }
    /* These often have only their experts in 4 bits, and then the rest takes most of the time. */
    bool shrinks_rest = wanted == QUANTIZATION_INT8 && scheme->published >= QUANTIZATION_AWQ;
    if (scheme->published != QUANTIZATION_NONE && !shrinks_rest) {
        return error_set(error, ERROR_SETUP,
                         "--quantization %s does not suit a checkpoint that is published in %s; leave it out",
                         QUANTIZATION_NAMES[wanted], QUANTIZATION_NAMES[scheme->published]);
    }
    if (!LINEAR_FORMATS[wanted]->quantize) {
        return error_set(
            error, ERROR_SETUP,
            "--quantization %s needs a checkpoint that is published so; a plain one takes int8 or fp8",
            QUANTIZATION_NAMES[wanted]);
    }
    scheme->at_load = wanted;
    return true;
}
