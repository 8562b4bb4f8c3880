"""Each quantized format against transformers on the values that its weights stand for."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from support.checkpoints import change_tensors, random_tokens, save_tiny
from support.logits import DEVICES, distance, our_batch, run_tool, their_logits
from support.packing import Fp8, awq, gptq, write_packed

TOKENS = random_tokens(40)
WIDE = {"head_dim": 32, "hidden_size": 144, "intermediate_size": 136, "num_hidden_layers": 2}

BLOCKS = Fp8({"quant_method": "fp8", "weight_block_size": [128, 128]}, (128, 128), "weight_scale_inv")
SMALL_BLOCKS = Fp8({"quant_method": "fp8", "weight_block_size": [16, 32]}, (16, 32), "weight_scale_inv")
WHOLE = Fp8({"quant_method": "fp8", "activation_scheme": "static"}, unused={"input_scale": 0.1})
ROWS = Fp8({"quant_method": "fbgemm_fp8"}, (1, None))
COMPRESSED = Fp8(
    {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 8, "strategy": "channel"}}},
    },
    (1, None),
)

# Our mean error, at most, over that of transformers in bf16. Some products also quantize their inputs.
EXACT_INPUTS = 1
INT8_INPUTS = 2.5  # an input is off by 3 times as much as in bf16, but little else is rounded
FP8_INPUTS = 10

# The family, its settings, the packer, the modules that stay plain, and the limit on each device.
CASES = {
    "fp8-blocks": ("llama", WIDE, BLOCKS, (), (EXACT_INPUTS, EXACT_INPUTS)),
    "fp8-whole-fused": ("phi3", {}, WHOLE, (), (EXACT_INPUTS, FP8_INPUTS)),
    "fbgemm": ("qwen2", {}, ROWS, ("0.mlp.down_proj",), (EXACT_INPUTS, FP8_INPUTS)),
    "compressed-mixed": ("llama", {}, COMPRESSED, ("k_proj",), (EXACT_INPUTS, FP8_INPUTS)),
    "fp8-latent-experts": (
        "deepseek_v3",
        {"num_experts_per_tok": 8, "topk_group": 4},
        SMALL_BLOCKS,
        (),
        (EXACT_INPUTS, EXACT_INPUTS),
    ),
    "awq": ("qwen2", WIDE, awq(32), (), (INT8_INPUTS, EXACT_INPUTS)),
    "awq-experts": ("qwen3_moe", {"num_experts_per_tok": 6}, awq(32), (), (INT8_INPUTS, EXACT_INPUTS)),
    "gptq-reordered-fused": ("phi3", {}, gptq(32, desc_act=True), (), (INT8_INPUTS, EXACT_INPUTS)),
    "gptq-reordered-experts": (
        "qwen3_moe",
        {"num_experts_per_tok": 6},
        gptq(32, desc_act=True),
        (),
        (INT8_INPUTS, EXACT_INPUTS),
    ),
    "gptq-v2-ungrouped": (
        "llama",
        {},
        gptq(-1, checkpoint_format="gptq_v2"),
        (),
        (INT8_INPUTS, EXACT_INPUTS),
    ),
}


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


@pytest.mark.parametrize("case", CASES)
def test_published_formats(build, tmp_path, case):
    family, settings, packer, left_plain, limits = CASES[case]
    plain = tmp_path / "plain"
    save_tiny(plain, family, **settings)
    meant = write_packed(plain, tmp_path / "packed", packer, left_plain)
    change_tensors(plain, lambda _: {name: values.contiguous() for name, values in meant.items()})
    assert_close(build, tmp_path / "packed", [], plain, limits)


def as_int8(weight):
    groups = [(group, group.abs().amax(1, keepdim=True) / 127) for group in weight.split(32, 1)]
    rounded_up = [
        (group, ((scale.view(torch.int32) + 0xFFFF) & ~0xFFFF).view(torch.float32)) for group, scale in groups
    ]
    return torch.cat([(group / scale).round() * scale for group, scale in rounded_up], 1)


def as_fp8(weight):
    return ROWS.pack(weight)[1]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(
    ("method", "rounded", "limits"),
    [("int8", as_int8, (INT8_INPUTS, EXACT_INPUTS)), ("fp8", as_fp8, (EXACT_INPUTS, FP8_INPUTS))],
)
def test_quantizing_at_load(build, tmp_path, family, method, rounded, limits):
    def quantized(name, values):
        if values.dim() == 1 or "wpe" in name:
            return values
        return rounded(values.float().T).T.contiguous() if ".c_" in name else rounded(values.float())

    for folder in ("plain", "meant"):
        save_tiny(tmp_path / folder, family)
    change_tensors(
        tmp_path / "meant", lambda tensors: {name: quantized(name, tensors[name]) for name in tensors}
    )
    assert_close(build, tmp_path / "plain", [f"--quantization={method}"], tmp_path / "meant", limits)


def test_each_quantization_has_its_own_fingerprint(build, tmp_path):
    save_tiny(tmp_path)
    options = [f"--quantization={method}" for method in ("none", "int8", "fp8")]
    assert (
        len({run_tool(build, tmp_path, "--action=fingerprint", option, tokens=TOKENS) for option in options})
        == 3
    )
