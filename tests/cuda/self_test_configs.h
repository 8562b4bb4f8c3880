/* Small models with each kind of layer, for the tests of the self-test. */
#pragma once

#include "tests/cuda/subjects.h"

static inline struct model_config dense_config(int hidden_size, int intermediate_size) {
    struct model_config config = small_config(2, 1, 32);
    config.hidden_size = hidden_size;
    config.intermediate_size = intermediate_size;
    return config;
}

static inline struct model_config family_config(const char *family) {
    struct model_config config = small_config(3, 1, 16);
    config.family = family_find(family);
    config.attention_bias = config.family->has_layer_norms;
    return config;
}

static inline struct model_config sparse_config(const char *family) {
    struct model_config config = family_config(family);
    config.layer_kinds[0].sparse = true;
    config.gating = (struct gating){.experts = 4,
                                    .chosen = 2,
                                    .groups = 1,
                                    .chosen_groups = 1,
                                    .group_leaders = 1,
                                    .normalize = true,
                                    .scale = 1};
    config.expert_size = 64;
    return config;
}

static inline struct model_config latent_config(void) {
    struct model_config config = sparse_config("deepseek_v3");
    config.gating.sigmoid = true;
    config.shared_expert_size = 64;
    config.latent =
        (struct latent_sizes){.rank = 48, .query_rank = 40, .plain = 32, .rotary = 16, .value = 16};
    config.head_size = config.latent.rank + config.latent.rotary;
    return config;
}

static inline struct model_config published(struct model_config config, struct quantization_scheme scheme) {
    config.scheme = scheme;
    return config;
}
