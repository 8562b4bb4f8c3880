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

static inline struct model_config moe_config(const char *family) {
    struct model_config config = family_config(family);
    config.layer_kinds[0].moe = true;
    config.gating = (struct gating){.experts = 4,
                                    .chosen = 2,
                                    .groups = 1,
                                    .chosen_groups = 1,
                                    .group_top_k = 1,
                                    .normalize = true,
                                    .scale = 1};
    config.expert_size = 64;
    return config;
}

static inline struct model_config mla_config(void) {
    struct model_config config = moe_config("deepseek_v3");
    config.gating.sigmoid = true;
    config.shared_expert_size = 64;
    config.mla = (struct mla_sizes){.rank = 48, .query_rank = 40, .plain = 32, .rope = 16, .value = 16};
    config.head_size = config.mla.rank + config.mla.rope;
    return config;
}

static inline struct model_config published(struct model_config config, struct quantization_scheme scheme) {
    config.scheme = scheme;
    return config;
}
