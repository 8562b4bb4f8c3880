#include "model/families/expert_names.h"

#define USUAL_MATRICES .up = {"gate_proj", "up_proj"}, .down = "down_proj"
#define NUMBERED_MATRICES .up = {"w1", "w3"}, .down = "w2"
#define USUAL_ROUTED .router = "mlp.gate", .experts = "mlp.experts", USUAL_MATRICES
#define SHARED(module)                                                                                       \
    .shared_up = {module ".gate_proj", module ".up_proj"}, .shared_down = module ".down_proj"

const struct expert_names QWEN3_EXPERTS = {USUAL_ROUTED, SHARED("mlp.shared_experts")};

const struct expert_names QWEN3_NEXT_EXPERTS = {
    USUAL_ROUTED,
    SHARED("mlp.shared_expert"),
    .shared_gate = "mlp.shared_expert_gate",
};

const struct expert_names MIXTRAL_EXPERTS = {
    .router = "block_sparse_moe.gate",
    .experts = "block_sparse_moe.experts",
    NUMBERED_MATRICES,
    .alternative = &QWEN3_EXPERTS,
};

const struct expert_names MINIMAX_EXPERTS = {
    .router = "block_sparse_moe.gate",
    .choice_bias = "block_sparse_moe.e_score_correction_bias",
    .experts = "block_sparse_moe.experts",
    NUMBERED_MATRICES,
    .alternative = &(const struct expert_names){USUAL_ROUTED, .choice_bias = "mlp.e_score_correction_bias"},
};

const struct expert_names DEEPSEEK_V3_EXPERTS = {
    USUAL_ROUTED,
    SHARED("mlp.shared_experts"),
    .choice_bias = "mlp.gate.e_score_correction_bias",
    .token_experts = "mlp.gate.tid2eid",
};

const struct expert_names DEEPSEEK_V4_EXPERTS = {
    .router = "ffn.gate",
    .choice_bias = "ffn.gate.bias",
    .token_experts = "ffn.gate.tid2eid",
    .experts = "ffn.experts",
    NUMBERED_MATRICES,
    .shared_up = {"ffn.shared_experts.w1", "ffn.shared_experts.w3"},
    .shared_down = "ffn.shared_experts.w2",
    .alternative = &DEEPSEEK_V3_EXPERTS,
};

const struct expert_names GPT_OSS_EXPERTS = {
    .router = "mlp.router",
    .experts = "mlp.experts",
    .up = {"gate_up_proj"},
    .down = "down_proj",
    .interleaves = true,
    .has_biases = true,
};

const struct expert_names GEMMA4_EXPERTS = {
    .router = "router.proj",
    .experts = "experts",
    .up = {"gate_up_proj"},
    .down = "down_proj",
    SHARED("mlp"),
    .router_scale = "router.scale",
    .expert_scales = "router.per_expert_scale",
    .norm_before = "pre_feedforward_layernorm_2",
    .norm_after = "post_feedforward_layernorm_2",
    .shared_norm_after = "post_feedforward_layernorm_1",
};

const struct expert_names NEMOTRON_H_EXPERTS = {
    .router = "mixer.gate",
    .choice_bias = "mixer.gate.e_score_correction_bias",
    .experts = "mixer.experts",
    .up = {"up_proj"},
    .down = "down_proj",
    .shared_up = {"mixer.shared_experts.up_proj"},
    .shared_down = "mixer.shared_experts.down_proj",
    .to_latent = "mixer.fc1_latent_proj",
    .from_latent = "mixer.fc2_latent_proj",
};

#define GRANITE_SHARED .shared_up = {"shared_mlp.input_linear"}, .shared_down = "shared_mlp.output_linear"

static const struct expert_names GRANITE_AS_HELD = {
    .router = "block_sparse_moe.router",
    .experts = "block_sparse_moe.experts",
    USUAL_MATRICES,
    GRANITE_SHARED,
};

const struct expert_names GRANITE_EXPERTS = {
    .router = "block_sparse_moe.router.layer",
    .experts = "block_sparse_moe",
    .up = {"input_linear"},
    .down = "output_linear",
    GRANITE_SHARED,
    .alternative = &GRANITE_AS_HELD,
};

const struct expert_names LFM2_EXPERTS = {
    .router = "feed_forward.gate",
    .choice_bias = "feed_forward.expert_bias",
    .experts = "feed_forward.experts",
    NUMBERED_MATRICES,
};
