/* GPT-2 and OPT: learned positions, layer norms, biases, and no gate. */
#include "model/families/tables.h"

static const struct family_names GPT2_NAMES = {
    .prefixes = {"transformer.", ""},
    .embeddings = "wte",
    .positions = "wpe",
    .final_norm = "ln_f",
    .layers = "h",
    .attention_norm = "ln_1",
    .qkv = {"attn.c_attn"},
    .output = "attn.c_proj",
    .mlp_norm = "ln_2",
    .up = {"mlp.c_fc"},
    .down = "mlp.c_proj",
};

static const struct setting_rule GPT2_RULES[] = {
    {"activation_function", {"gelu_new", "gelu_pytorch_tanh"}},
    {"scale_attn_weights", {"true"}},
    {"scale_attn_by_inverse_layer_idx", {"false"}},
    {"add_cross_attention", {"false"}},
    {0},
};

static const struct family_setting GPT2_DEFAULTS[] = {
    {"vocab_size", "50257"},
    {"hidden_size", "768", "n_embd"},
    {"intermediate_size", "null", "n_inner"},
    {"num_hidden_layers", "12", "n_layer"},
    {"num_attention_heads", "12", "n_head"},
    {"max_position_embeddings", "1024", "n_positions"},
    {"rms_norm_eps", "1e-5", "layer_norm_epsilon"},
    {"tie_word_embeddings", "true"},
    {"attention_bias", "true", .is_constant = true},
    {0},
};

const struct family FAMILY_GPT2 = {
    .model_type = "gpt2",
    .generator = "GPT2LMHeadModel",
    .classifier = "GPT2ForSequenceClassification",
    .defaults = GPT2_DEFAULTS,
    .rules = GPT2_RULES,
    .names = &GPT2_NAMES,
    .activation = EPILOGUE_GELU,
    .has_layer_norms = true,
    .transposes_layers = true,
};

static const struct family_names OPT_NAMES = {
    .prefixes = {"model.decoder.", "decoder."},
    .embeddings = "embed_tokens",
    .positions = "embed_positions",
    .final_norm = "final_layer_norm",
    .layers = "layers",
    .attention_norm = "self_attn_layer_norm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .output = "self_attn.out_proj",
    .mlp_norm = "final_layer_norm",
    .up = {"fc1"},
    .down = "fc2",
};

static const struct setting_rule OPT_RULES[] = {
    {"activation_function", {"relu"}},
    {"do_layer_norm_before", {"true"}},
    {"_remove_final_layer_norm", {"false"}},
    {"layer_norm_elementwise_affine", {"true"}},
    {0},
};

static const struct family_setting OPT_DEFAULTS[] = {
    {"vocab_size", "50272"},
    {"hidden_size", "768"},
    {"intermediate_size", "3072", "ffn_dim"},
    {"num_hidden_layers", "12"},
    {"num_attention_heads", "12"},
    {"attention_bias", "true", "enable_bias"},
    {"pad_token_id", "1"},
    {"word_embed_proj_dim", "null"},
    {"tie_word_embeddings", "true"},
    {"rms_norm_eps", "1e-5", .is_constant = true},
    {0},
};

const struct family FAMILY_OPT = {
    .model_type = "opt",
    .generator = "OPTForCausalLM",
    .classifier = "OPTForSequenceClassification",
    .defaults = OPT_DEFAULTS,
    .rules = OPT_RULES,
    .names = &OPT_NAMES,
    .activation = EPILOGUE_RELU,
    .position_offset = 2,
    .has_layer_norms = true,
};
