/* Small models with each kind of layer, for the tests of the self-test. */
#pragma once

#include "tests/cuda/subjects.h"

static inline struct model_config dense_config(int hidden_size, int intermediate_size) {
    struct model_config config = small_config(2, 1, 32);
    config.hidden_size = hidden_size;
    config.layers[0].mlp.size = intermediate_size;
    return config;
}

static inline struct model_config family_config(const char *family) {
    struct model_config config = small_config(3, 1, 16);
    config.family = family_find(family);
    config.attention_bias = config.family->has_layer_norms;
    return config;
}

static inline struct model_config moe_config(const char *family) {
    struct model_config config = family_config(family);
    config.layers[0].mlp = (struct mlp_config){MLP_MOE, .expert_size = 64};
    config.gating = (struct gating){.experts = 4,
                                    .chosen = 2,
                                    .groups = 1,
                                    .chosen_groups = 1,
                                    .group_top_k = 1,
                                    .normalize = true,
                                    .scale = 1};
    return config;
}

static inline struct model_config mla_config(void) {
    struct model_config config = moe_config("deepseek_v3");
    config.gating.scoring = SCORING_SIGMOID;
    config.layers[0].mlp.size = 64;
    struct mixer_config *mixer = &config.layers[0].mixer;
    mixer->kind = MIXER_MLA;
    mixer->mla = (struct mla_sizes){.kv_rank = 48, .query_rank = 40, .nope_size = 32};
    mixer->rope_size = 16;
    mixer->head_size = mixer->mla.kv_rank + mixer->rope_size;
    return config;
}

static inline struct model_config published(struct model_config config, struct quantization_scheme scheme) {
    config.scheme = scheme;
    return config;
}
