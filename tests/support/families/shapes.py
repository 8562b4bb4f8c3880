"""Settings that the tiny configs of several families share."""

HEADS = {"hidden_size": 64, "num_attention_heads": 4}
DENSE = HEADS | {"intermediate_size": 104, "num_key_value_heads": 2}
LATENT = DENSE | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 48,
    "q_lora_rank": 40,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "first_k_dense_replace": 1,
}
# In a deeper MoE model, an early token that rounding sends elsewhere disturbs many of the later ones.
SHALLOW = {"num_hidden_layers": 2}

SHORT = {"rope_theta": 1000.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 3.0}
LLAMA3 = SHORT | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = SHORT | {"rope_type": "yarn", "factor": 8.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 17}
LOCAL = {"rope_type": "default", "rope_theta": 100.0}

QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
