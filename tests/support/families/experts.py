"""gpt-oss, GLM-4.5, MiniMax M2, and Granite's experts."""

from support.families.shapes import DENSE, SHALLOW
from support.families.small_models import GRANITE

SPARSE = DENSE | SHALLOW | {"head_dim": 32, "num_experts_per_tok": 3}
FAMILIES = {
    "gpt_oss": SPARSE | {"num_local_experts": 6, "intermediate_size": 40, "sliding_window": 21},
    "glm4_moe": SPARSE | {"n_routed_experts": 8, "moe_intermediate_size": 24},
    "minimax_m2": SPARSE | {"num_local_experts": 6, "intermediate_size": 40, "rotary_dim": 16},
    "granitemoe": GRANITE | SHALLOW | {"num_local_experts": 6, "intermediate_size": 40},
}
FEATURES = {
    # As in the real models, the down matrices are square, and so do not show that they are transposed.
    "gpt_oss-clamped-no-choice": {
        "num_local_experts": 3,
        "intermediate_size": 64,
        "swiglu_limit": 1.0,
        "swiglu_alpha": 3.0,
    },
    "glm4_moe-norms-biases-groups": {
        "use_qk_norm": True,
        "attention_bias": True,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
    },
    "minimax_m2-stacked-no-choice": {"num_local_experts": 3, "saving": {"save_original_format": False}},
    "granitemoehybrid-experts": SHALLOW
    | {"layer_types": ["attention"] * 2, "num_local_experts": 6, "num_experts_per_tok": 3},
}
EMULATED = ["gpt_oss-clamped-no-choice"]


def enlarge_biases(model):
    for layer in model.model.layers:
        layer.mlp.experts.gate_up_proj_bias *= 4
        layer.mlp.experts.down_proj_bias *= 4
        layer.self_attn.sinks *= 8


ADJUSTMENTS = {"gpt_oss": enlarge_biases}

GPT_OSS_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
GLM = {"model_type": "glm4_moe", "head_dim": 128, "attention_bias": True, "rope_theta": 1000000}
PUBLISHED = {
    "gpt-oss-20b": {
        "model_type": "gpt_oss",
        "num_hidden_layers": 24,
        "num_local_experts": 32,
        "rope_scaling": GPT_OSS_YARN,
    },
    "gpt-oss-120b": {"model_type": "gpt_oss", "rope_scaling": GPT_OSS_YARN},
    "granite-3.1-1b-a400m-instruct": {
        "model_type": "granitemoe",
        "vocab_size": 49155,
        "hidden_size": 1024,
        "intermediate_size": 512,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_local_experts": 32,
        "num_experts_per_tok": 8,
        "tie_word_embeddings": True,
    },
    "GLM-4.5-Air": GLM,
    "GLM-4.7": GLM
    | {
        "hidden_size": 5120,
        "intermediate_size": 12288,
        "num_hidden_layers": 92,
        "max_position_embeddings": 202752,
        "use_qk_norm": True,
        "n_routed_experts": 160,
        "moe_intermediate_size": 1536,
        "first_k_dense_replace": 3,
        "routed_scaling_factor": 2.5,
    },
    "MiniMax-M2": {
        "model_type": "minimax_m2",
        "rotary_dim": 64,
        "use_qk_norm": True,
        "qk_norm_type": "per_layer",
        "scoring_func": "sigmoid",
        "use_routing_bias": True,
        "shared_intermediate_size": 0,
        "sliding_window": None,
        "num_mtp_modules": 3,
    },
}
