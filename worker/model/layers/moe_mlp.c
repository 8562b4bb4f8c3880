/* A mixture of experts (MoE): a router, the experts that it chooses, and perhaps shared experts. */
#include <stdio.h>

#include "base/memory.h"
#include "model/layers/layers.h"

enum weight_slot {
    ROUTER = DENSE_MLP_WEIGHTS,
    CHOICE_BIAS
};
enum activation_slot {
    SCORES = DENSE_MLP_ACTIVATIONS
};

/* The values of topk_method that choose by groups. Any other that a family allows takes the top k of all. */
static const struct {
    const char *method;
    int group_top_k;
    bool sigmoid;
} GROUPED_METHODS[] = {
    {"group_limited_greedy", 1, false},
    {"noaux_tc", 2, true},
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
            gating->scoring = GROUPED_METHODS[i].sigmoid;
            return read_groups(gating, settings, error);
        }
    }
    return true;
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    if (!DENSE_MLP.read_config(config, layer, settings, error) ||
        !read_gating(&config->gating, settings, error)) {
        return false;
    }
    struct mlp_config *mlp = &layer->mlp;
    int shared = 0;
    mlp->expert_size = mlp->size;
    bool valid =
        setting_read_multiple(&mlp->expert_size, settings, "moe_intermediate_size", MAX_WIDTH, WIDTH_MULTIPLE,
                              error) &&
        setting_read_count(&shared, settings, "n_shared_experts", MAX_WIDTH / mlp->expert_size, error);
    mlp->size = shared * mlp->expert_size;
    return valid;
}

static void map_experts(struct weight_walk *layer_walk, struct layer_weights *weights, int size) {
    const struct expert_names *names = layer_walk->experts;
    struct weight_walk walk = *layer_walk;
    for (int i = 0; i < walk.config->gating.experts; i++) {
        if (names->stacked) {
            snprintf(walk.prefix, sizeof walk.prefix, "%s%s.", layer_walk->prefix, names->experts);
        } else {
            snprintf(walk.prefix, sizeof walk.prefix, "%s%s.%d.", layer_walk->prefix, names->experts, i);
        }
        const struct weight_mapping up = {&weights->expert_ups[i], .role = ROLE_EXPERT, .expert = i};
        const struct weight_mapping down = {&weights->expert_downs[i], WEIGHT_MATRIX, ROLE_EXPERT, size,
                                            .expert = i};
        weight_map_gated(&walk, up, names->gate_up, size);
        weight_map_matrix(&walk, down, MODULES({names->down, walk.config->hidden_size}));
    }
    layer_walk->failed = walk.failed;
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    static const char *const SHARED_UP[] = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"};
    const struct model_config *config = walk->config;
    const struct module_name *router = MODULES({walk->experts->router, config->gating.experts});
    weight_map_matrix(walk,
                      (struct weight_mapping){&weights->mlp[ROUTER].weight, WEIGHT_MATRIX, ROLE_ROUTER,
                                              config->hidden_size},
                      router);
    if (config->gating.scoring == SCORING_SIGMOID) {
        weight_map_vector(walk, &weights->mlp[CHOICE_BIAS].bias, ROLE_CHOICE_BIAS, router,
                          ".e_score_correction_bias");
    }
    if (layer->mlp.size > 0) {
        dense_mlp_map(walk, weights, SHARED_UP, "mlp.shared_experts.down_proj", layer->mlp.size);
    }
    map_experts(walk, weights, layer->mlp.expert_size);
}

void moe_make_experts(struct forward_setup *setup, struct forward_layer *layer, struct host_experts *host) {
    struct backend *backend = host ? host_experts_backend(host) : setup->backend;
    const struct layer_weights *weights = layer->weights;
    const struct expert_weights experts = {setup->forward->config->gating, weights->mlp[CHOICE_BIAS].bias,
                                           weights->expert_ups, weights->expert_downs, EPILOGUE_SILU_GATE};
    layer->routed = (struct host_layer){host, backend->ops->new_experts(backend, &experts, setup->error)};
    setup->failed = !layer->routed.experts;
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    DENSE_MLP.make_activations(setup, layer);
    layer->mlp[SCORES] = forward_activation(setup, "scores", layer->mlp_extent,
                                            setup->forward->config->gating.experts, PRECISION_F32);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    struct activation *scores = layer->mlp[SCORES];
    if (layer->config->mlp.size > 0) {
        DENSE_MLP.run(forward, layer, step);
    }
    forward_linear(forward, step, scores, rows->normed, &layer->weights->mlp[ROUTER], EPILOGUE_STORE);
    if (layer->routed.host) {
        forward->ops->add_from_host(step, rows->residual, rows->normed, scores, host_experts_run,
                                    &layer->routed);
    } else {
        forward->ops->moe(step, rows->residual, rows->normed, scores, layer->routed.experts);
    }
}

const struct sublayer MOE_MLP = {read_config, map_weights, make_activations, run};
