/* What config.json says of an MoE layer. */
#include "base/memory.h"
#include "model/layers/mlp.h"

static const char *const SCORING_NAMES[] = {
    [SCORING_SOFTMAX] = "softmax",
    [SCORING_SIGMOID] = "sigmoid",
    [SCORING_SQRT_SOFTPLUS] = "sqrtsoftplus",
};

/* The values of topk_method that choose by groups. Any other that a family allows takes the top k of all. */
static const struct {
    const char *method;
    int group_top_k;
    enum scoring scoring; /* unless scoring_func says */
} GROUPED_METHODS[] = {
    {"group_limited_greedy", 1, SCORING_SOFTMAX},
    {"noaux_tc", 2, SCORING_SIGMOID},
};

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

static bool read_method(struct gating *gating, const json_t *settings, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(GROUPED_METHODS); i++) {
        if (setting_is_text(setting_get(settings, "topk_method"), GROUPED_METHODS[i].method)) {
            gating->group_top_k = GROUPED_METHODS[i].group_top_k;
            gating->scoring = GROUPED_METHODS[i].scoring;
            return read_groups(gating, settings, error);
        }
    }
    return true;
}

static bool read_scoring(struct gating *gating, const json_t *settings, struct error *error) {
    const json_t *name = setting_get(settings, "scoring_func");
    for (size_t i = 0; i < COUNT_OF(SCORING_NAMES); i++) {
        if (setting_is_text(name, SCORING_NAMES[i])) {
            gating->scoring = i;
            return true;
        }
    }
    return !name || setting_refuse("scoring_func", name, "use softmax, sigmoid or sqrtsoftplus", error);
}

static bool read_gating(struct gating *gating, const json_t *settings, struct error *error) {
    gating->scale = 1;
    return setting_read_size(&gating->experts, settings, "num_experts", MAX_EXPERTS, error) &&
           setting_read_size(&gating->chosen, settings, "num_experts_per_tok",
                             MIN(gating->experts, MAX_CHOSEN_EXPERTS), error) &&
           setting_read_flag(&gating->normalize, settings, "norm_topk_prob", error) &&
           setting_read_factor(&gating->epsilon, settings, "norm_topk_epsilon", error) &&
           setting_read_factor(&gating->scale, settings, "routed_scaling_factor", error) &&
           read_method(gating, settings, error) && read_scoring(gating, settings, error);
}

static bool read_choice(struct mlp_config *mlp, int layer, const json_t *settings, struct error *error) {
    int hashed_layers = 0;
    bool has_bias = true;
    if (!setting_read_count(&hashed_layers, settings, "num_hash_layers", INT32_MAX, error) ||
        !setting_read_flag(&has_bias, settings, "use_expert_bias", error)) {
        return false;
    }
    const json_t *types = setting_get(settings, "mlp_layer_types");
    bool is_hashed =
        types ? setting_is_text(json_array_get(types, layer), "hash_moe") : layer < hashed_layers;
    mlp->choice = is_hashed ? CHOICE_BY_TOKEN : (has_bias ? CHOICE_BY_SCORE : CHOICE_WITHOUT_BIAS);
    return true;
}

static bool read_optional_width(int *out, const json_t *settings, const char *key, struct error *error) {
    return setting_read_count(out, settings, key, MAX_WIDTH, error) &&
           (*out == 0 || setting_read_multiple(out, settings, key, MAX_WIDTH, WIDTH_MULTIPLE, error));
}

static bool read_sizes(struct mlp_config *mlp, bool keeps_dense, const json_t *settings,
                       struct error *error) {
    int shared = 0;
    mlp->expert_size = mlp->size;
    if (!setting_read_multiple(&mlp->expert_size, settings, "moe_intermediate_size", MAX_WIDTH,
                               WIDTH_MULTIPLE, error) ||
        !setting_read_count(&shared, settings, "n_shared_experts", MAX_WIDTH / mlp->expert_size, error)) {
        return false;
    }
    mlp->size = keeps_dense ? mlp->size : shared * mlp->expert_size;
    return read_optional_width(&mlp->size, settings, "shared_expert_intermediate_size", error) &&
           read_optional_width(&mlp->latent_size, settings, "moe_latent_size", error);
}

bool moe_read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                     struct error *error) {
    const struct expert_names *names = config->family->experts;
    struct mlp_config *mlp = &layer->mlp;
    return DENSE_MLP.read_config(config, layer, settings, error) &&
           read_gating(&config->gating, settings, error) &&
           read_sizes(mlp, names->shared_norm_after, settings, error) &&
           read_choice(mlp, (int)(layer - config->layers), settings, error) &&
           (mlp->choice != CHOICE_BY_TOKEN || setting_get(settings, "num_hash_layers") ||
            error_set(error, ERROR_SETUP, "mlp_layer_types has hash_moe, which %s does not",
                      config->family->model_type));
}
