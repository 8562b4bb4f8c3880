/* Small models with each kind of layer, for the tests of the self-test. */
#pragma once

#include "model/layers/layers.h"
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
    config.layers[0].mixer.gqa.qk_norm = config.family->names->query_norm ? QK_NORM_EACH_HEAD : QK_NORM_NONE;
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

/* One layer, whose mixer reads these settings, in JSON. */
static inline struct model_config sparse_config(enum mixer_kind kind, int variant, const char *text) {
    struct model_config config = family_config("llama");
    config.layers[0].mixer = (struct mixer_config){kind, variant};
    json_t *settings = setting_parse(text);
    struct error error;
    assert_true(MIXERS[kind]->read_config(&config, config.layers, settings, &error));
    json_decref(settings);
    return config;
}

#define INDEXER_SETTINGS                                                                                     \
    "\"q_lora_rank\": 40, \"index_n_heads\": 8, \"index_head_dim\": 32, \"index_topk\": 512"

static inline struct model_config indexed_mla_config(void) {
    return sparse_config(MIXER_MLA, 0,
                         "{\"num_attention_heads\": 3, \"kv_lora_rank\": 48, \"qk_rope_head_dim\": 16, "
                         "\"qk_nope_head_dim\": 16, \"v_head_dim\": 16, " INDEXER_SETTINGS "}");
}

static inline struct model_config compressed_config(void) {
    return sparse_config(MIXER_COMPRESSED, 1,
                         "{\"num_attention_heads\": 4, \"head_dim\": 64, \"o_groups\": 2, \"o_lora_rank\": "
                         "16, \"sliding_window\": 21, " INDEXER_SETTINGS "}");
}

static inline struct model_config published(struct model_config config, struct quantization_scheme scheme) {
    config.scheme = scheme;
    return config;
}
