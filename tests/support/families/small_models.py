"""Granite, SmolLM3, Olmo 3, and Qwen3-VL's language models."""

from support.families.shapes import DENSE, LOCAL, QWEN_VISION, YARN

# The epsilon is large enough to show whether it is scaled with the residual.
GRANITE = DENSE | {
    "attention_multiplier": 0.15,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.3,
    "logits_scaling": 4,
    "rms_norm_eps": 0.05,
}
GRANITE_ATTENTION = GRANITE | {
    "layer_types": ["attention"] * 3,
    "position_embedding_type": "rope",
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 88,
    "tie_word_embeddings": True,
}
MROPE = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
VL_TEXT = DENSE | {"head_dim": 32, "rope_parameters": MROPE}
VL_VISION = QWEN_VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 4, "patch_size": 2}

FAMILIES = {
    "granite": GRANITE,
    "granitemoehybrid": GRANITE_ATTENTION,
    "smollm3": DENSE | {"no_rope_layer_interval": 2},
    "olmo3": DENSE | {"num_hidden_layers": 4, "sliding_window": 21},
    "qwen3_vl": {"text_config": VL_TEXT, "vision_config": VL_VISION},
    "qwen3_vl_moe": {
        "text_config": VL_TEXT | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24},
        "vision_config": VL_VISION,
    },
}
FEATURES = {
    "granite-biases": {"attention_bias": True},
    "smollm3-listed": {"no_rope_layers": [0, 1, 1]},
    "olmo3-yarn": {"rope_parameters": {"full_attention": YARN, "sliding_attention": LOCAL}},
}

REAL_MROPE = {
    "rope_theta": 5000000,
    "max_position_embeddings": 262144,
    "head_dim": 128,
    "num_attention_heads": 32,
    "rope_scaling": {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True},
}
PUBLISHED = {
    "granite-3.3-8b-instruct": {
        "model_type": "granite",
        "vocab_size": 49159,
        "intermediate_size": 12800,
        "num_hidden_layers": 40,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
        "attention_multiplier": 0.0078125,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "logits_scaling": 16.0,
    },
    "SmolLM3-3B": {
        "model_type": "smollm3",
        "max_position_embeddings": 65536,
        "no_rope_layers": [1, 1, 1, 0] * 9,
    },
    "Olmo-3-7B-Instruct": {
        "model_type": "olmo3",
        "vocab_size": 100278,
        "max_position_embeddings": 65536,
        "rope_theta": 500000,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 8.0,
            "original_max_position_embeddings": 8192,
            "attention_factor": 1.2079441541679836,
            "beta_fast": 32,
            "beta_slow": 1,
        },
    },
    "Qwen3-VL-8B-Instruct": {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": REAL_MROPE
        | {"intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8},
    },
    "Qwen3-VL-30B-A3B-Instruct": {
        "model_type": "qwen3_vl_moe",
        "tie_word_embeddings": False,
        "text_config": REAL_MROPE
        | {
            "num_hidden_layers": 48,
            "num_key_value_heads": 4,
            "num_experts": 128,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 768,
        },
    },
}
