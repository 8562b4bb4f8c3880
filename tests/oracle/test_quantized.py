"""Each quantized format against transformers on the values that its weights stand for."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from support.checkpoints import random_tokens, save_tiny
from support.logits import DEVICES, distance, our_batch, run_tool, their_logits
from support.quantized import AT_LOAD, PUBLISHED, save_for_loading, save_published

TOKENS = random_tokens(40)


def assert_close(build, folder, options, meant_folder, limits):
    model = AutoModelForCausalLM.from_pretrained(meant_folder, dtype=torch.float32)
    exact = their_logits(model, TOKENS)
    _, their_error = distance(their_logits(model.bfloat16(), TOKENS), exact)
    for device, limit in zip(DEVICES, limits, strict=True):
        whole, chunked = our_batch(build, folder, TOKENS, *options, chunks=[40, 13], device=device)
        _, error = distance(whole, exact)
        print(f"{device}: error {error:.4f} (bf16 transformers {their_error:.4f})")
        assert error <= limit * their_error
        assert torch.equal(whole, chunked)


@pytest.mark.parametrize("case", PUBLISHED)
def test_published_formats(build, tmp_path, case):
    save_published(tmp_path / "packed", tmp_path / "meant", case)
    assert_close(build, tmp_path / "packed", [], tmp_path / "meant", PUBLISHED[case][-1])


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("method", AT_LOAD)
def test_quantizing_at_load(build, tmp_path, family, method):
    save_for_loading(tmp_path / "plain", tmp_path / "meant", family, method)
    options = [f"--quantization={method}"]
    assert_close(build, tmp_path / "plain", options, tmp_path / "meant", AT_LOAD[method][-1])


def test_each_quantization_has_its_own_fingerprint(build, tmp_path):
    save_tiny(tmp_path)
    options = [f"--quantization={method}" for method in ("none", "int8", "fp8")]
    assert (
        len({run_tool(build, tmp_path, "--action=fingerprint", option, tokens=TOKENS) for option in options})
        == 3
    )
