#include "hub/gguf/gguf_config.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"

#define SCALING "rope_scaling"

enum {
    MAX_BLOCKS = 1024,
    MAX_FACTORS = 1024,
    GGML_F32 = 0,
    GGML_F16 = 1,
    GGML_BF16 = 30,
    SIGMOID_GATING = 2,
    GEMMA3_27B_LAYERS = 62,
    GLM_5_2_CONTEXT = 1 << 20,
};

/* Sizes are checked when the config is read. Until then, this keeps arithmetic on them safe. */
static int size_of(const json_t *value) {
    return (int)MIN(MAX(json_integer_value(value), 0), INT32_MAX / 2);
}

static int size_at(const json_t *object, const char *key) {
    return size_of(json_object_get(object, key));
}

static int quotient(int whole, int parts) {
    return whole / MAX(parts, 1);
}

static void set_size(json_t *config, const char *key, int size) {
    json_object_set_new(config, key, json_integer(size));
}

static const struct gguf_tensor *find_in_layer(const struct gguf_header *header, int layer,
                                               const char *name) {
    char whole[GGUF_NAME_SIZE];
    snprintf(whole, sizeof whole, "blk.%d.%s", layer, name);
    return gguf_header_find(header, whole);
}

/* A new boolean: whether any layer has the tensor. */
static json_t *any_layer_has(const struct gguf_header *header, const char *name) {
    for (size_t i = 0; i < header->tensor_count; i++) {
        const char *own = header->tensors[i].name;
        if (strlen(own) > strlen(name) && strcmp(own + strlen(own) - strlen(name), name) == 0) {
            return json_true();
        }
    }
    return json_false();
}

/* A key may list a size for each layer, with 0 for those of another kind. NULL if the sizes differ. */
static json_t *common_value(json_t *value) {
    json_t *common = json_is_array(value) ? json_array_get(value, 0) : value;
    for (size_t i = 1; i < json_array_size(value); i++) {
        json_t *item = json_array_get(value, i);
        if (size_of(item) > 0 && size_of(common) > 0 && !json_equal(item, common)) {
            return NULL;
        }
        common = size_of(item) > 0 ? item : common;
    }
    return common;
}

static bool copy_keys(json_t *config, const struct gguf_architecture *architecture, json_t *keys,
                      struct error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (keys, key, value) {
        const struct gguf_key *row = gguf_architecture_key(architecture, key);
        if (!row || (row->setting && !common_value(value))) {
            return error_set(error, ERROR_SETUP, "the setting %s.%s is not supported%s", architecture->name,
                             key, row ? " where it differs between layers" : "");
        }
        const char *dot = row->setting ? strchr(row->setting, '.') : NULL;
        if (row->setting) {
            json_object_set(dot ? json_object_get(config, SCALING) : config, dot ? dot + 1 : row->setting,
                            common_value(value));
        }
    }
    return true;
}

/* A small f32 vector, as a new list. Before the file is downloaded, its values read as 1. */
static json_t *read_factors(const struct gguf_tensor *tensor) {
    json_t *factors = json_array();
    bool is_usable =
        tensor && tensor->type == GGML_F32 && tensor->rank == 1 && tensor->shape[0] <= MAX_FACTORS;
    for (int i = 0; is_usable && i < tensor->shape[0]; i++) {
        struct cursor cursor = cursor_at(tensor->data, i * sizeof(float));
        float factor = gguf_take_float(&cursor);
        json_array_append_new(factors, gguf_float_to_json(cursor.overran ? 1 : factor));
    }
    return factors;
}

static void add_rope(json_t *config, json_t *keys, const struct gguf_header *header) {
    json_t *scaling = json_object_get(config, SCALING);
    const char *type = json_string_value(json_object_get(scaling, "rope_type"));
    if (!type || strcmp(type, "none") == 0) {
        /* Llama 3's scaling is kept as its result. Early files have a linear factor with no type. */
        const struct gguf_tensor *factors = gguf_header_find(header, "rope_freqs.weight");
        bool is_linear = !type && json_number_value(json_object_get(scaling, "factor")) > 0;
        json_object_set_new(scaling, "rope_type",
                            json_string(factors     ? "factors"
                                        : is_linear ? "linear"
                                                    : "default"));
        json_object_set_new(scaling, "factors", read_factors(factors));
    }
    json_object_set(scaling, "rope_theta", json_object_get(config, "rope_theta"));
    int head_size = size_at(config, "head_dim");
    head_size = head_size > 0
                    ? head_size
                    : quotient(size_at(config, "hidden_size"), size_at(config, "num_attention_heads"));
    int rotated = size_at(keys, "rope.dimension_count");
    if (rotated > 0 && head_size > 0) {
        /* The reader multiplies and rounds down. */
        json_object_set_new(config, "partial_rotary_factor",
                            json_real(rotated == head_size ? 1 : (rotated + 0.5) / head_size));
    }
}

static void add_layer_types(json_t *config, const struct gguf_layer_type *kinds, json_t *keys,
                            const struct gguf_header *header) {
    json_t *slides = json_object_get(keys, "attention.sliding_window_pattern");
    int period = size_of(slides);
    json_t *types = json_array();
    for (int layer = 0; layer < MIN(size_at(config, "num_hidden_layers"), MAX_BLOCKS); layer++) {
        const struct gguf_layer_type *row = kinds;
        while (row && row[1].tensor && !find_in_layer(header, layer, row->tensor)) {
            row++;
        }
        bool is_sliding = json_is_array(slides) ? json_is_true(json_array_get(slides, layer))
                                                : period == 0 || (layer + 1) % period != 0;
        json_array_append_new(types, json_string(row          ? row->type
                                                 : is_sliding ? "sliding_attention"
                                                              : "full_attention"));
    }
    if (kinds || slides) {
        json_object_set(config, "layer_types", types);
    }
    json_decref(types);
}

/* What only the tensors tell. */
static void add_implied(json_t *config, const struct gguf_header *header) {
    for (size_t i = 0; i < header->tensor_count; i++) {
        uint32_t type = header->tensors[i].type;
        if (type != GGML_F32 && type != GGML_F16 && type != GGML_BF16) {
            json_object_set_new(config, "quantization_config", json_pack("{ss}", "quant_method", "gguf"));
            break;
        }
    }
    const struct gguf_tensor *embeddings = gguf_header_find(header, "token_embd.weight");
    set_size(config, "vocab_size", embeddings ? embeddings->shape[0] : (int)header->lists[GGUF_TOKENS].count);
    json_object_set_new(config, "tie_word_embeddings",
                        json_boolean(!gguf_header_find(header, "output.weight")));
    json_object_set_new(config, "attention_bias", any_layer_has(header, "attn_q.bias"));
}

/* A new object of the architecture's own keys, without their prefix. */
static json_t *own_keys(const struct gguf_architecture *architecture, const struct gguf_header *header) {
    json_t *keys = json_object();
    size_t length = strlen(architecture->name);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (header->metadata, key, value) {
        if (strncmp(key, architecture->name, length) == 0 && key[length] == '.') {
            json_object_set(keys, key + length + 1, value);
        }
    }
    return keys;
}

json_t *gguf_config_make(const struct gguf_architecture *architecture, const struct gguf_header *header,
                         struct error *error) {
    json_t *config =
        json_pack("{ss, ss, s{}}", "model_type", architecture->model_type, "dtype", "bfloat16", SCALING);
    json_t *known = json_loads(architecture->settings ? architecture->settings : "{}", 0, NULL);
    json_object_update(config, known);
    json_decref(known);
    json_t *keys = own_keys(architecture, header);
    if (copy_keys(config, architecture, keys, error)) {
        set_size(config, "num_hidden_layers",
                 size_at(keys, "block_count") - size_at(keys, "nextn_predict_layers"));
        add_implied(config, header);
        add_rope(config, keys, header);
        add_layer_types(config, architecture->layer_types, keys, header);
        if (architecture->derive) {
            architecture->derive(config, keys, header);
        }
    } else {
        json_decref(config);
        config = NULL;
    }
    json_decref(keys);
    return config;
}

/* ---- Each architecture's own. ---- */

static void set_head_size(json_t *config, const char *setting, const json_t *keys) {
    set_size(config, setting, quotient(size_at(keys, "ssm.inner_size"), size_at(keys, "ssm.time_step_rank")));
}

void gguf_derive_mla(json_t *config, json_t *keys, const struct gguf_header *header) {
    (void)header;
    bool is_cut = json_object_get(keys, "attention.key_length_mla");
    int rope_size = size_at(keys, "rope.dimension_count");
    set_size(config, "qk_rope_head_dim", rope_size);
    set_size(config, "qk_nope_head_dim",
             size_at(keys, is_cut ? "attention.key_length_mla" : "attention.key_length") - rope_size);
    set_size(config, "v_head_dim",
             size_at(keys, is_cut ? "attention.value_length_mla" : "attention.value_length"));
    set_size(config, "num_key_value_heads", size_at(config, "num_attention_heads"));
    json_object_del(config, "head_dim");
    json_object_del(config, "partial_rotary_factor");
    /* The converter keeps a tenth of one of YaRN's two gains. They are equal in every published model. */
    double gain = 10 * json_number_value(json_object_get(keys, "rope.scaling.yarn_log_multiplier"));
    json_t *scaling = json_object_get(config, SCALING);
    json_object_set_new(scaling, "mscale", gguf_float_to_json((float)gain));
    json_object_set_new(scaling, "mscale_all_dim", gguf_float_to_json((float)gain));
}

void gguf_derive_deepseek(json_t *config, json_t *keys, const struct gguf_header *header) {
    gguf_derive_mla(config, keys, header);
    /* GLM-4.7-Flash names no gating function, but has the bias that goes with the sigmoid. */
    if (size_at(keys, "expert_gating_func") != SIGMOID_GATING &&
        !find_in_layer(header, size_at(keys, "leading_dense_block_count"), "exp_probs_b.bias")) {
        json_object_set_new(config, "model_type", json_string("deepseek_v2"));
    }
}

void gguf_derive_glm5(json_t *config, json_t *keys, const struct gguf_header *header) {
    gguf_derive_mla(config, keys, header);
    const json_t *are_full = json_object_get(keys, "attention.indexer.types");
    if (are_full) {
        json_t *types = json_array();
        for (size_t i = 0; i < json_array_size(are_full); i++) {
            json_array_append_new(types,
                                  json_string(json_is_true(json_array_get(are_full, i)) ? "full" : "shared"));
        }
        json_object_set_new(config, "indexer_types", types);
    } else if (size_at(keys, "context_length") >= GLM_5_2_CONTEXT) {
        /* The first files of GLM-5.2 do not say that its layers share indexers. */
        json_object_update_new(config,
                               json_pack("{si, si}", "index_topk_freq", 4, "index_skip_topk_offset", 3));
    }
}

/* For families that have windows by default. */
static void drop_absent_window(json_t *config, json_t *keys, const struct gguf_header *header) {
    if (size_at(keys, "attention.sliding_window") == 0) {
        set_size(keys, "attention.sliding_window_pattern", 1);
        add_layer_types(config, NULL, keys, header);
    }
}

void gguf_derive_deltanet(json_t *config, json_t *keys, const struct gguf_header *header) {
    (void)header;
    set_head_size(config, "linear_value_head_dim", keys);
}

void gguf_derive_gemma3(json_t *config, json_t *keys, const struct gguf_header *header) {
    drop_absent_window(config, keys, header);
    /* The file does not have the scale of attention, in which the largest model differs. */
    int shared_out = quotient(size_at(config, "hidden_size"), size_at(config, "num_attention_heads"));
    set_size(config, "query_pre_attn_scalar",
             size_at(keys, "block_count") == GEMMA3_27B_LAYERS ? shared_out : size_at(config, "head_dim"));
}

/* Of a key that has one value, or one for each layer. */
static int size_in_layer(const json_t *keys, const char *key, size_t layer) {
    const json_t *value = json_object_get(keys, key);
    return size_of(json_is_array(value) ? json_array_get(value, layer) : value);
}

void gguf_derive_gemma4(json_t *config, json_t *keys, const struct gguf_header *header) {
    const json_t *slides = json_object_get(keys, "attention.sliding_window_pattern");
    size_t full = 0;
    while (json_is_true(json_array_get(slides, full))) {
        full++;
    }
    int mlp_size = size_in_layer(keys, "feed_forward_length", 0);
    int last_mlp_size = size_in_layer(keys, "feed_forward_length", size_at(keys, "block_count") - 1);
    set_size(config, "intermediate_size", mlp_size);
    set_size(config, "num_key_value_heads", size_in_layer(keys, "attention.head_count_kv", 0));
    set_size(config, "num_global_key_value_heads", size_in_layer(keys, "attention.head_count_kv", full));
    set_size(config, "vocab_size_per_layer_input", size_at(config, "vocab_size"));
    json_object_set_new(config, "use_double_wide_mlp", json_boolean(last_mlp_size != mlp_size));
    json_object_set_new(config, "attention_k_eq_v",
                        json_boolean(!find_in_layer(header, (int)full, "attn_v.weight")));
    json_object_set_new(config, "enable_moe_block", json_boolean(size_at(keys, "expert_count") > 0));

    /* The frequencies that do not turn are divided by 1e30. */
    json_t *scaling = json_object_get(config, SCALING);
    const json_t *factors = json_object_get(scaling, "factors");
    size_t turning = 0;
    while (json_number_value(json_array_get(factors, turning)) == 1) {
        turning++;
    }
    json_object_set_new(
        config, "rope_parameters",
        json_pack("{s{ss, sO*, sf}, s{ss, sO*}}", "full_attention", "rope_type", "proportional", "rope_theta",
                  json_object_get(keys, "rope.freq_base"), "partial_rotary_factor",
                  (double)turning / (double)MAX(json_array_size(factors), 1), "sliding_attention",
                  "rope_type", "default", "rope_theta", json_object_get(keys, "rope.freq_base_swa")));
    json_object_del(config, SCALING);
    json_object_del(config, "partial_rotary_factor");
}

void gguf_derive_glm4(json_t *config, json_t *keys, const struct gguf_header *header) {
    (void)keys;
    json_object_set_new(config, "use_qk_norm", any_layer_has(header, "attn_q_norm.weight"));
}

void gguf_derive_granite(json_t *config, json_t *keys, const struct gguf_header *header) {
    /* This key has been taken over as the switch for RoPE. */
    bool has_rope = !json_is_false(json_object_get(keys, "rope.scaling.finetuned"));
    json_object_set_new(config, "position_embedding_type", json_string(has_rope ? "rope" : "nope"));
    if (size_at(keys, "expert_count") == 0) {
        json_object_set(config, "intermediate_size",
                        json_object_get(keys, "expert_shared_feed_forward_length"));
    }
    if (size_at(keys, "ssm.state_size") > 0) {
        json_object_set_new(config, "mamba_proj_bias", any_layer_has(header, "ssm_in.bias"));
        json_object_set_new(config, "mamba_conv_bias", any_layer_has(header, "ssm_conv1d.bias"));
        set_head_size(config, "mamba_d_head", keys);
        set_size(config, "mamba_expand",
                 quotient(size_at(keys, "ssm.inner_size"), size_at(config, "hidden_size")));
    }
}

void gguf_derive_muse(json_t *config, json_t *keys, const struct gguf_header *header) {
    (void)keys;
    json_t *scales = read_factors(find_in_layer(header, 0, "attn_q_norm.weight"));
    json_object_set(config, "qk_scale_factor", json_array_get(scales, 0));
    json_decref(scales);
}

void gguf_derive_nemotron(json_t *config, json_t *keys, const struct gguf_header *header) {
    set_head_size(config, "mamba_head_dim", keys);
    json_object_set_new(config, "use_bias", any_layer_has(header, "ssm_in.bias"));
    json_object_set_new(config, "use_conv_bias", any_layer_has(header, "ssm_conv1d.bias"));
    json_object_set(config, "layers_block_type", json_object_get(config, "layer_types"));
    json_object_del(config, "partial_rotary_factor");
}

void gguf_derive_olmo(json_t *config, json_t *keys, const struct gguf_header *header) {
    json_t *theta = json_object_get(keys, "rope.freq_base_swa");
    json_object_set_new(config, "rope_parameters",
                        json_pack("{s{sO*}}", "sliding_attention", "rope_theta",
                                  theta ? theta : json_object_get(keys, "rope.freq_base")));
    drop_absent_window(config, keys, header);
}

void gguf_derive_phi3(json_t *config, json_t *keys, const struct gguf_header *header) {
    const struct gguf_tensor *factors = gguf_header_find(header, "rope_factors_long.weight");
    if (factors) {
        json_object_update_new(
            json_object_get(config, SCALING),
            json_pack("{ss, so, so}", "rope_type", "longrope", "long_factor", read_factors(factors),
                      "short_factor", read_factors(gguf_header_find(header, "rope_factors_short.weight"))));
    }
    if (size_at(keys, "attention.sliding_window") == 0) {
        json_object_set_new(config, "sliding_window", json_null());
    }
}
