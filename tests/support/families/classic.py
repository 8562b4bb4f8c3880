"""Llama and its near relatives, GPT-2 and OPT, and the first MoE families."""

import torch

from support.families.shapes import DENSE, HEADS, LATENT, LINEAR, LLAMA3, LOCAL, SHALLOW, WINDOW, YARN

FAMILIES = {
    "llama": DENSE | {"hidden_size": 72, "num_attention_heads": 6, "head_dim": 16},
    "mistral": DENSE | {"sliding_window": 21},
    "qwen2": DENSE,
    "qwen3": DENSE | {"head_dim": 32},
    "gemma3_text": DENSE
    | {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 21, "sliding_window_pattern": 2},
    "phi3": DENSE,
    "opt": HEADS | {"ffn_dim": 104},
    "gpt2": HEADS,
    "mixtral": DENSE | {"num_local_experts": 4, "intermediate_size": 40},
    "qwen3_moe": DENSE | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT | {"n_group": 4, "topk_group": 2},
}
FEATURES = {
    "mixtral": SHALLOW,
    "llama-tied-sharded": {"tie_word_embeddings": True, "saving": {"max_shard_size": "50KB"}},
    "llama-one-layer": {"num_hidden_layers": 1},
    "llama-f16-biases": {"dtype": torch.float16, "attention_bias": True},
    "llama-f32-epsilon": {"dtype": torch.float32, "rms_norm_eps": 0.1},
    "llama-linear-ungrouped": {"rope_parameters": LINEAR, "num_key_value_heads": 6},
    "llama-llama3-wide-heads": {"rope_parameters": LLAMA3, "head_dim": 80},
    "mistral-no-window": {"sliding_window": None},
    "qwen2-later-windows": WINDOW | {"max_window_layers": 1},
    "qwen2-yarn": {"rope_parameters": YARN},
    "qwen3-layer-types": WINDOW
    | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "qwen3-biases": {"attention_bias": True, "rms_norm_eps": 0.1},
    "gemma3_text-linear": {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": LOCAL}},
    "phi3-partial-window": {"partial_rotary_factor": 0.5, "sliding_window": 33},
    "opt-no-biases-untied": {"enable_bias": False, "tie_word_embeddings": False},
    "gpt2-inner-epsilon": {"n_inner": 88, "layer_norm_epsilon": 0.1},
    "mixtral-no-choice": {"num_experts_per_tok": 4},
    "mixtral-window": SHALLOW | {"sliding_window": 21},
    "qwen3_moe-some-dense": {"norm_topk_prob": True, "mlp_only_layers": [2]},
    "qwen3_moe-every-second": WINDOW | {"decoder_sparse_step": 2},
    "deepseek_v2-lite": {
        "q_lora_rank": None,
        "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7},
    },
    "deepseek_v2-groups": {
        "topk_method": "group_limited_greedy",
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 4.0,
    },
    "deepseek_v3-yarn-biases": {
        "rope_parameters": YARN | {"mscale": 0.5, "mscale_all_dim": 1.0},
        "attention_bias": True,
        "rms_norm_eps": 0.1,
    },
    "deepseek_v3-one-group": SHALLOW
    | {
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": False,
        "first_k_dense_replace": 0,
    },
}
EMULATED = ["phi3-partial-window", "deepseek_v2-lite", "deepseek_v3-yarn-biases"]

PUBLISHED = {
    "Llama-3.1-8B": {
        "model_type": "llama",
        "vocab_size": 128256,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
    },
    "Qwen3-30B-A3B": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "head_dim": 128,
        "norm_topk_prob": True,
    },
    "gemma-3-4b-it": {
        "model_type": "gemma3",
        "text_config": {
            "hidden_size": 2560,
            "intermediate_size": 10240,
            "num_hidden_layers": 34,
            "sliding_window": 1024,
        },
    },
    "DeepSeek-V3": {"model_type": "deepseek_v3"},
}
