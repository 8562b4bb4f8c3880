/* A mixture of experts (MoE): a router, the experts that it chooses, and perhaps shared experts. The family's
 * struct expert_names says which of the other parts there are. */
#include <stdio.h>

#include "base/memory.h"
#include "model/layers/mlp.h"

enum weight_slot {
    ROUTER = DENSE_MLP_WEIGHTS, /* its last output is the shared experts' gate, if they have one */
    ROUTER_NORM,
    CHOICE_BIAS,
    TOKEN_EXPERTS,
    EXPERT_SCALES,
    TO_LATENT,
    FROM_LATENT,
    NORM_BEFORE,
    NORM_AFTER,
    SHARED_NORM_AFTER,
};

enum activation_slot {
    SCORES = DENSE_MLP_ACTIVATIONS,
    ALL_IDS, /* from TOKEN_EXPERTS, for every row */
    IDS,     /* the same, for the layer's rows */
    SCORES_AND_IDS,
    LATENT,
    RESULT, /* of some experts, where it does not go straight to the residual */
};

static int router_outputs(const struct model_config *config) {
    return config->gating.experts + (config->family->experts->shared_gate ? 1 : 0);
}

static int table_width(const struct model_config *config) {
    return roundup(config->gating.chosen, WIDTH_MULTIPLE);
}

struct routed_widths moe_widths(const struct model_config *config, const struct mlp_config *mlp) {
    const struct gating *gating = &config->gating;
    return (struct routed_widths){
        .values = mlp->latent_size > 0 ? mlp->latent_size : config->hidden_size,
        .scores = mlp->choice == CHOICE_BY_TOKEN ? gating->experts + gating->chosen : router_outputs(config),
    };
}

/* ---- Weights. ---- */

static void map_linear(struct weight_walk *walk, struct weight_mapping mapping, struct weight **bias,
                       const struct module_name *modules) {
    weight_map_matrix(walk, mapping, modules);
    if (walk->experts->has_biases) {
        enum weight_role role = mapping.role == ROLE_EXPERT ? ROLE_EXPERT_VECTOR : ROLE_BIAS;
        weight_map_tensors(walk,
                           (struct weight_mapping){bias, WEIGHT_VECTOR, role, 1, .expert = mapping.expert,
                                                   .is_interleaved = mapping.is_interleaved},
                           modules, ".bias");
    }
}

static void map_expert(struct weight_walk *walk, struct layer_weights *weights, int index, int width,
                       int size) {
    const struct expert_names *names = walk->experts;
    bool gated = family_is_gated(walk->config->family);
    bool fused = gated && !names->up[1];
    struct weight_mapping up = {&weights->experts[EXPERT_UP][index], gated ? WEIGHT_GATED : WEIGHT_MATRIX,
                                ROLE_EXPERT, width, .expert = index};
    if (fused) {
        up.slices = (struct slices){.rows = size, .count = 2, .stride = size};
        up.is_interleaved = names->interleaves;
    }
    map_linear(walk, up, &weights->experts[EXPERT_UP_BIAS][index],
               MODULES({names->up[0], fused ? 2 * size : size}, {names->up[1], size}));
    const struct weight_mapping down = {&weights->experts[EXPERT_DOWN][index],
                                        WEIGHT_MATRIX,
                                        ROLE_EXPERT,
                                        size,
                                        .expert = index,
                                        .is_down = true};
    map_linear(walk, down, &weights->experts[EXPERT_DOWN_BIAS][index], MODULES({names->down, width}));
}

static void map_experts(struct weight_walk *layer_walk, struct layer_weights *weights,
                        const struct mlp_config *mlp) {
    struct weight_walk walk = *layer_walk;
    for (int i = 0; i < walk.config->gating.experts; i++) {
        snprintf(walk.prefix, sizeof walk.prefix, "%s%s.%d.", layer_walk->prefix, walk.experts->experts, i);
        map_expert(&walk, weights, i, moe_widths(walk.config, mlp).values, mlp->expert_size);
    }
    layer_walk->failed = walk.failed;
}

static void map_router(struct weight_walk *walk, struct module_weights *slots, const struct mlp_config *mlp) {
    const struct model_config *config = walk->config;
    const struct expert_names *names = walk->experts;
    int experts = config->gating.experts;
    map_linear(
        walk, (struct weight_mapping){&slots[ROUTER].weight, WEIGHT_MATRIX, ROLE_ROUTER, config->hidden_size},
        &slots[ROUTER].bias, MODULES({names->router, experts}, {names->shared_gate, 1}));
    if (mlp->choice == CHOICE_BY_TOKEN) {
        weight_map_matrix(walk,
                          (struct weight_mapping){&slots[TOKEN_EXPERTS].weight, WEIGHT_TABLE,
                                                  ROLE_TOKEN_EXPERTS, table_width(config)},
                          MODULES({names->token_experts, config->vocabulary_size}));
    }
    if (mlp->choice == CHOICE_BY_SCORE && names->choice_bias) {
        weight_map_vector(walk, &slots[CHOICE_BIAS].bias, ROLE_EXPERT_VECTOR,
                          MODULES({names->choice_bias, experts}), "");
    }
    if (names->router_scale) {
        weight_map_vector(walk, &slots[ROUTER_NORM].weight, ROLE_PLAIN_SCALE,
                          MODULES({names->router_scale, config->hidden_size}), "");
        weight_map_vector(walk, &slots[EXPERT_SCALES].weight, ROLE_EXPERT_VECTOR,
                          MODULES({names->expert_scales, experts}), "");
    }
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct expert_names *names = walk->experts;
    const struct mlp_config *mlp = &layer->mlp;
    struct module_weights *slots = weights->mlp;
    int hidden = walk->config->hidden_size;
    map_router(walk, slots, mlp);
    if (mlp->size > 0) {
        dense_mlp_map(walk, weights, names->shared_up, names->shared_down, mlp->size);
    }
    if (mlp->latent_size > 0) {
        weight_map_linear(walk, &slots[TO_LATENT], MODULES({names->to_latent, mlp->latent_size}), hidden,
                          false);
        weight_map_linear(walk, &slots[FROM_LATENT], MODULES({names->from_latent, hidden}), mlp->latent_size,
                          false);
    }
    weight_map_norm(walk, &slots[NORM_BEFORE], names->norm_before, hidden);
    weight_map_norm(walk, &slots[NORM_AFTER], names->norm_after, hidden);
    weight_map_norm(walk, &slots[SHARED_NORM_AFTER], names->shared_norm_after, hidden);
    map_experts(walk, weights, mlp);
}

/* ---- Setting up. ---- */

void moe_make_experts(struct forward_setup *setup, struct forward_layer *layer, struct host_experts *host) {
    struct backend *backend = host ? host_experts_backend(host) : setup->backend;
    const struct model_config *config = setup->forward->config;
    const struct layer_weights *weights = layer->weights;
    bool has_biases = config->family->experts->has_biases;
    struct expert_weights experts = {
        .gating = config->gating,
        .choice_bias = weights->mlp[CHOICE_BIAS].bias,
        .up = weights->experts[EXPERT_UP],
        .down = weights->experts[EXPERT_DOWN],
        .activation = config->family->activation,
        .clamp = config->gate_clamp,
        .up_biases = has_biases ? weights->experts[EXPERT_UP_BIAS] : NULL,
        .down_biases = has_biases ? weights->experts[EXPERT_DOWN_BIAS] : NULL,
        .scales = weights->mlp[EXPERT_SCALES].weight,
    };
    experts.gating.is_given = layer->config->mlp.choice == CHOICE_BY_TOKEN;
    layer->routed = (struct host_layer){host, backend->ops->new_experts(backend, &experts, setup->error),
                                        experts.gating.is_given};
    setup->failed = !layer->routed.experts;
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct model_config *config = setup->forward->config;
    const struct expert_names *names = config->family->experts;
    const struct mlp_config *mlp = &layer->config->mlp;
    struct routed_widths widths = moe_widths(config, mlp);
    enum extent extent = layer->mlp_extent;
    struct activation **slots = layer->mlp;
    DENSE_MLP.make_activations(setup, layer);
    slots[SCORES] = forward_activation(setup, "scores", extent, router_outputs(config), PRECISION_F32);
    if (mlp->choice == CHOICE_BY_TOKEN) {
        slots[ALL_IDS] =
            forward_activation(setup, "expert ids", EXTENT_ROWS, table_width(config), PRECISION_F32);
        slots[IDS] = forward_activation(setup, "expert ids", extent, table_width(config), PRECISION_F32);
        slots[SCORES_AND_IDS] =
            forward_activation(setup, "scores and ids", extent, widths.scores, PRECISION_F32);
    }
    slots[LATENT] = forward_activation(setup, "latent", extent, mlp->latent_size, PRECISION_OPERAND);
    if (mlp->latent_size > 0 || names->shared_gate || names->norm_after) {
        slots[RESULT] = forward_activation(setup, "experts' result", extent, widths.values, PRECISION_F32);
    }
}

/* ---- Running. ---- */

/* Puts the experts of each row's token after its scores. */
static const struct activation *add_token_experts(const struct forward *forward, struct forward_layer *layer,
                                                  struct step *step) {
    const struct backend_ops *ops = forward->ops;
    const struct gating *gating = &forward->config->gating;
    struct activation **slots = layer->mlp;
    ops->embed(step, slots[ALL_IDS], &(struct embedding){layer->weights->mlp[TOKEN_EXPERTS].weight, 1});
    if (layer->mlp_extent == EXTENT_OUTPUTS) {
        ops->gather(step, slots[IDS], slots[ALL_IDS]);
    }
    ops->elementwise(step, slots[SCORES_AND_IDS],
                     &(struct elementwise){.a = {slots[SCORES]}, .width = gating->experts});
    ops->elementwise(
        step, slots[SCORES_AND_IDS],
        &(struct elementwise){.a = {slots[IDS]}, .first_output = gating->experts, .width = gating->chosen});
    return slots[SCORES_AND_IDS];
}

static void add_routed(const struct forward *forward, struct forward_layer *layer, struct step *step,
                       struct activation *out, const struct activation *in) {
    const struct activation *scores =
        layer->routed.is_given ? add_token_experts(forward, layer, step) : layer->mlp[SCORES];
    if (out == layer->mlp[RESULT]) {
        forward->ops->elementwise(step, out, &(struct elementwise){0});
    }
    if (layer->routed.host) {
        forward->ops->add_from_host(step, out, in, scores, host_experts_run, &layer->routed);
    } else {
        forward->ops->moe(step, out, in, scores, layer->routed.experts);
    }
}

static void add_latent(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    const struct module_weights *weights = layer->weights->mlp;
    struct activation *latent = layer->mlp[LATENT];
    forward_linear(forward, step, latent, rows->normed, &weights[TO_LATENT], EPILOGUE_STORE);
    add_routed(forward, layer, step, layer->mlp[RESULT], latent);
    forward->ops->elementwise(step, latent, &(struct elementwise){.a = {layer->mlp[RESULT]}});
    forward_linear(forward, step, rows->residual, latent, &weights[FROM_LATENT], EPILOGUE_ADD);
}

static void store_shared(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    forward_linear(forward, step, layer->mlp[RESULT], dense_mlp_activate(forward, layer, step),
                   &layer->weights->mlp[DENSE_DOWN], EPILOGUE_STORE);
}

static void add_gated_shared(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct model_config *config = forward->config;
    const struct column_range gate = {layer->mlp[SCORES], config->gating.experts, .run = config->hidden_size,
                                      .broadcasts = true};
    store_shared(forward, layer, step);
    forward->ops->elementwise(
        step, forward->rows[layer->mlp_extent].residual,
        &(struct elementwise){gate, {layer->mlp[RESULT]}, FUNCTION_SIGMOID, .adds = true});
}

/* residual += norm(norm(dense) + norm(routed)), where the router and the experts norm the residual anew. */
static void run_two_branches(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct backend_ops *ops = forward->ops;
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    const struct module_weights *weights = layer->weights->mlp;
    struct activation *scores = layer->mlp[SCORES];
    struct activation *result = layer->mlp[RESULT];
    float epsilon = forward->config->norm_epsilon;
    store_shared(forward, layer, step);
    ops->norm(step, rows->branch, result,
              &(struct norm){weights[SHARED_NORM_AFTER].weight, NULL, epsilon, .stores = true});

    forward_norm(forward, step, rows->normed, rows->residual, &weights[ROUTER_NORM]);
    forward_linear(forward, step, scores, rows->normed, &weights[ROUTER], EPILOGUE_STORE);
    ops->elementwise(
        step, scores,
        &(struct elementwise){.a = {scores}, .factor = 1 / sqrtf((float)forward->config->hidden_size)});

    forward_norm(forward, step, rows->normed, rows->residual, &weights[NORM_BEFORE]);
    add_routed(forward, layer, step, result, rows->normed);
    ops->norm(step, rows->branch, result, &(struct norm){weights[NORM_AFTER].weight, NULL, epsilon});
    forward_add_normed(forward, step, rows, &layer->weights->after_mlp_norm);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct expert_names *names = forward->config->family->experts;
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    const struct mlp_config *mlp = &layer->config->mlp;
    if (names->norm_after) {
        run_two_branches(forward, layer, step);
        return;
    }
    if (mlp->size > 0 && !names->shared_gate) {
        DENSE_MLP.run(forward, layer, step);
    }
    forward_linear(forward, step, layer->mlp[SCORES], rows->normed, &layer->weights->mlp[ROUTER],
                   EPILOGUE_STORE);
    if (mlp->size > 0 && names->shared_gate) {
        add_gated_shared(forward, layer, step);
    }
    if (mlp->latent_size > 0) {
        add_latent(forward, layer, step);
    } else {
        add_routed(forward, layer, step, rows->residual, rows->normed);
    }
}

const struct sublayer MOE_MLP = {.read_config = moe_read_config,
                                 .map_weights = map_weights,
                                 .make_activations = make_activations,
                                 .run = run};
