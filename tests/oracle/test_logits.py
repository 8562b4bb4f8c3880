"""Logits must be no further from transformers' f32 run than its own bf16 run is."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

TEXTS = Path(__file__).parent / "texts"

LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 3.0}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
SHORT_LLAMA3 = LLAMA3 | {"rope_theta": 1000.0, "original_max_position_embeddings": 64}
TINY = {
    "vocab_size": 203,
    "hidden_size": 72,
    "intermediate_size": 104,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
}
TINY_TOKENS = torch.randint(TINY["vocab_size"], [300], generator=torch.Generator().manual_seed(0))


def run_tool(build, *arguments, data=b""):
    command = [build / "tests/tools/logits", *map(str, arguments)]
    output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
    return torch.frombuffer(bytearray(output), dtype=torch.float32)


def our_logits(build, folder, tokens, stride=1):
    logits = run_tool(build, folder, stride, data=tokens.int().numpy().tobytes())
    return logits.view(len(tokens[::stride]), -1)


@torch.inference_mode()
def their_logits(folder, dtype, tokens, stride=1):
    model = LlamaForCausalLM.from_pretrained(folder, dtype=dtype)
    kept = torch.arange(0, len(tokens), stride)
    return model(tokens[None], logits_to_keep=kept, use_cache=False).logits[0].float()


def distance(logits, exact):
    """The mean KL divergence from the exact distribution, and the mean absolute error."""
    log_p = exact.double().log_softmax(-1)
    divergence = (log_p.exp() * (log_p - logits.double().log_softmax(-1))).sum(-1)
    return divergence.mean().item(), (logits - exact).abs().mean().item()


def assert_as_close_as_bf16(build, folder, tokens, stride, parts):
    """`parts` names ranges of positions, each of which is judged alone."""
    ours = our_logits(build, folder, tokens, stride)
    exact = their_logits(folder, torch.float32, tokens, stride)
    rounded = their_logits(folder, torch.bfloat16, tokens, stride)
    positions = torch.arange(0, len(tokens), stride)
    for name, (start, end) in parts.items():
        rows = (positions >= start) & (positions < end)
        our_kl, our_error = distance(ours[rows], exact[rows])
        their_kl, their_error = distance(rounded[rows], exact[rows])
        print(
            f"{name}, positions {start} to {end}: KL {our_kl:.2e} (bf16 transformers {their_kl:.2e}),"
            f" error {our_error:.4f} ({their_error:.4f})"
        )
        assert our_kl <= their_kl
        assert our_error <= their_error


def test_the_real_model(build, model_dir):
    tokenizer = Tokenizer.from_file(str(model_dir / "tokenizer.json"))
    languages, code = (
        tokenizer.encode((TEXTS / name).read_text(encoding="utf-8")).ids
        for name in ("languages.txt", "code.txt")
    )
    # The repeat is predictable only by attending to the start.
    tokens = torch.tensor((languages + code + languages)[:2200])
    assert len(tokens) == 2200
    parts = {
        "languages": (0, len(languages)),
        "code": (len(languages), len(languages) + len(code)),
        "long context": (2000, len(tokens)),
    }
    assert_as_close_as_bf16(build, model_dir, tokens, 4, parts)


def save_tiny(folder, dtype=torch.bfloat16, shard_size="1GB", **settings):
    """With weights large enough that a wrong rotation or a lost bias moves the logits."""
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**TINY | settings))
    with torch.no_grad():
        for name, values in model.named_parameters():
            spread = 0.25 if values.dim() == 1 else 1.2 / values.shape[1] ** 0.5
            values.normal_(1 if "norm" in name else 0, spread)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)


def respell_as_version_4(folder):
    config = json.loads((folder / "config.json").read_text())
    config["torch_dtype"] = config.pop("dtype")
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    config["rope_scaling"]["type"] = config["rope_scaling"].pop("rope_type")
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"tie_word_embeddings": True}, id="tied"),
        pytest.param({"shard_size": "50KB", "num_hidden_layers": 1}, id="sharded-one-layer"),
        pytest.param({"dtype": torch.float16, "attention_bias": True}, id="f16-biases"),
        pytest.param({"dtype": torch.float32, "rms_norm_eps": 0.1}, id="f32-epsilon"),
        pytest.param({"rope_parameters": LINEAR, "num_key_value_heads": 6}, id="linear-ungrouped"),
        pytest.param({"rope_parameters": SHORT_LLAMA3, "head_dim": 80}, id="llama3-wide-heads"),
    ],
)
def test_tiny_checkpoints_saved_by_transformers(build, tmp_path, settings):
    save_tiny(tmp_path, **settings)
    assert (tmp_path / "model.safetensors.index.json").exists() == ("shard_size" in settings)
    assert_as_close_as_bf16(build, tmp_path, TINY_TOKENS, 1, {"tiny": (0, len(TINY_TOKENS))})
    before = our_logits(build, tmp_path, TINY_TOKENS)
    respell_as_version_4(tmp_path)
    assert torch.equal(our_logits(build, tmp_path, TINY_TOKENS), before)


def test_tied_embeddings_load_under_either_name_or_both(build, tmp_path):
    save_tiny(tmp_path, tie_word_embeddings=True)
    expected = our_logits(build, tmp_path, TINY_TOKENS)
    path = tmp_path / "model.safetensors"
    tensors = {name: values.clone() for name, values in load_file(path).items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(tensors, path)
    assert torch.equal(our_logits(build, tmp_path, TINY_TOKENS), expected)
    del tensors["model.embed_tokens.weight"]
    save_file(tensors, path)
    assert torch.equal(our_logits(build, tmp_path, TINY_TOKENS), expected)


@pytest.mark.parametrize("head_dim", [64, 80, 128, 256])
@pytest.mark.parametrize(
    "rope", [{"rope_type": "default", "rope_theta": 100000}, LINEAR, LLAMA3, LLAMA3 | {"factor": 32.0}]
)
def test_rotary_frequencies(build, tmp_path, rope, head_dim):
    settings = {"head_dim": head_dim, "rope_parameters": rope, "max_position_embeddings": 131072}
    config = LlamaConfig(**TINY | settings)
    config.save_pretrained(tmp_path)
    ours = run_tool(build, tmp_path)
    theirs = LlamaRotaryEmbedding(config).inv_freq
    # The power function of torch is sometimes one bit off the correctly rounded one.
    torch.testing.assert_close(ours, theirs, rtol=2**-22, atol=0)
