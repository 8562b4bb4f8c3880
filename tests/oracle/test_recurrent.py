"""Hybrids with recurrent layers, as they are published. test_families.py holds them against transformers."""

import json
import math

import pytest
import torch

from support.checkpoints import change_config, change_tensors, random_tokens, save_tiny, tiny_settings
from support.logits import Refused, distance, our_logits

TOKENS = random_tokens(40)


def with_prediction_layer(tensors):
    return tensors | {"mtp.fc.weight": torch.ones(8, 8), "mtp.layers.0.norm.weight": torch.ones(8)}


def test_nemotron_as_transformers_4_saved_it(build, tmp_path):
    save_tiny(tmp_path, "nemotron_h")
    expected = our_logits(build, tmp_path, TOKENS)
    older = {"hybrid_override_pattern": "M-*E", "time_step_limit": [0.0, math.inf], "rope_theta": 10000}
    change_config(tmp_path, lambda config: {k: v for k, v in config.items() if "block_type" not in k} | older)
    change_tensors(tmp_path, with_prediction_layer)
    assert torch.equal(our_logits(build, tmp_path, TOKENS), expected)


def test_qwen_with_a_prediction_layer(build, tmp_path):
    save_tiny(tmp_path, "qwen3_5")
    expected = our_logits(build, tmp_path, TOKENS)
    change_tensors(tmp_path, with_prediction_layer)
    assert torch.equal(our_logits(build, tmp_path, TOKENS), expected)


def test_value_heads_in_the_order_of_gguf(build, tmp_path):
    def tiled(name, values):
        module = name.partition("linear_attn.")[2].removesuffix(".weight")
        if module in ("", "norm"):
            return values
        rows = values.T if module == "out_proj" else values
        first = len(rows) - 64 if module in ("in_proj_qkv", "conv1d") else 0
        rows = torch.cat([rows[:first], rows[first:].unflatten(0, (2, 2, -1)).transpose(0, 1).flatten(0, 2)])
        return rows.T.contiguous() if module == "out_proj" else rows

    save_tiny(tmp_path, "qwen3_5_text")
    expected = our_logits(build, tmp_path, TOKENS)
    change_tensors(tmp_path, lambda tensors: {name: tiled(name, values) for name, values in tensors.items()})
    assert distance(our_logits(build, tmp_path, TOKENS), expected)[1] > 0.1
    change_config(tmp_path, lambda config: config | {"linear_value_heads_tiled": True})
    assert distance(our_logits(build, tmp_path, TOKENS), expected)[1] < 0.005


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("qwen3_5_text", "attn_output_gate", False),
        ("qwen3_5_text", "output_gate_type", "sigmoid"),
        ("qwen3_5_text", "linear_conv_kernel_dim", 1),
        ("qwen3_5_text", "linear_conv_kernel_dim", 18),
        ("qwen3_5_text", "linear_key_head_dim", 272),
        ("qwen3_next", "linear_value_head_dim", 24),
        ("qwen3_next", "linear_num_value_heads", 3),
        ("nemotron_h", "time_step_limit", [0.001, math.inf]),
        ("nemotron_h", "time_step_limit", [0, 100]),
        ("nemotron_h", "mamba_hidden_act", "gelu"),
        ("nemotron_h", "mlp_bias", True),
        ("nemotron_h", "block_configs", [{"block_type": "mamba"}]),
        ("lfm2", "layer_types", ["conv", "linear_attention", "conv"]),
    ],
)
def test_other_arithmetic_is_refused_by_name(build, tmp_path, family, key, value):
    config = tiny_settings(family) | {"model_type": family, key: value}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(Refused, match=f"config.json: {key} "):
        our_logits(build, tmp_path, TOKENS)
