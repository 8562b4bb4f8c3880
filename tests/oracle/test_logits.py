"""Logits must be no further from transformers' f32 run than its own bf16 run is."""

from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from support.logits import distance, our_logits, their_logits

TEXTS = Path(__file__).parent / "texts"


def assert_as_close_as_bf16(build, folder, tokens, stride, parts):
    """`parts` names ranges of positions, each of which is judged alone."""
    ours = our_logits(build, folder, tokens, stride=stride)
    exact, rounded = (
        their_logits(AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), tokens, stride)
        for dtype in (torch.float32, torch.bfloat16)
    )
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


def encode_texts(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [
        tokenizer.encode((TEXTS / name).read_text(encoding="utf-8")).ids
        for name in ("languages.txt", "code.txt")
    ]


def test_smollm2(build, model_dir):
    languages, code = encode_texts(model_dir)
    # The repeat is predictable only by attending to the start.
    tokens = torch.tensor((languages + code + languages)[:2200])
    assert len(tokens) == 2200
    parts = {
        "languages": (0, len(languages)),
        "code": (len(languages), len(languages) + len(code)),
        "long context": (2000, len(tokens)),
    }
    assert_as_close_as_bf16(build, model_dir, tokens, 4, parts)


def test_gpt2(build):
    """As published, it has no prefix on its names, and has the old buffers of masks."""
    folder = Path(
        snapshot_download(
            "openai-community/gpt2", allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]
        )
    )
    _, code = encode_texts(folder)
    assert_as_close_as_bf16(build, folder, torch.tensor(code[:300]), 4, {"code": (0, 300)})


def test_granite(build):
    """All of its layers are attention."""
    folder = Path(
        snapshot_download(
            "ibm-granite/granite-4.0-350m",
            allow_patterns=["config.json", "tokenizer.json", "model.safetensors"],
        )
    )
    _, code = encode_texts(folder)
    assert_as_close_as_bf16(build, folder, torch.tensor(code[:300]), 4, {"code": (0, 300)})
