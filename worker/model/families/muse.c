/* Muse Glimmer: Gemma's four norms in a layer, gated attention, and no RoPE in full attention. */
#include "model/config.h"
#include "model/families/tables.h"

enum {
    FULL_ATTENTION_PERIOD = 4 /* counted from the last layer */
};

static const struct family_names NAMES = {
    .prefixes = {"model.", ""},
    SANDWICH_NAMES,
    .attention_gate = "self_attn.gate_proj",
};

static const struct setting_rule RULES[] = {
    {"hidden_activation", {"silu", "swish"}},
    {"attn_logit_softcapping"},
    {0},
};

static const struct family_setting DEFAULTS[] = {
    {"vocab_size", "202048"},
    {"hidden_size", "6656"},
    {"intermediate_size", "19968"},
    {"num_hidden_layers", "52"},
    {"num_key_value_heads", "2"},
    {"head_dim", "128"},
    {"max_position_embeddings", "131072"},
    {"rms_norm_eps", "1e-5"},
    {"post_norm_eps", "1e-8"},
    {"attention_bias", "false"},
    {"sliding_window", "2048"},
    {"layer_types", "null"},
    {"layer_rope_theta", "null"},
    {"qk_scale_factor", "3.87"},
    {"output_multiplier", "0.19611613513818404"},
    {"final_logit_softcapping", "20.0"},
    {"qk_norm_type", "without_scale", .is_constant = true},
    {0},
};

/* All layers with RoPE take the model's one table, so layer_rope_theta may only say which those are. */
static bool list_layers_with_rope(json_t *list, const json_t *settings, int layer_count,
                                  struct error *error) {
    const json_t *thetas = setting_get(settings, "layer_rope_theta");
    const json_t *theta = setting_get(setting_get(settings, "rope_parameters"), "rope_theta");
    double shared = json_number_value(theta ? theta : setting_get(settings, "rope_theta"));
    bool valid = !thetas || json_array_size(thetas) == (size_t)layer_count;
    for (int i = 0; valid && i < layer_count; i++) {
        const json_t *own = json_array_get(thetas, i);
        bool has_rope =
            own ? json_number_value(own) != 0 : (layer_count - 1 - i) % FULL_ATTENTION_PERIOD != 0;
        valid = !own || (json_is_number(own) && (!has_rope || json_number_value(own) == shared));
        json_array_append_new(list, json_integer(has_rope));
    }
    return valid || setting_refuse("layer_rope_theta", thetas,
                                   "it must have 0 or the rope_theta for each layer", error);
}

static bool derive(json_t *settings, struct error *error) {
    int layer_count = 0;
    if (!setting_read_size(&layer_count, settings, "num_hidden_layers", MAX_LAYERS, error)) {
        return false;
    }
    if (!setting_get(settings, "layer_types")) {
        json_t *types = json_array();
        for (int left = layer_count - 1; left >= 0; left--) {
            json_array_append_new(
                types,
                json_string(left % FULL_ATTENTION_PERIOD == 0 ? "full_attention" : "sliding_attention"));
        }
        json_object_set_new(settings, "layer_types", types);
    }
    json_t *with_rope = json_array();
    json_object_set_new(settings, "no_rope_layers", with_rope);
    return list_layers_with_rope(with_rope, settings, layer_count, error);
}

const struct family FAMILY_MUSE_GLIMMER_TEXT = {
    .model_type = "muse_glimmer_text",
    .generator = "MuseGlimmerForConditionalGeneration",
    .defaults = DEFAULTS,
    .rules = RULES,
    .names = &NAMES,
    .derive = derive,
    .activation = EPILOGUE_SILU_GATE,
    .norms_add_one = true,
    .has_plain_final_norm = true,
    .norms_embeddings = true,
};
