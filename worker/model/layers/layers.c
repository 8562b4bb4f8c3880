#include "model/layers/layers.h"

#include "base/memory.h"
#include "model/layers/residual.h"

const struct sublayer *const MIXERS[] = {
    [MIXER_GQA] = &GQA_MIXER,
    [MIXER_MLA] = &MLA_MIXER,
    [MIXER_NONE] = NULL,
    [MIXER_DELTANET] = &DELTANET_MIXER,
    [MIXER_MAMBA] = &MAMBA_MIXER,
    [MIXER_SHORT_CONVOLUTION] = &SHORT_CONVOLUTION_MIXER,
    [MIXER_COMPRESSED] = &COMPRESSED_MIXER,
};

const struct sublayer *const MLPS[] = {
    [MLP_DENSE] = &DENSE_MLP,
    [MLP_MOE] = &MOE_MLP,
    [MLP_NONE] = NULL,
};

/* The names in `mlp_layer_types`. */
static const struct layer_type MLP_TYPES[] = {
    {"dense", .mlp = MLP_DENSE},
    {"sparse", .mlp = MLP_MOE},
    {"moe", .mlp = MLP_MOE},
    {"hash_moe", .mlp = MLP_MOE},
    {0},
};

static void make_sliding(struct model_config *config, int layer) {
    config->layers[layer].mixer.window = config->sliding_window;
    config->layers[layer].mixer.rope = config->family->has_local_rope ? ROPE_LOCAL : ROPE_GLOBAL;
}

static bool set_type(struct model_config *config, int layer, const struct layer_type *type,
                     struct error *error) {
    config->layers[layer].mixer.kind = type->mixer;
    config->layers[layer].mixer.variant = type->variant;
    config->layers[layer].mlp.kind = type->mlp;
    if (type->slides) {
        make_sliding(config, layer);
    }
    return !type->slides || config->sliding_window > 0 ||
           error_set(error, ERROR_SETUP, "layer_types has sliding layers, but there is no sliding_window");
}

/* The setting `key` is a list of names, or a text with a letter for each layer. */
static const struct layer_type *find_type(const struct layer_type *types, const struct model_config *config,
                                          const json_t *settings, const char *key, int layer,
                                          struct error *error) {
    const json_t *list = setting_get(settings, key);
    const char *letters = json_string_value(list);
    if ((letters ? json_string_length(list) : json_array_size(list)) != (size_t)config->layer_count) {
        error_set(error, ERROR_SETUP, "%s must list each of the %d layers", key, config->layer_count);
        return NULL;
    }
    const json_t *name = letters ? list : json_array_get(list, layer);
    for (const struct layer_type *type = types; type->name; type++) {
        if (letters ? type->name[0] == letters[layer] && !type->name[1] : setting_is_text(name, type->name)) {
            return type;
        }
    }
    char *advice =
        memory_format("layer %d is of a kind that %s does not have", layer, config->family->model_type);
    setting_refuse(key, name, advice, error);
    free(advice);
    return NULL;
}

static bool read_layer_types(struct model_config *config, const json_t *settings, const char *key,
                             struct error *error) {
    const struct family *family = config->family;
    const struct layer_type usual[] = {
        {"full_attention", family->mixer}, {"sliding_attention", family->mixer, .slides = true}, {0}};
    for (int layer = 0; layer < config->layer_count; layer++) {
        const struct layer_type *type =
            find_type(family->layer_types ? family->layer_types : usual, config, settings, key, layer, error);
        if (!type || !set_type(config, layer, type, error)) {
            return false;
        }
    }
    return true;
}

bool layers_read_numbers(bool listed[MAX_LAYERS + 1], const json_t *settings, const char *key,
                         struct error *error) {
    const json_t *list = setting_get(settings, key);
    bool valid = !list || json_is_array(list);
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        valid = json_is_integer(json_array_get(list, i));
        json_int_t layer = json_integer_value(json_array_get(list, i));
        if (layer >= 0 && layer <= MAX_LAYERS) {
            listed[layer] = true;
        }
    }
    return valid || error_set(error, ERROR_SETUP, "%s must be a list of layers' numbers", key);
}

/* Some layers, or every n-th, have the family's first type, and the others have its second. */
static bool place_full_attention(struct model_config *config, const json_t *settings, struct error *error) {
    bool listed[MAX_LAYERS + 1] = {0};
    int period = INT32_MAX;
    bool valid = layers_read_numbers(listed, settings, "full_attn_idxs", error) &&
                 setting_read_size(&period, settings, "full_attention_interval", INT32_MAX, error);
    for (int layer = 0; valid && layer < config->layer_count; layer++) {
        bool is_full = listed[layer] || (layer + 1) % period == 0;
        valid = set_type(config, layer, &config->family->layer_types[is_full ? 0 : 1], error);
    }
    return valid;
}

/* Without a list, the first layers or every n-th may be exempt from the window. */
static bool derive_layer_types(struct model_config *config, const json_t *settings, struct error *error) {
    int first_sliding = 0;
    int period = 0;
    if (!setting_read_count(&first_sliding, settings, "max_window_layers", INT32_MAX, error) ||
        !setting_read_count(&period, settings, "sliding_window_pattern", INT32_MAX, error)) {
        return false;
    }
    if (config->sliding_window == 0) {
        return period == 0 ||
               error_set(error, ERROR_SETUP, "this model has sliding layers, but there is no sliding_window");
    }
    for (int layer = first_sliding; layer < config->layer_count; layer++) {
        if (period == 0 || (layer + 1) % period != 0) {
            make_sliding(config, layer);
        }
    }
    return true;
}

static bool choose_mixers(struct model_config *config, const json_t *settings, struct error *error) {
    for (int layer = 0; layer < config->layer_count; layer++) {
        config->layers[layer].mixer.kind = config->family->mixer;
    }
    bool slides = setting_get(settings, "sliding_window");
    if (slides && json_object_get(settings, "use_sliding_window")) {
        slides = false;
        if (!setting_read_flag(&slides, settings, "use_sliding_window", error)) {
            return false;
        }
    }
    if (slides && !setting_read_size(&config->sliding_window, settings, "sliding_window", INT32_MAX, error)) {
        return false;
    }
    const char *key = setting_get(settings, "layer_types") ? "layer_types" : "hybrid_override_pattern";
    if (setting_get(settings, key)) {
        return read_layer_types(config, settings, key, error);
    }
    bool is_hybrid =
        setting_get(settings, "full_attention_interval") || setting_get(settings, "full_attn_idxs");
    return is_hybrid ? place_full_attention(config, settings, error)
                     : derive_layer_types(config, settings, error);
}

static bool read_mlp_types(struct model_config *config, const json_t *settings, struct error *error) {
    for (int layer = 0; layer < config->layer_count; layer++) {
        const struct layer_type *type =
            find_type(MLP_TYPES, config, settings, "mlp_layer_types", layer, error);
        if (!type) {
            return false;
        }
        config->layers[layer].mlp.kind = type->mlp;
    }
    return true;
}

static bool choose_moe_layers(struct model_config *config, const json_t *settings, struct error *error) {
    if (setting_get(settings, "mlp_layer_types")) {
        return read_mlp_types(config, settings, error);
    }
    int first = 0;
    int period = 1;
    bool dense[MAX_LAYERS + 1] = {0};
    if (!setting_read_count(&first, settings, "first_k_dense_replace", INT32_MAX, error) ||
        !setting_read_size(&period, settings, "decoder_sparse_step", INT32_MAX, error) ||
        !layers_read_numbers(dense, settings, "mlp_only_layers", error)) {
        return false;
    }
    const json_t *experts = setting_get(settings, "num_experts");
    bool has_experts = !json_is_integer(experts) || json_integer_value(experts) != 0;
    if (json_object_get(settings, "enable_moe_block")) {
        has_experts = false;
        if (!setting_read_flag(&has_experts, settings, "enable_moe_block", error)) {
            return false;
        }
    }
    for (int i = first; has_experts && i < config->layer_count; i++) {
        struct layer_config *layer = &config->layers[i];
        if (layer->mixer.kind != MIXER_NONE && layer->mlp.kind == MLP_DENSE && !dense[i] &&
            (i + 1) % period == 0) {
            layer->mlp.kind = MLP_MOE;
        }
    }
    return true;
}

bool layers_read(struct model_config *config, const json_t *settings, struct error *error) {
    const struct residual_kind *residual = config->family->residual;
    bool valid = (!residual || residual->read_config(&config->streams, settings, error)) &&
                 choose_mixers(config, settings, error) &&
                 (!config->family->experts || choose_moe_layers(config, settings, error));
    for (int i = 0; valid && i < config->layer_count; i++) {
        struct layer_config *layer = &config->layers[i];
        const struct sublayer *parts[] = {MIXERS[layer->mixer.kind], MLPS[layer->mlp.kind],
                                          config->family->extra};
        for (size_t part = 0; valid && part < COUNT_OF(parts); part++) {
            valid = !parts[part] || parts[part]->read_config(config, layer, settings, error);
        }
    }
    return valid;
}
