"""DeepSeek V4 and Qwen4, whose residuals are several streams."""

import torch

from support.families.recurrent import remember_longer
from support.families.shapes import DENSE, HEADS, QWEN_VISION

SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"
V4 = HEADS | {
    "head_dim": 64,
    "partial_rotary_factor": 0.25,
    "q_lora_rank": 40,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 21,
    "layer_types": ["sliding_attention", HEAVY, SPARSE],
    "compress_rates": {SPARSE: 4, HEAVY: 16},
    "index_n_heads": 8,
    "index_head_dim": 32,
    "index_topk": 6,
    "n_routed_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "num_hash_layers": 2,
    "swiglu_limit": 1.5,
}
QWEN4 = DENSE | {
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    },
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "hc_lowrank": 24,
    "indexer_n_heads": 8,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 48,
    "indexer_compress_ratio": 4,
}
# The separator is a token that random_tokens has early.
QWEN4_MOE = QWEN4 | {
    "num_experts": 4,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 40,
    "output_gate_type": "sigmoid",
    "ple_layer_ids": [2],
    "ple_embed_dim": 96,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "split_ngram_parts": 3,
    "eos_token_id": 136,
}

FAMILIES = {
    "deepseek_v4": V4,
    "qwen4_text": QWEN4,
    "qwen4_moe_text": QWEN4_MOE,
    "qwen4_exp": {
        "text_config": QWEN4_MOE,
        "vision_config": QWEN_VISION | {"num_position_embeddings": 4, "patch_size": 2},
    },
}
FEATURES = {
    "qwen4_text-every-key": {"indexer_budget": 512},
    "deepseek_v4-three-streams": {"hc_mult": 3, "hc_sinkhorn_iters": 2, "hc_eps": 0.05},
    "qwen4_moe_text-two-tables": {
        "hc_count": 2,
        "ple_layer_ids": [1, 2],
        "ngram_size": 4,
        "seed": 7,
        "saving": {"save_original_format": False},
    },
}


def adjust_v4(model):
    """Each stream mostly keeps to itself. Were they alike, it would not matter how they are weighed."""
    count = model.config.hc_mult
    for name, table in model.state_dict().items():
        if name.endswith("tid2eid"):
            table.copy_(torch.rand(len(table), model.config.n_routed_experts).argsort()[:, : table.shape[1]])
        elif name.endswith("base"):
            table.normal_(0, 1.5)
        if name.endswith("_hc.base"):
            table[2 * count :: count + 1] += 3


def adjust_qwen4(model):
    """The gates' inputs are divided by the number of streams, and MLPs add little beside the mixers."""
    remember_longer(model)
    factors = {"block_inject": 4, "input_mix_weight_down": 4, "norm_key": 4, "norm_query": 4, "down_proj": 2}
    for name, values in model.named_parameters():
        values.mul_(next((factor for part, factor in factors.items() if part in name), 1))


def soften_choices(model):
    """In a model without experts no row may be far off, and rounding chooses other keys in some."""
    adjust_qwen4(model)
    if model.config.indexer_budget < model.config.max_position_embeddings:
        model.model.layers[-1].self_attn.o_proj.weight.mul_(0.1)


ADJUSTMENTS = {
    "deepseek_v4": adjust_v4,
    "qwen4_text": soften_choices,
    "qwen4_moe_text": adjust_qwen4,
    "qwen4_exp": adjust_qwen4,
}

PUBLISHED = {
    "DeepSeek-V4-Flash": {
        "model_type": "deepseek_v4",
        "compress_ratios": [0, 0] + [4, 128] * 20 + [4, 0],
        "qk_rope_head_dim": 64,
        "num_hash_layers": 3,
        "topk_method": "noaux_tc",
        "rope_theta": 10000,
        "rope_scaling": {
            "type": "yarn",
            "factor": 16,
            "original_max_position_embeddings": 65536,
            "beta_fast": 32,
            "beta_slow": 1,
        },
    },
    "Qwen3.8-Flash-Next": {
        "model_type": "qwen4_exp",
        "text_config": {
            "model_type": "qwen4_exp_text",
            "hidden_size": 2560,
            "num_hidden_layers": 48,
            "num_attention_heads": 24,
            "max_position_embeddings": 262144,
            "eos_token_id": 248044,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000000,
                "partial_rotary_factor": 0.25,
            },
            "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 12,
            "linear_num_value_heads": 48,
            "output_gate_type": "sigmoid",
            "moe_intermediate_size": 640,
            "shared_expert_intermediate_size": 640,
            "indexer_n_heads": 4,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 128,
            "indexer_budget": 2048,
            "indexer_compress_ratio": 4,
            "ple_layer_ids": [2],
            "ple_embed_dim": 2560,
            "split_ngram_parts": 128,
        },
    },
}
