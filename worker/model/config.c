#include "model/config.h"

#include "base/file.h"
#include "base/memory.h"
#include "hub/layout.h"
#include "model/rotary.h"
#include "model/setting.h"

enum {
    MAX_VOCABULARY = 1 << 21,
    MAX_WIDTH = 1 << 18,
    MAX_LAYERS = 1024,
    MAX_HEADS = 1024,
    MAX_CONTEXT = 1 << 24, /* f32 holds every position up to here */
    WIDTH_MULTIPLE = 8,
    HEAD_SIZE_MULTIPLE = 16,
};

/* What transformers assumes of a Llama that does not say. */
static const int DEFAULT_CONTEXT = 2048;
static const double DEFAULT_EPSILON = 1e-6;

static const char USE_LLAMA[] = "use a model of the Llama architecture (LlamaForCausalLM)";

/* Settings that change the arithmetic. Each must be absent or have the value that we implement. */
static const struct {
    const char *key;
    const char *implemented; /* as JSON */
    const char *advice;
} FIXED_SETTINGS[] = {
    {"model_type", "\"llama\"", USE_LLAMA},
    {"architectures", "[\"LlamaForCausalLM\"]", USE_LLAMA},
    {"quantization_config", "null", "use the model's bf16, f16 or f32 checkpoint"},
    {"quantization", "null", "use the model's bf16, f16 or f32 checkpoint"},
    {"hidden_act", "\"silu\"", "use a model with the silu activation"},
    {"mlp_bias", "false", "use a model without biases in its feed-forward layers"},
    {"rope_interleaved", "false", "use a checkpoint in the rotary layout of transformers"},
    {"is_causal", "true", "use a model that generates text"},
};

static const struct {
    const char *name;
    enum dtype dtype;
} DTYPES[] = {
    {"float32", DTYPE_F32},
    {"float16", DTYPE_F16},
    {"bfloat16", DTYPE_BF16},
};

static bool check_fixed_settings(const json_t *root, struct error *error) {
    if (!setting_get(root, "model_type")) {
        return error_set(error, ERROR_SETUP, "model_type is missing; %s", USE_LLAMA);
    }
    for (size_t i = 0; i < COUNT_OF(FIXED_SETTINGS); i++) {
        const json_t *value = setting_get(root, FIXED_SETTINGS[i].key);
        json_t *implemented = json_loads(FIXED_SETTINGS[i].implemented, JSON_DECODE_ANY, NULL);
        bool supported = !value || json_equal(value, implemented);
        json_decref(implemented);
        if (!supported) {
            return setting_refuse(FIXED_SETTINGS[i].key, value, FIXED_SETTINGS[i].advice, error);
        }
    }
    return true;
}

static bool read_sizes(struct model_config *config, const json_t *root, struct error *error) {
    config->context_length = DEFAULT_CONTEXT;
    if (!setting_read_size(&config->vocabulary_size, root, "vocab_size", MAX_VOCABULARY, error) ||
        !setting_read_size(&config->hidden_size, root, "hidden_size", MAX_WIDTH, error) ||
        !setting_read_size(&config->intermediate_size, root, "intermediate_size", MAX_WIDTH, error) ||
        !setting_read_size(&config->layers, root, "num_hidden_layers", MAX_LAYERS, error) ||
        !setting_read_size(&config->query_heads, root, "num_attention_heads", MAX_HEADS, error) ||
        !setting_read_size(&config->context_length, root, "max_position_embeddings", MAX_CONTEXT, error)) {
        return false;
    }
    config->default_context = config->context_length;
    config->kv_heads = config->query_heads;
    config->head_size = config->hidden_size / config->query_heads;
    return setting_read_size(&config->kv_heads, root, "num_key_value_heads", MAX_HEADS, error) &&
           setting_read_size(&config->head_size, root, "head_dim", MAX_HEAD_SIZE, error);
}

/* What kernels/backend.h asks of shapes. */
static bool check_shapes(const struct model_config *config, struct error *error) {
    const struct {
        const char *key;
        int value;
        int multiple;
    } rules[] = {
        {"hidden_size", config->hidden_size, WIDTH_MULTIPLE},
        {"intermediate_size", config->intermediate_size, WIDTH_MULTIPLE},
        {"head_dim", config->head_size, HEAD_SIZE_MULTIPLE},
        {"num_attention_heads", config->query_heads, config->kv_heads},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i].value % rules[i].multiple != 0) {
            return error_set(error, ERROR_SETUP,
                             "%s %d is not supported; use a model where it is a multiple of %d", rules[i].key,
                             rules[i].value, rules[i].multiple);
        }
    }
    return true;
}

static bool read_dtype(struct model_config *config, const json_t *root, struct error *error) {
    const char *key = setting_get(root, "dtype") ? "dtype" : "torch_dtype";
    const json_t *value = setting_get(root, key);
    for (size_t i = 0; i < COUNT_OF(DTYPES); i++) {
        if (setting_is_text(value, DTYPES[i].name)) {
            config->dtype = DTYPES[i].dtype;
            return true;
        }
    }
    config->dtype = DTYPE_F32;
    return !value || setting_refuse(key, value, "use a bfloat16, float16 or float32 checkpoint", error);
}

static bool read_settings(struct model_config *config, const json_t *root, struct error *error) {
    double epsilon = DEFAULT_EPSILON;
    bool valid = check_fixed_settings(root, error) && read_sizes(config, root, error) &&
                 check_shapes(config, error) && read_dtype(config, root, error) &&
                 setting_read_number(&epsilon, root, "rms_norm_eps", error) &&
                 setting_read_flag(&config->tied_embeddings, root, "tie_word_embeddings", error) &&
                 setting_read_flag(&config->attention_bias, root, "attention_bias", error) &&
                 rotary_read(config, root, error);
    config->norm_epsilon = (float)epsilon;
    return valid;
}

bool model_config_read(struct model_config *config, const char *directory, struct error *error) {
    *config = (struct model_config){0};
    if (!layout_has(directory, LAYOUT_CONFIG)) {
        return layout_report_missing(directory, LAYOUT_CONFIG, error);
    }
    char *path = memory_format("%s/" LAYOUT_CONFIG, directory);
    json_t *root = file_read_json(path, error);
    bool valid = root && (read_settings(config, root, error) || error_prefix(error, "%s", path));
    json_decref(root);
    free(path);
    return valid;
}

bool model_config_check(const char *directory, struct error *error) {
    struct model_config config;
    return model_config_read(&config, directory, error);
}
