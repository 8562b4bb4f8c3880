#include "model/layers/layers.h"

#include <string.h>

const struct sublayer *const MIXERS[] = {
    [MIXER_GQA] = &GQA_MIXER,
    [MIXER_MLA] = &MLA_MIXER,
};

const struct sublayer *const MLPS[] = {
    [MLP_DENSE] = &DENSE_MLP,
    [MLP_MOE] = &MOE_MLP,
};

static void make_sliding(struct model_config *config, int layer) {
    config->layers[layer].mixer.window = config->sliding_window;
    config->layers[layer].mixer.rope = config->family->has_local_rope ? ROPE_LOCAL : ROPE_GLOBAL;
}

static bool read_layer_types(struct model_config *config, const json_t *types, struct error *error) {
    if (json_array_size(types) != (size_t)config->layer_count) {
        return error_set(error, ERROR_SETUP, "layer_types must list each of the %d layers",
                         config->layer_count);
    }
    for (int layer = 0; layer < config->layer_count; layer++) {
        const json_t *type = json_array_get(types, layer);
        if (setting_is_text(type, "full_attention")) {
            continue;
        }
        if (!setting_is_text(type, "sliding_attention")) {
            return setting_refuse("layer_types", type, "use a model with full or sliding attention", error);
        }
        if (config->sliding_window == 0) {
            return error_set(error, ERROR_SETUP,
                             "layer_types has sliding layers, but there is no sliding_window");
        }
        make_sliding(config, layer);
    }
    return true;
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
    const json_t *types = setting_get(settings, "layer_types");
    return types ? read_layer_types(config, types, error) : derive_layer_types(config, settings, error);
}

static bool choose_moe_layers(struct model_config *config, const json_t *settings, struct error *error) {
    int first = 0;
    int period = 1;
    if (!setting_read_count(&first, settings, "first_k_dense_replace", INT32_MAX, error) ||
        !setting_read_size(&period, settings, "decoder_sparse_step", INT32_MAX, error)) {
        return false;
    }
    for (int layer = first; layer < config->layer_count; layer++) {
        config->layers[layer].mlp.kind = (layer + 1) % period == 0 ? MLP_MOE : MLP_DENSE;
    }
    const json_t *dense = setting_get(settings, "mlp_only_layers");
    bool valid = !dense || json_is_array(dense);
    for (size_t i = 0; valid && i < json_array_size(dense); i++) {
        valid = json_is_integer(json_array_get(dense, i));
        json_int_t layer = json_integer_value(json_array_get(dense, i));
        if (layer >= 0 && layer < config->layer_count) {
            config->layers[layer].mlp.kind = MLP_DENSE;
        }
    }
    return valid || error_set(error, ERROR_SETUP, "mlp_only_layers must be a list of layers' numbers");
}

bool layers_check_alike(const struct model_config *config, struct error *error) {
    for (int i = 0; i < config->layer_count; i++) {
        const struct mixer_config *mixer = &config->layers[i].mixer;
        struct mixer_config expected = config->layers[0].mixer;
        expected.window = mixer->window > 0 ? config->sliding_window : 0;
        expected.rope = mixer->rope;
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding */
        if (memcmp(mixer, &expected, sizeof expected) != 0) {
            return error_set(error, ERROR_SETUP,
                             "layer %d has another kind of attention than the first, which is not supported",
                             i);
        }
    }
    return true;
}

bool layers_read(struct model_config *config, const json_t *settings, struct error *error) {
    bool valid = choose_mixers(config, settings, error) &&
                 (!config->family->experts || choose_moe_layers(config, settings, error));
    for (int i = 0; valid && i < config->layer_count; i++) {
        struct layer_config *layer = &config->layers[i];
        valid = MIXERS[layer->mixer.kind]->read_config(config, layer, settings, error) &&
                MLPS[layer->mlp.kind]->read_config(config, layer, settings, error);
    }
    return valid && layers_check_alike(config, error);
}
