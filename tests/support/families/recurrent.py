"""The hybrids of attention and recurrent layers."""

from support.families.shapes import DENSE, QWEN_VISION, SHALLOW

DELTANET = DENSE | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
}
MROPE = {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    }
}
EXPERTS = SHALLOW | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
DELTANET_MOE = (
    DELTANET
    | EXPERTS
    | {"shared_expert_intermediate_size": 40, "layer_types": ["linear_attention", "full_attention"]}
)
NEMOTRON = DENSE | {
    "head_dim": 16,
    "num_hidden_layers": 4,
    "layers_block_type": ["linear_attention", "mlp", "full_attention", "moe"],
    "mamba_num_heads": 4,
    "mamba_head_dim": 16,
    "ssm_state_size": 32,
    "n_groups": 2,
    "chunk_size": 32,
    "n_routed_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "moe_shared_expert_intermediate_size": 40,
    "routed_scaling_factor": 1.5,
}

FAMILIES = {
    "qwen3_5": {"text_config": DELTANET | MROPE, "vision_config": QWEN_VISION},
    "qwen3_5_moe": {"text_config": DELTANET_MOE | MROPE, "vision_config": QWEN_VISION},
    "qwen3_5_text": DELTANET | MROPE,
    "qwen3_5_moe_text": DELTANET_MOE | MROPE,
    "qwen3_next": DELTANET_MOE,
    "nemotron_h": NEMOTRON,
    "lfm2": DENSE | {"full_attn_idxs": [1], "block_multiple_of": 16},
    "lfm2_moe": DENSE | EXPERTS | {"layer_types": ["full_attention", "conv"], "num_dense_layers": 1},
}
FEATURES = {
    "qwen3_5_text-no-attention": SHALLOW
    | {"layer_types": ["linear_attention"] * 2, "linear_conv_kernel_dim": 2, "linear_value_head_dim": 80},
    "qwen3_next-dense": {"mlp_only_layers": [0, 1], "linear_num_value_heads": 6, "attention_bias": True},
    "nemotron_h-dense-biases": {
        "layers_block_type": ["mlp", "linear_attention", "full_attention", "linear_attention"],
        "n_routed_experts": 0,
        "use_bias": True,
        "use_conv_bias": False,
        "layer_norm_epsilon": 0.1,
    },
    "nemotron_h-latent": {"moe_latent_size": 32},
    "granitemoehybrid-mamba": {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "position_embedding_type": "nope",
        "num_local_experts": 0,
        "mamba_n_heads": 4,
        "mamba_d_state": 16,
        "mamba_chunk_size": 32,
        "mamba_proj_bias": True,
    },
    "lfm2-biases": {"conv_bias": True, "conv_L_cache": 4, "block_ffn_dim_multiplier": 1.5, "norm_eps": 0.1},
}
EMULATED = ["granitemoehybrid-mamba"]


def remember_longer(model):
    """Heads forget over anything from two tokens to a hundred. With noise alone, all would forget at once."""
    for name, values in model.named_parameters():
        if name.endswith("A_log"):
            values.copy_(values.new_tensor(range(len(values))) * -4 / len(values) - 1)


ADJUSTMENTS = dict.fromkeys([*FAMILIES, "granitemoehybrid"], remember_longer)

QWEN3_5 = {
    "full_attention_interval": 4,
    "max_position_embeddings": 262144,
    "attn_output_gate": True,
    "mtp_num_hidden_layers": 1,
    "mamba_ssm_dtype": "float32",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
}
NEMOTRON_3 = {
    "num_key_value_heads": 2,
    "max_position_embeddings": 262144,
    "rope_theta": 10000,
    "partial_rotary_factor": 1.0,
    "mlp_hidden_act": "relu2",
    "n_shared_experts": 1,
}
LFM2_ATTENTION = [2, 6, 10, 14, 18, 21]

PUBLISHED = {
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "text_config": QWEN3_5
        | {
            "model_type": "qwen3_5_text",
            "hidden_size": 1024,
            "intermediate_size": 3584,
            "num_hidden_layers": 24,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "linear_num_value_heads": 16,
            "tie_word_embeddings": True,
        },
    },
    "Qwen3.5-27B": {
        "model_type": "qwen3_5",
        "text_config": QWEN3_5
        | {
            "model_type": "qwen3_5_text",
            "hidden_size": 5120,
            "intermediate_size": 17408,
            "num_hidden_layers": 64,
            "num_attention_heads": 24,
            "linear_num_value_heads": 48,
        },
    },
    "Qwen3.5-397B-A17B": {
        "model_type": "qwen3_5_moe",
        "text_config": QWEN3_5
        | {
            "model_type": "qwen3_5_moe_text",
            "hidden_size": 4096,
            "num_hidden_layers": 60,
            "num_attention_heads": 32,
            "linear_num_value_heads": 64,
            "num_experts": 512,
            "num_experts_per_tok": 10,
            "moe_intermediate_size": 1024,
            "shared_expert_intermediate_size": 1024,
        },
    },
    "Qwen3-Next-80B-A3B-Instruct": {
        "model_type": "qwen3_next",
        "intermediate_size": 5120,
        "max_position_embeddings": 262144,
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "full_attention_interval": 4,
    },
    "NVIDIA-Nemotron-3-Nano-30B-A3B": NEMOTRON_3
    | {
        "model_type": "nemotron_h",
        "hidden_size": 2688,
        "intermediate_size": 1856,
        "num_hidden_layers": 52,
        "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
        "mamba_num_heads": 64,
        "n_routed_experts": 128,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712,
        "routed_scaling_factor": 2.5,
    },
    "NVIDIA-Nemotron-3-Super-120B-A12B": NEMOTRON_3
    | {
        "model_type": "nemotron_h",
        "intermediate_size": 2688,
        "num_hidden_layers": 88,
        "hybrid_override_pattern": (
            "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME"
        ),
        "n_routed_experts": 512,
        "num_experts_per_tok": 22,
        "moe_intermediate_size": 2688,
        "moe_latent_size": 1024,
        "moe_shared_expert_intermediate_size": 5376,
        "routed_scaling_factor": 5.0,
        "num_nextn_predict_layers": 1,
        "mtp_hybrid_override_pattern": "*E",
    },
    "granite-4.0-h-small": {
        "model_type": "granitemoehybrid",
        "vocab_size": 100352,
        "intermediate_size": 768,
        "shared_intermediate_size": 1536,
        "num_hidden_layers": 40,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "layer_types": ["attention" if i % 10 == 5 else "mamba" for i in range(40)],
        "position_embedding_type": "nope",
        "num_local_experts": 72,
        "num_experts_per_tok": 10,
        "mamba_d_head": 64,
        "mamba_d_state": 128,
        "tie_word_embeddings": True,
    },
    "LFM2-1.2B": {
        "model_type": "lfm2",
        "hidden_size": 2048,
        "num_hidden_layers": 16,
        "block_ff_dim": 12288,
        "full_attn_idxs": [2, 5, 8, 10, 12, 14],
        "rope_theta": 1000000.0,
    },
    "LFM2-8B-A1B": {
        "model_type": "lfm2_moe",
        "num_hidden_layers": 24,
        "layer_types": ["full_attention" if i in LFM2_ATTENTION else "conv" for i in range(24)],
        "rope_theta": 1000000.0,
    },
}
