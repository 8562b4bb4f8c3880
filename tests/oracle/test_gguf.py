"""GGUF files as checkpoints. tests/llama_cpp/ has every architecture and type, from llama.cpp itself."""

import gguf
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from support.checkpoints import change_config, random_tokens, save_tiny
from support.gguf_files import write_gguf
from support.logits import Refused, our_logits
from support.tiny_served import save_random_adapter
from support.tokenizer_samples import TEXTS, ask_tokenizer

TOKENS = random_tokens(40)
TYPES = gguf.GGMLQuantizationType


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_tiny(folder)
    return folder


@pytest.mark.parametrize("kind", [TYPES.F32, TYPES.BF16])
def test_a_file_gives_the_bits_of_its_checkpoint(build, tiny, tmp_path, kind):
    path = write_gguf(tiny, tmp_path / "m.gguf", kind)
    assert torch.equal(our_logits(build, path, TOKENS), our_logits(build, tiny, TOKENS))


def test_any_part_of_a_split_model_names_all_of_it(build, tiny, tmp_path):
    write_gguf(tiny, tmp_path / "m.gguf", split_max_tensors=12)
    parts = sorted(tmp_path.glob("*.gguf"))
    assert len(parts) == 3
    for part in parts:
        assert torch.equal(our_logits(build, part, TOKENS), our_logits(build, tiny, TOKENS))
    renamed = parts[1].rename(tmp_path / "renamed.gguf")
    with pytest.raises(Refused, match="m-00002-of-00003.gguf: No such file"):
        our_logits(build, parts[0], TOKENS)
    with pytest.raises(Refused, match="it is part 2 of 3"):
        our_logits(build, renamed, TOKENS)


@torch.no_grad()
def test_an_adapter_is_refused_where_a_file_has_reordered_the_heads(build, tmp_path):
    save_tiny(tmp_path, "qwen3_5_text")
    save_random_adapter(tmp_path, tmp_path / "adapter", seed=1)
    option = f"--lora-modules=a={tmp_path / 'adapter'}"
    our_logits(build, tmp_path, TOKENS, option)
    change_config(tmp_path, lambda config: config | {"linear_value_heads_tiled": True})
    with pytest.raises(Refused, match="linear_attn.*cannot adapt"):
        our_logits(build, tmp_path, TOKENS, option)


def add_blocks(writer):
    writer.add_tensor("blk.0.attn_q.bias", np.zeros([1, 66], np.uint8), raw_dtype=TYPES.IQ2_XXS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "rwkv7"}, 'the architecture "rwkv7" is not supported'),
        ({"change": lambda writer: writer.add_type("adapter")}, 'general.type is "adapter"'),
        (
            {"change": lambda writer: writer.add_max_alibi_bias(8)},
            "llama.attention.max_alibi_bias is not supported",
        ),
        ({"change": lambda writer: writer.add_causal_attention(False)}, "is_causal"),
        (
            {"change": lambda writer: writer.add_head_count_kv([2, 1, 2])},
            "head_count_kv is not supported where it differs",
        ),
        (
            {"change": lambda writer: writer.add_tokenizer_pre("viking")},
            'tokenizer.ggml.pre "viking" is not supported',
        ),
        (
            {"change": lambda writer: writer.add_tensor("blk.1.odd", np.ones(8, np.float32))},
            "tensor blk.1.odd is not",
        ),
        ({"change": add_blocks}, "tensor blk.0.attn_q.bias: .*IQ2_XXS"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(build, tiny, tmp_path, options, message):
    with pytest.raises(Refused, match=message) as refusal:
        our_logits(build, write_gguf(tiny, tmp_path / "m.gguf", **options), TOKENS)
    assert len(str(refusal.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:100], "truncated, at 100 bytes"),
        (lambda data: data[:-100], "truncated, in tensor"),
        (lambda data: b"", "truncated, at 0 bytes"),
        (lambda data: b"<!DOCTYPE html>", "not a GGUF file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data[:4] + data[7:3:-1] + data[8:], "little-endian"),
    ],
)
def test_a_damaged_file_is_refused(build, tiny, tmp_path, damage, message):
    path = write_gguf(tiny, tmp_path / "m.gguf")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Refused, match=f"m.gguf: .*{message}"):
        our_logits(build, path, TOKENS)


def test_the_files_tokenizer_is_the_checkpoints(build, model_dir, tmp_path):
    real_gguf = write_gguf(model_dir, tmp_path / "m.gguf", TYPES.F16)
    texts = [*TEXTS, "<|im_start|>user\nHi<|im_end|>"]
    theirs = Tokenizer.from_file(str(model_dir / "tokenizer.json"))
    replies = ask_tokenizer(
        build, real_gguf, [{"parts": [text], "add_special_tokens": True} for text in texts]
    )
    assert [reply["ids"] for reply in replies] == [theirs.encode(text).ids for text in texts]
