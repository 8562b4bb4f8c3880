"""What test_families.py leaves out of Gemma 4, Muse Glimmer and Ministral 3."""

import json

import pytest
import torch

from support.checkpoints import change_config, change_tensors, random_tokens, save_tiny, tiny_settings
from support.logits import DEVICES, Refused, our_batch, our_logits

TOKENS = random_tokens(30)


@pytest.fixture
def gemma4(tmp_path):
    save_tiny(tmp_path, "gemma4")
    return tmp_path


def test_gemma4_skips_other_modalities_and_the_keys_of_layers_that_share(build, gemma4):
    expected = our_logits(build, gemma4, TOKENS)
    names = [f"language_model.layers.3.self_attn.{name}" for name in ("k_proj", "v_proj", "k_norm")]
    names += [
        "vision_tower.std",
        "audio_tower.output_proj",
        "embed_vision.projection",
        "embed_audio.projection",
    ]
    change_tensors(
        gemma4, lambda tensors: tensors | {f"model.{name}.weight": torch.ones(4) for name in names}
    )
    assert torch.equal(our_logits(build, gemma4, TOKENS), expected)


def test_gemma4s_language_model_runs_alone(build, gemma4):
    expected = our_logits(build, gemma4, TOKENS)
    change_config(gemma4, lambda config: config["text_config"] | {"architectures": ["Gemma4ForCausalLM"]})
    change_tensors(
        gemma4,
        lambda tensors: {name.replace("language_model.", ""): values for name, values in tensors.items()},
    )
    assert torch.equal(our_logits(build, gemma4, TOKENS), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_gemma4_may_be_quantized_with_its_table(build, gemma4, device):
    """With this stride, the layers that share KV have no rows to run in some steps."""
    plain = our_logits(build, gemma4, TOKENS[:12], stride=5)
    whole, chunked = our_batch(
        build, gemma4, TOKENS[:12], "--quantization=int8", chunks=[12, 2], stride=5, device=device
    )
    assert 0 < (whole - plain).abs().mean() < 0.05 * plain.std()
    assert torch.equal(whole, chunked)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("gemma4", "use_bidirectional_attention", "all"),
        ("gemma4", "num_kv_shared_layers", 3),
        ("gemma4", "num_kv_shared_layers", 5),
        ("gemma4", "vocab_size_per_layer_input", 100),
        ("gemma4", "hidden_size_per_layer_input", 12),
        ("gemma4", "global_head_dim", 1024),
        ("gemma4", "layer_types", ["full_attention"]),
        ("gemma4", "rope_scaling", {"type": "linear", "factor": 2}),
        ("gemma4", "per_layer_config", {"3": {"head_dim": 32}}),
        ("gemma4", "per_layer_config", {"0": {"head_dim": 32}}),
        ("gemma4", "per_layer_config", {"1": {"rms_norm_eps": 1}}),
        ("gemma4", "per_layer_config", {"4": {}}),
        ("muse_glimmer", "layer_rope_theta", [10000, 500, 0]),
        ("muse_glimmer", "layer_rope_theta", [0]),
        ("muse_glimmer", "hidden_activation", "gelu"),
    ],
)
def test_other_arithmetic_is_refused_by_name(build, tmp_path, family, key, value):
    settings = tiny_settings(family, **{key: value}) | {"model_type": family}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(Refused, match=f"config.json: {key}"):
        our_logits(build, tmp_path, TOKENS)
