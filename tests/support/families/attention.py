"""Gemma 4, Muse Glimmer and Ministral 3."""

from support.families.shapes import DENSE, YARN


def every(period, layers):
    """Each period of layers ends with full attention."""
    return ["sliding_attention" if (layer + 1) % period else "full_attention" for layer in range(layers)]


GEMMA4 = DENSE | {
    "num_hidden_layers": 4,
    "layer_types": every(2, 4),
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 21,
    "final_logit_softcapping": 3.0,
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
PIXTRAL = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
SCALED_QUERIES = YARN | {"llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}

FAMILIES = {
    "gemma4": {
        "text_config": GEMMA4
        | {
            "hidden_size_per_layer_input": 24,
            "vocab_size_per_layer_input": 203,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
        }
    },
    "gemma4_unified": {"text_config": GEMMA4 | KEYS_AS_VALUES | {"layer_types": None}},
    "muse_glimmer": {
        "text_config": DENSE
        | {
            "head_dim": 32,
            "sliding_window": 21,
            "qk_scale_factor": 1.5,
            "post_norm_eps": 0.1,
            "final_logit_softcapping": 0.5,
        },
        "vision_config": PIXTRAL | {"pos_emb_height": 2, "pos_emb_width": 2},
        "out_hidden_size": 64,
        "projector_hidden_size": 16,
    },
    "mistral3": {
        "text_config": DENSE
        | {"model_type": "ministral3", "head_dim": 16, "rope_parameters": SCALED_QUERIES},
        "vision_config": PIXTRAL,
        "tie_word_embeddings": False,
    },
}
FEATURES = {
    "gemma4-experts": KEYS_AS_VALUES
    | {
        "num_hidden_layers": 2,
        "layer_types": every(2, 2),
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 3,
        "moe_intermediate_size": 24,
    },
    "gemma4-large-heads": {"global_head_dim": 512, "attention_bias": True, "rms_norm_eps": 0.1},
    "muse_glimmer-listed": {
        "layer_types": every(2, 3),
        "layer_rope_theta": [0, 10000, 10000],
        "attention_bias": True,
    },
    "mistral3-mistral": {"model_type": "mistral", "rope_parameters": None},
}
EMULATED = ["gemma4-experts", "gemma4-large-heads"]


def scale_gemma4(model):
    """Scores are not divided by the root of the head size; trained query norms make up for that."""
    for layer in model.model.language_model.layers:
        layer.self_attn.q_norm.weight *= 1.5 / layer.self_attn.head_dim**0.5


ADJUSTMENTS = {"gemma4": scale_gemma4, "gemma4_unified": scale_gemma4}


def gemma4(layers, period, hidden, intermediate, heads, kv_heads, **more):
    sizes = {
        "num_hidden_layers": layers,
        "layer_types": every(period, layers),
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "global_head_dim": 512,
        "final_logit_softcapping": 30.0,
    }
    return {"model_type": "gemma4", "text_config": sizes | more}


LARGE_GEMMA4 = {
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "sliding_window": 1024,
    "max_position_embeddings": 262144,
    "use_bidirectional_attention": "vision",
}
GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
}

PUBLISHED = {
    "gemma-4-E2B-it": gemma4(
        35, 5, 1536, 6144, 8, 1, num_kv_shared_layers=20, use_double_wide_mlp=True, num_experts=None
    ),
    "gemma-4-E4B-it": gemma4(42, 6, 2560, 10240, 8, 2, num_kv_shared_layers=18),
    "gemma-4-12B-it": gemma4(48, 6, 3840, 15360, 16, 8, num_global_key_value_heads=1, **LARGE_GEMMA4)
    | {"model_type": "gemma4_unified"},
    "gemma-4-26B-A4B-it": gemma4(
        30, 6, 2816, 2112, 16, 8, num_global_key_value_heads=2, **LARGE_GEMMA4, **GEMMA4_EXPERTS
    ),
    "gemma-4-31B-it": gemma4(60, 6, 5376, 21504, 32, 16, num_global_key_value_heads=4, **LARGE_GEMMA4),
    "Muse-Glimmer-30B": {
        "model_type": "muse_glimmer",
        "text_config": {"rope_parameters": {"rope_theta": 500000.0}},
    },
    "Ministral-3-3B-Instruct-2512": {
        "model_type": "mistral3",
        "text_config": {
            "model_type": "ministral3",
            "hidden_size": 3072,
            "intermediate_size": 9216,
            "num_hidden_layers": 26,
            "tie_word_embeddings": True,
        },
    },
}
