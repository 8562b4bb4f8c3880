"""The families that took up DeepSeek V3's layers, some of them with an indexer."""

from support.families.shapes import LATENT, SHALLOW, YARN

ROUTED = LATENT | SHALLOW | {"n_group": 1, "topk_group": 1}
INDEXED = ROUTED | {"index_n_heads": 18, "index_head_dim": 32, "index_topk": 32}
SCALED = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
KIMI_VISION = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}

FAMILIES = {
    "kimi_k25": {
        "text_config": ROUTED | {"rope_parameters": SCALED | {"beta_fast": 1.0}},
        "vision_config": KIMI_VISION,
        "projection_hidden_size": 16,
        "tie_word_embeddings": False,
    },
    "glm4_moe_lite": ROUTED,
    "mistral4": ROUTED
    | {
        "qk_nope_head_dim": 16,
        "n_group": 4,
        "topk_group": 2,
        "rope_parameters": SCALED | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.2},
    },
    "deepseek_v32": INDEXED,
    "glm_moe_dsa": INDEXED | {"index_topk_pattern": "FS"},
}
FEATURES = {
    "mistral4-default-rope": {"rope_parameters": None},
    "glm_moe_dsa-listed": {"mlp_layer_types": ["sparse", "dense"], "indexer_types": ["full", "shared"]},
}


def soften_attention(model):
    """Rounding chooses other keys in many rows. It should move few of them by much: see test_indexers.py."""
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.mul_(0.1)


ADJUSTMENTS = {"deepseek_v32": soften_attention, "glm_moe_dsa": soften_attention}

FP8_BLOCKS = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
PUBLISHED_YARN = {
    "type": "yarn",
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 4096,
}
NO_AUXILIARY_LOSS = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}

PUBLISHED = {
    "Kimi-K2.5": {
        "model_type": "kimi_k25",
        "architectures": ["KimiK25ForConditionalGeneration"],
        "tie_word_embeddings": False,
        "text_config": NO_AUXILIARY_LOSS
        | {
            "model_type": "kimi_k2",
            "vocab_size": 163840,
            "num_attention_heads": 64,
            "num_key_value_heads": 64,
            "n_routed_experts": 384,
            "n_group": 1,
            "topk_group": 1,
            "first_k_dense_replace": 1,
            "routed_scaling_factor": 2.827,
            "num_nextn_predict_layers": 0,
            "max_position_embeddings": 262144,
            "rope_theta": 50000.0,
            "rope_scaling": PUBLISHED_YARN | {"factor": 64.0},
        },
    },
    "GLM-4.7-Flash": {
        "model_type": "glm4_moe_lite",
        "topk_method": "noaux_tc",
        "partial_rotary_factor": 1.0,
        "rope_scaling": None,
        "rope_theta": 1000000,
    },
    "Mistral-Small-4": {
        "model_type": "mistral3",
        "tie_word_embeddings": False,
        "text_config": {
            "model_type": "mistral4",
            "head_dim": 128,
            "sliding_window": None,
            "rope_parameters": PUBLISHED_YARN
            | {
                "rope_theta": 10000.0,
                "factor": 128.0,
                "original_max_position_embeddings": 8192,
                "llama_4_scaling_beta": 0.1,
            },
        },
    },
    "DeepSeek-V3.2": NO_AUXILIARY_LOSS
    | {
        "model_type": "deepseek_v32",
        "rope_scaling": PUBLISHED_YARN | {"factor": 40.0},
        "quantization_config": FP8_BLOCKS | {"scale_fmt": "ue8m0"},
    },
    "GLM-5.2": NO_AUXILIARY_LOSS
    | {
        "model_type": "glm_moe_dsa",
        "head_dim": 192,
        "index_topk_freq": 4,
        "index_skip_topk_offset": 3,
        "index_topk_pattern": None,
        "indexer_rope_interleave": True,
        "max_position_embeddings": 1048576,
        "rope_parameters": {"rope_type": "default", "rope_theta": 8000000},
    },
}
