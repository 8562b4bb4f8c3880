#include "base/memory.h"
#include "model/config_layers.h"
#include "model/families/family.h"
#include "model/setting.h"

/* The ways to choose that work in groups. Any other that a family allows takes the best of all experts. */
static const struct {
    const char *method;
    int group_top_k;
    bool sigmoid;
} GROUPED_METHODS[] = {
    {"group_limited_greedy", 1, false},
    {"noaux_tc", 2, true},
};

static bool read_moe_layers(struct model_config *config, const json_t *settings, struct error *error) {
    int first = 0;
    int period = 1;
    if (!setting_read_count(&first, settings, "first_k_dense_replace", INT32_MAX, error) ||
        !setting_read_size(&period, settings, "decoder_sparse_step", INT32_MAX, error)) {
        return false;
    }
    for (int layer = first; layer < config->layers; layer++) {
        config->layer_kinds[layer].moe = (layer + 1) % period == 0;
    }
    const json_t *dense = setting_get(settings, "mlp_only_layers");
    bool valid = !dense || json_is_array(dense);
    for (size_t i = 0; valid && i < json_array_size(dense); i++) {
        valid = json_is_integer(json_array_get(dense, i));
        json_int_t layer = json_integer_value(json_array_get(dense, i));
        if (layer >= 0 && layer < config->layers) {
            config->layer_kinds[layer].moe = false;
        }
    }
    return valid || error_set(error, ERROR_SETUP, "mlp_only_layers must be a list of layers' numbers");
}

static bool read_groups(struct gating *gating, const json_t *settings, struct error *error) {
    if (!setting_read_size(&gating->groups, settings, "n_group", gating->experts, error) ||
        !setting_read_size(&gating->chosen_groups, settings, "topk_group", gating->groups, error)) {
        return false;
    }
    int group_size = gating->experts / gating->groups;
    if (gating->experts % gating->groups != 0 || group_size < gating->group_top_k) {
        return error_set(error, ERROR_SETUP,
                         "n_group %d does not divide %d experts into groups of %d or more", gating->groups,
                         gating->experts, gating->group_top_k);
    }
    return gating->chosen <= gating->chosen_groups * group_size ||
           error_set(error, ERROR_SETUP, "num_experts_per_tok is more than topk_group groups have");
}

static bool read_gating(struct gating *gating, const json_t *settings, struct error *error) {
    double scale = 1;
    if (!setting_read_size(&gating->experts, settings, "num_experts", MAX_EXPERTS, error) ||
        !setting_read_size(&gating->chosen, settings, "num_experts_per_tok",
                           MIN(gating->experts, MAX_CHOSEN_EXPERTS), error) ||
        !setting_read_flag(&gating->normalize, settings, "norm_topk_prob", error) ||
        !setting_read_number(&scale, settings, "routed_scaling_factor", error)) {
        return false;
    }
    gating->scale = (float)scale;
    for (size_t i = 0; i < COUNT_OF(GROUPED_METHODS); i++) {
        if (setting_is_text(setting_get(settings, "topk_method"), GROUPED_METHODS[i].method)) {
            gating->group_top_k = GROUPED_METHODS[i].group_top_k;
            gating->sigmoid = GROUPED_METHODS[i].sigmoid;
            return read_groups(gating, settings, error);
        }
    }
    return true;
}

static bool read_expert_sizes(struct model_config *config, const json_t *settings, struct error *error) {
    int shared = 0;
    config->expert_size = config->intermediate_size;
    if (!setting_read_multiple(&config->expert_size, settings, "moe_intermediate_size", MAX_WIDTH,
                               WIDTH_MULTIPLE, error) ||
        !setting_read_count(&shared, settings, "n_shared_experts", MAX_WIDTH / config->expert_size, error)) {
        return false;
    }
    config->shared_expert_size = shared * config->expert_size;
    return true;
}

bool config_read_experts(struct model_config *config, const json_t *settings, struct error *error) {
    if (!config->family->experts) {
        return true;
    }
    if (!read_moe_layers(config, settings, error) ||
        !setting_read_count(&config->mtp_layers, settings, "num_nextn_predict_layers", MAX_LAYERS, error)) {
        return false;
    }
    bool any = false;
    for (int layer = 0; layer < config->layers; layer++) {
        any |= config->layer_kinds[layer].moe;
    }
    return !any ||
           (read_gating(&config->gating, settings, error) && read_expert_sizes(config, settings, error));
}
