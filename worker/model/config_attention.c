#include <math.h>

#include "model/config_layers.h"
#include "model/setting.h"

enum {
    MAX_HEADS = 1024,
    HEAD_SIZE_MULTIPLE = 16,
    MAX_MLA_HEAD_SIZE = 576,
};

static bool read_head_part(int *out, const json_t *settings, const char *key, int limit,
                           struct error *error) {
    return setting_read_multiple(out, settings, key, limit, HEAD_SIZE_MULTIPLE, error);
}

static bool read_gqa_heads(struct model_config *config, const json_t *settings, struct error *error) {
    config->kv_heads = config->query_heads;
    config->head_size = config->hidden_size / config->query_heads;
    if (!setting_read_size(&config->kv_heads, settings, "num_key_value_heads", MAX_HEADS, error) ||
        !setting_read_multiple(&config->query_heads, settings, "num_attention_heads", MAX_HEADS,
                               config->kv_heads, error) ||
        !read_head_part(&config->head_size, settings, "head_dim", MAX_HEAD_SIZE, error)) {
        return false;
    }
    double divisor = config->head_size;
    if (!setting_read_number(&divisor, settings, "query_pre_attn_scalar", error)) {
        return false;
    }
    config->attention_scale = 1 / sqrtf((float)divisor);
    return true;
}

static bool read_mla_heads(struct model_config *config, const json_t *settings, struct error *error) {
    struct mla_sizes *mla = &config->mla;
    if (!read_head_part(&mla->rope, settings, "qk_rope_head_dim", MAX_HEAD_SIZE, error) ||
        !read_head_part(&mla->plain, settings, "qk_nope_head_dim", MAX_HEAD_SIZE, error) ||
        !read_head_part(&mla->value, settings, "v_head_dim", MAX_HEAD_SIZE, error) ||
        !read_head_part(&mla->rank, settings, "kv_lora_rank", MAX_MLA_HEAD_SIZE - mla->rope, error)) {
        return false;
    }
    config->kv_heads = 1;
    config->head_size = mla->rank + mla->rope;
    config->attention_scale = 1 / sqrtf((float)(mla->plain + mla->rope));
    return !setting_get(settings, "q_lora_rank") ||
           setting_read_multiple(&mla->query_rank, settings, "q_lora_rank", MAX_WIDTH, WIDTH_MULTIPLE, error);
}

static bool read_layer_types(struct model_config *config, const json_t *types, struct error *error) {
    if (json_array_size(types) != (size_t)config->layers) {
        return error_set(error, ERROR_SETUP, "layer_types must list each of the %d layers", config->layers);
    }
    for (int layer = 0; layer < config->layers; layer++) {
        const json_t *type = json_array_get(types, layer);
        bool sliding = setting_is_text(type, "sliding_attention");
        if (!sliding && !setting_is_text(type, "full_attention")) {
            return setting_refuse("layer_types", type, "use a model with full or sliding attention", error);
        }
        if (sliding && config->window == 0) {
            return error_set(error, ERROR_SETUP,
                             "layer_types has sliding layers, but there is no sliding_window");
        }
        config->layer_kinds[layer].sliding = sliding;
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
    if (period > 0 && config->window == 0) {
        return error_set(error, ERROR_SETUP, "this model has sliding layers, but there is no sliding_window");
    }
    for (int layer = 0; layer < config->layers; layer++) {
        bool exempt = layer < first_sliding || (period > 0 && (layer + 1) % period == 0);
        config->layer_kinds[layer].sliding = config->window > 0 && !exempt;
    }
    return true;
}

static bool read_windows(struct model_config *config, const json_t *settings, struct error *error) {
    bool used = setting_get(settings, "sliding_window");
    if (used && json_object_get(settings, "use_sliding_window")) {
        used = false;
        if (!setting_read_flag(&used, settings, "use_sliding_window", error)) {
            return false;
        }
    }
    if (used && !setting_read_size(&config->window, settings, "sliding_window", INT32_MAX, error)) {
        return false;
    }
    const json_t *types = setting_get(settings, "layer_types");
    return types ? read_layer_types(config, types, error) : derive_layer_types(config, settings, error);
}

bool config_read_attention(struct model_config *config, const json_t *settings, struct error *error) {
    bool is_mla = json_object_get(settings, "kv_lora_rank");
    return setting_read_size(&config->query_heads, settings, "num_attention_heads", MAX_HEADS, error) &&
           (is_mla ? read_mla_heads : read_gqa_heads)(config, settings, error) &&
           setting_read_flag(&config->attention_bias, settings, "attention_bias", error) &&
           read_windows(config, settings, error);
}
