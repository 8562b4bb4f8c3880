"""Tiny random checkpoints of every family, made and saved by transformers."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 203
COMMON = {"vocab_size": VOCABULARY, "num_hidden_layers": 3, "max_position_embeddings": 512}
TOKEN_IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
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
MOE_FAMILIES = ["mixtral", "qwen3_moe", "deepseek_v2", "deepseek_v3"]
# In a deeper MoE model, an early token that rounding sends elsewhere disturbs many of the later ones.
SHALLOW = {"num_hidden_layers": 2}


def random_tokens(count):
    return torch.randint(3, VOCABULARY, [count], generator=torch.Generator().manual_seed(0))


def tiny_config(family, **settings):
    settings = json.loads(json.dumps(COMMON | TOKEN_IDS | FAMILIES[family] | settings))
    return AutoConfig.for_model(family, **settings)


@torch.no_grad()
def randomize(model):
    """Weights large enough that a wrong RoPE or a lost bias moves the logits."""
    torch.manual_seed(0)
    kind = model.config.model_type
    for name, values in model.state_dict().items():
        is_scale = ("norm" in name or "ln_" in name) and name.endswith("weight")
        if values.dim() == 1:
            values.normal_(1 if is_scale and not kind.startswith("gemma") else 0, 0.25)
        else:
            is_transposed = kind == "gpt2" and ".c_" in name
            values.normal_(0, 1.2 / values.shape[0 if is_transposed else -1] ** 0.5)
    return model.eval()


def save_tiny(
    folder, family="llama", dtype=torch.bfloat16, kind=AutoModelForCausalLM, saving=None, **settings
):
    """`saving` has arguments for save_pretrained, and `settings` change the family's tiny config."""
    model = randomize(kind.from_config(tiny_config(family, **settings)))
    model.to(dtype).save_pretrained(folder, **saving or {})


def change_config(folder, change):
    """`change` makes a new config from the old one."""
    path = folder / "config.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def change_tensors(folder, change):
    """`change` makes new tensors, by name, from the old ones."""
    path = folder / "model.safetensors"
    tensors = change(load_file(path))
    save_file({name: values.clone() for name, values in tensors.items()}, path, {"format": "pt"})
