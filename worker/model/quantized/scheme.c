#include "model/quantized/scheme.h"

#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "model/setting.h"

#define USE_SUPPORTED "use a plain checkpoint, or one in FP8, or in 4-bit AWQ or GPTQ"

enum {
    GROUP_UNIT = 32,
    MAX_GROUP = 1 << 20,
    USUAL_GROUP = 128,
};

const char *const QUANTIZATION_NAMES[] = {"none", "int8", "fp8", "awq", "gptq", NULL};

const struct linear_format *const LINEAR_FORMATS[] = {
    [QUANTIZATION_NONE] = &UNQUANTIZED_LINEAR, [QUANTIZATION_INT8] = &INT8_LINEAR,
    [QUANTIZATION_FP8] = &FP8_LINEAR,          [QUANTIZATION_AWQ] = &INT4_LINEAR,
    [QUANTIZATION_GPTQ] = &INT4_LINEAR,
};

static const struct setting_rule FP8_RULES[] = {{"fmt", {"e4m3"}}, {"expert_dtype", {"fp8"}}, {0}};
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
static const struct setting_rule COMPRESSED_RULES[] = {
    {"format", {"float-quantized", "naive-quantized"}},
    {"transform_config", {"{}"}},
    {0},
};
static const struct setting_rule SPARSITY_RULES[] = {{"format", {"dense"}}, {0}};
static const struct setting_rule COMPRESSED_WEIGHT_RULES[] = {
    {"type", {"float"}},
    {"num_bits", {"8"}},
    {"symmetric", {"true"}},
    {"strategy", {"tensor", "channel", "block"}},
    {0},
};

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

static bool read_compressed(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    if (!setting_check_rules(SPARSITY_RULES, setting_get(settings, "sparsity_config"), USE_SUPPORTED,
                             error)) {
        return error_prefix(error, "sparsity_config");
    }
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach (setting_get(settings, "config_groups"), name, group) {
        const json_t *weights = setting_get(group, "weights");
        if (!setting_check_rules(COMPRESSED_WEIGHT_RULES, weights, USE_SUPPORTED, error) ||
            !read_block(scheme, weights, "block_structure", error)) {
            return error_prefix(error, "the weights of %.100s", name);
        }
    }
    return true;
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
    if (json_is_string(backend) && strcasecmp(json_string_value(backend), "llm-awq") == 0) {
        return setting_refuse("backend", backend, "use a checkpoint that AutoAWQ packed", error);
    }
    return read_group(scheme, settings, error);
}

static bool read_gptq(struct quantization_scheme *scheme, const json_t *settings, struct error *error) {
    const json_t *format = setting_get(settings, "checkpoint_format");
    const char *name = json_string_value(format ? format : setting_get(settings, "format"));
    scheme->zero_offset = name && strcasecmp(name, "gptq_v2") == 0 ? 0 : 1;
    return read_group(scheme, settings, error) &&
           setting_read_flag(&scheme->reordered, settings, "desc_act", error);
}

static const struct method {
    const char *name;
    enum quantization_method published;
    const struct setting_rule *rules;
    bool (*read)(struct quantization_scheme *scheme, const json_t *settings, struct error *error);
} METHODS[] = {
    {"fp8", QUANTIZATION_FP8, FP8_RULES, read_fp8},
    {"fbgemm_fp8", QUANTIZATION_FP8, FP8_RULES, read_fp8},
    {"compressed-tensors", QUANTIZATION_FP8, COMPRESSED_RULES, read_compressed},
    {"awq", QUANTIZATION_AWQ, AWQ_RULES, read_awq},
    {"gptq", QUANTIZATION_GPTQ, GPTQ_RULES, read_gptq},
};

/* The first that has settings decides. */
static const struct location {
    const char *file;
    const char *key;            /* NULL when the settings are the whole file */
    const char *implied_method; /* when they name none */
} LOCATIONS[] = {
    {FILE_CONFIG, "quantization_config", ""},
    {FILE_CONFIG, "compression_config", ""},
    {"quantize_config.json", NULL, "gptq"},
    {"quant_config.json", NULL, "awq"},
};

static bool read_settings(struct quantization_scheme *scheme, const json_t *settings,
                          const struct location *location, struct error *error) {
    const json_t *named = setting_get(settings, "quant_method");
    const char *name = json_is_string(named) ? json_string_value(named) : location->implied_method;
    for (size_t i = 0; i < COUNT_OF(METHODS); i++) {
        if (strcasecmp(name, METHODS[i].name) == 0) {
            scheme->published = METHODS[i].published;
            return setting_check_rules(METHODS[i].rules, settings, USE_SUPPORTED, error) &&
                   METHODS[i].read(scheme, settings, error);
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
    bool read = !settings || read_settings(scheme, settings, location, error);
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
    if (scheme->published != QUANTIZATION_NONE) {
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
