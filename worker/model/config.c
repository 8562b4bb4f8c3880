#include "model/config.h"

#include <math.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/families/family.h"
#include "model/layers/indexer.h"
#include "model/rope.h"
#include "model/setting.h"

enum {
    MAX_VOCABULARY = 1 << 21,
    DEFAULT_LABELS = 2,
};

static bool read_architecture(struct model_config *config, const json_t *root, struct error *error) {
    const struct wrapper *wrapper = config->wrapper;
    const char *generator = wrapper ? wrapper->generators[0] : config->family->generator;
    const char *classifier = model_config_classifier(config);
    const json_t *list = setting_get(root, "architectures");
    const json_t *name = json_array_size(list) == 1 ? json_array_get(list, 0) : NULL;
    if (!list || setting_is_text(name, generator) ||
        (wrapper && setting_is_text(name, wrapper->generators[1]))) {
        return true;
    }
    if (setting_is_text(name, classifier)) {
        const json_t *labels = setting_get(root, "id2label");
        config->labels = labels ? (int)json_object_size(labels) : DEFAULT_LABELS;
        return setting_read_size(&config->labels, root, "num_labels", MAX_SCORES, error);
    }
    char *advice =
        memory_format("use a %s%s%s", generator, classifier ? " or a " : "", classifier ? classifier : "");
    setting_refuse("architectures", list, advice, error);
    free(advice);
    return false;
}

static bool read_sizes(struct model_config *config, const json_t *settings, struct error *error) {
    if (!setting_read_size(&config->vocabulary_size, settings, "vocab_size", MAX_VOCABULARY, error) ||
        !setting_read_multiple(&config->hidden_size, settings, "hidden_size", MAX_WIDTH, WIDTH_MULTIPLE,
                               error) ||
        !setting_read_size(&config->layer_count, settings, "num_hidden_layers", MAX_LAYERS, error) ||
        !setting_read_count(&config->mtp_layers, settings, "num_nextn_predict_layers", MAX_LAYERS, error) ||
        !setting_read_size(&config->position_count, settings, "max_position_embeddings", MAX_CONTEXT,
                           error)) {
        return false;
    }
    config->context_length = config->position_count;
    config->default_context = config->position_count;
    const json_t *embedding_size = setting_get(settings, "word_embed_proj_dim");
    return !embedding_size || json_integer_value(embedding_size) == config->hidden_size ||
           setting_refuse("word_embed_proj_dim", embedding_size, "use a model where it is the hidden_size",
                          error);
}

static bool read_dtype(struct model_config *config, const json_t *root, struct error *error) {
    const char *key = setting_get(root, "dtype") ? "dtype" : "torch_dtype";
    const json_t *value = setting_get(root, key);
    for (config->dtype = DTYPE_F32; config->dtype <= DTYPE_BF16; config->dtype++) {
        if (setting_is_text(value, WEIGHT_FORMATS[config->dtype].name)) {
            return true;
        }
    }
    config->dtype = DTYPE_F32;
    return !value || setting_refuse(key, value, "use a bfloat16, float16 or float32 checkpoint", error);
}

/* Some checkpoints write -1 for none. Like any other value that is no token, it matches nothing. */
static int find_pad_token(const json_t *settings, int vocabulary_size) {
    const json_t *value = setting_get(settings, "pad_token_id");
    json_int_t token = json_is_integer(value) ? json_integer_value(value) : -1;
    return token >= 0 && token < vocabulary_size ? (int)token : -1;
}

static bool read_multipliers(struct multipliers *multipliers, const json_t *settings, struct error *error) {
    float divisor = 0;
    bool valid = setting_read_factor(&multipliers->embeddings, settings, "embedding_multiplier", error) &&
                 setting_read_factor(&multipliers->branches, settings, "residual_multiplier", error) &&
                 setting_read_factor(&multipliers->logits, settings, "output_multiplier", error) &&
                 setting_read_factor(&divisor, settings, "logits_scaling", error) &&
                 setting_read_factor(&multipliers->logit_cap, settings, "final_logit_softcapping", error);
    if (divisor > 0) {
        multipliers->logits = 1 / divisor;
    }
    return valid;
}

/* They are products of several settings, each of which may be valid alone. */
static bool check_scales(const struct model_config *config, struct error *error) {
    bool finite =
        isfinite(config->ropes[ROPE_GLOBAL].magnitude) && isfinite(config->ropes[ROPE_LOCAL].magnitude);
    for (int i = 0; i < config->layer_count; i++) {
        finite &= isfinite(config->layers[i].mixer.scale) != 0;
    }
    return finite ||
           error_set(error, ERROR_SETUP, "the scale of attention, or its mscale, is too large for f32");
}

static bool read_settings(struct model_config *config, const json_t *root, struct error *error) {
    json_t *settings = family_read(&config->family, &config->wrapper, root, error);
    if (!settings) {
        return false;
    }
    double epsilon = 0;
    bool valid = read_architecture(config, root, error) && read_dtype(config, root, error) &&
                 read_sizes(config, settings, error) && layers_read(config, settings, error) &&
                 setting_read_flag(&config->attention_bias, settings, "attention_bias", error) &&
                 setting_read_number(&epsilon, settings, "rms_norm_eps", error) &&
                 setting_read_factor(&config->post_norm_epsilon, settings, "post_norm_eps", error) &&
                 read_multipliers(&config->multipliers, settings, error) &&
                 setting_read_flag(&config->tied_embeddings, settings, "tie_word_embeddings", error) &&
                 (config->family->names->positions || rope_read(config, settings, error)) &&
                 indexer_check_rope(config, error) && check_scales(config, error);
    config->norm_epsilon = (float)epsilon;
    config->pad_token = find_pad_token(settings, config->vocabulary_size);
    json_decref(settings);
    return valid;
}

bool model_config_read(struct model_config *config, const struct checkpoint_source *source,
                       struct error *error) {
    *config = (struct model_config){0};
    if (!source->ops->has(source, FILE_CONFIG)) {
        return directory_source_report_missing(source->path, FILE_CONFIG, error);
    }
    json_t *root = source->ops->read_json(source, FILE_CONFIG, 0, error);
    bool valid = root && (read_settings(config, root, error) ||
                          checkpoint_source_prefix_error(source, FILE_CONFIG, error));
    json_decref(root);
    return valid && quantization_scheme_read(&config->scheme, source, error);
}

const char *model_config_classifier(const struct model_config *config) {
    return config->wrapper ? config->wrapper->classifier : config->family->classifier;
}

int model_config_window(const struct model_config *config, int layer) {
    int window = config->layers[layer].mixer.window;
    return window < config->context_length ? window : 0;
}

enum quantization_method model_config_quantization(const struct model_config *config) {
    return config->scheme.published ? config->scheme.published : config->scheme.at_load;
}

bool model_config_uses_long_rope(const struct model_config *config, int positions) {
    return config->long_rope.count > 0 && positions > config->default_context;
}
