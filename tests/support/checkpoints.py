"""Tiny random checkpoints of every family, made and saved by transformers."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from support.families import ADJUSTMENTS, FAMILIES

VOCABULARY = 203
COMMON = {"vocab_size": VOCABULARY, "num_hidden_layers": 3, "max_position_embeddings": 512}
TOKEN_IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
EXPERT_COUNTS = ["num_experts", "num_local_experts", "n_routed_experts"]


def has_experts(settings):
    return any(settings.get("text_config", settings).get(key) for key in EXPERT_COUNTS)


MOE_FAMILIES = [family for family, settings in FAMILIES.items() if has_experts(settings)]


def random_tokens(count):
    return torch.randint(3, VOCABULARY, [count], generator=torch.Generator().manual_seed(0))


def tiny_settings(family, **changes):
    """In a multimodal family, the changes are to the language model."""
    settings = FAMILIES[family]
    text = COMMON | TOKEN_IDS | settings.get("text_config", settings) | changes
    return json.loads(json.dumps(settings | {"text_config": text} if "text_config" in settings else text))


def tiny_config(family, **changes):
    return AutoConfig.for_model(family, **tiny_settings(family, **changes))


def generator_of(config):
    """transformers lists mistral4 only among the multimodal types."""
    is_plain = config.get_text_config() is config and config.model_type != "mistral4"
    return AutoModelForCausalLM if is_plain else AutoModelForImageTextToText


def load_in_transformers(folder, dtype):
    config = AutoConfig.from_pretrained(folder)
    return generator_of(config).from_pretrained(folder, config=config, dtype=dtype)


@torch.no_grad()
def randomize(model):
    """Weights large enough that a wrong RoPE or a lost bias moves the logits."""
    torch.manual_seed(0)
    kind = model.config.model_type
    for name, values in model.state_dict().items():
        if not values.is_floating_point():
            continue
        if values.dim() <= 1:
            values.normal_(1 if (values == 1).all() else 0, 0.25)
        else:
            is_transposed = kind == "gpt2" and ".c_" in name
            values.normal_(0, 1.2 / values.shape[0 if is_transposed else -1] ** 0.5)
    if kind in ADJUSTMENTS:
        ADJUSTMENTS[kind](model)
    return model.eval()


def save_tiny(folder, family="llama", dtype=torch.bfloat16, kind=None, saving=None, **settings):
    """`saving` has arguments for save_pretrained, and `settings` change the family's tiny config."""
    config = tiny_config(family, **settings)
    model = randomize((kind or generator_of(config)).from_config(config))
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
