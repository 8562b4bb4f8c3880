"""Tiny checkpoints of each quantized format, each beside a plain one of the values that it stands for."""

import torch

from support.checkpoints import change_tensors, save_tiny
from support.packing import MODEL_OPT_NVFP4, Fp8, awq, gptq, write_packed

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

# Our mean error, at most, over that of transformers in bf16. Some matmuls also quantize their inputs.
EXACT_INPUTS = 1
INT8_INPUTS = 2.5  # an input is off by 3 times as much as in bf16, but little else is rounded
FP8_INPUTS = 10

# The family, its settings, the packer, the modules that stay plain, and the limit on each device.
PUBLISHED = {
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
    "fp8-deltanet": (
        "qwen3_5_text",
        {},
        SMALL_BLOCKS,
        ("in_proj_a", "in_proj_b"),
        (EXACT_INPUTS, EXACT_INPUTS),
    ),
    "awq": ("qwen2", WIDE, awq(32), (), (INT8_INPUTS, EXACT_INPUTS)),
    "awq-experts": ("qwen3_moe", {"num_experts_per_tok": 6}, awq(32), (), (INT8_INPUTS, EXACT_INPUTS)),
    "nvfp4-experts": (
        "qwen3_moe",
        {"num_experts_per_tok": 6, "moe_intermediate_size": 48},
        MODEL_OPT_NVFP4,
        ("v_proj",),
        (INT8_INPUTS, EXACT_INPUTS),
    ),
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


def save_published(folder, meant_folder, case):
    family, settings, packer, left_plain, _ = PUBLISHED[case]
    save_tiny(meant_folder, family, **settings)
    meant = write_packed(meant_folder, folder, packer, left_plain)
    change_tensors(meant_folder, lambda _: {name: values.contiguous() for name, values in meant.items()})


def as_int8(weight):
    groups = [(group, group.abs().amax(1, keepdim=True) / 127) for group in weight.split(32, 1)]
    rounded_up = [
        (group, ((scale.view(torch.int32) + 0xFFFF) & ~0xFFFF).view(torch.float32)) for group, scale in groups
    ]
    return torch.cat([(group / scale).round() * scale for group, scale in rounded_up], 1)


def as_fp8(weight):
    return ROWS.pack(weight)[1]


# For each --quantization: what it makes of a weight, and the limit on each device.
AT_LOAD = {"int8": (as_int8, (INT8_INPUTS, EXACT_INPUTS)), "fp8": (as_fp8, (EXACT_INPUTS, FP8_INPUTS))}


def save_for_loading(folder, meant_folder, family, method):
    """`folder` is plain, and the other has what --quantization makes of it."""
    rounded, _ = AT_LOAD[method]

    def quantized(name, values):
        if values.dim() == 1 or "wpe" in name:
            return values
        return rounded(values.float().T).T.contiguous() if ".c_" in name else rounded(values.float())

    for each in (folder, meant_folder):
        save_tiny(each, family)
    change_tensors(meant_folder, lambda tensors: {name: quantized(name, tensors[name]) for name in tensors})
