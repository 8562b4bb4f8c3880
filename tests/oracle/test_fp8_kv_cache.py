"""An FP8 KV cache against transformers with a cache that rounds alike, on tiny random checkpoints."""

import pytest
import torch
from transformers import AutoModelForCausalLM, DynamicCache

from support.checkpoints import change_config, change_tensors, random_tokens, save_tiny
from support.logits import DEVICES, our_batch, our_logits, run_tool
from support.quantized import COMPRESSED, save_published

FP8 = "--kv-cache-dtype=fp8"
TOKENS = {"cpu": random_tokens(300), "emulator": random_tokens(70)}


class Fp8Cache(DynamicCache):
    def update(self, keys, values, *arguments, **settings):
        rounded = (each.bfloat16().to(torch.float8_e4m3fn).to(each.dtype) for each in (keys, values))
        return super().update(*rounded, *arguments, **settings)


@torch.inference_mode()
def their_logits(folder, tokens, dtype):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model(tokens[None], cache=Fp8Cache()).logits[0].float()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_logits(build, tmp_path, family, device):
    save_tiny(tmp_path, family)
    tokens = TOKENS[device]
    exact = their_logits(tmp_path, tokens, torch.float32)
    ours, theirs, unrounded = (
        (logits - exact).abs().mean().item()
        for logits in (
            our_logits(build, tmp_path, tokens, FP8, device=device),
            their_logits(tmp_path, tokens, torch.bfloat16),
            our_logits(build, tmp_path, tokens, device=device),
        )
    )
    print(f"error {ours:.4f} (bf16 transformers {theirs:.4f}, a 16-bit cache {unrounded:.4f})")
    assert ours <= theirs < unrounded


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["gemma3_text", "deepseek_v3", "glm_moe_dsa"])
def test_bits_do_not_depend_on_the_batch_or_the_chunks(build, tmp_path, family, device):
    save_tiny(tmp_path, family)
    tokens = TOKENS[device]
    alone = our_logits(build, tmp_path, tokens, FP8, stride=3, device=device)
    assert not torch.equal(alone, our_logits(build, tmp_path, tokens, stride=3, device=device))
    for together in our_batch(build, tmp_path, tokens, FP8, chunks=[1, 7, 37], stride=3, device=device):
        assert torch.equal(together, alone)


@pytest.mark.parametrize("options", [[], [FP8]])
def test_a_checkpoints_own_kv_scheme_and_scales_change_nothing(build, tmp_path, options):
    folder, tokens = tmp_path / "packed", TOKENS["cpu"]
    save_published(folder, tmp_path / "meant", "compressed-mixed")

    def outcome():
        return [
            run_tool(build, folder, f"--action={action}", *options, tokens=tokens)
            for action in ("logits", "fingerprint")
        ]

    before = outcome()
    scheme = {"type": "float", "num_bits": 8, "strategy": "tensor", "dynamic": False, "symmetric": True}
    settings = {"quantization_config": COMPRESSED.settings | {"kv_cache_scheme": scheme}}
    change_config(folder, lambda config: config | settings)
    scales = {f"model.layers.0.self_attn.{name}_scale": torch.tensor([0.03]) for name in "kv"}
    change_tensors(folder, lambda tensors: tensors | scales)
    assert outcome() == before
