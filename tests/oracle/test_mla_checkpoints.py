"""The MLA families, named and quantized as they are published, and with kv_b_proj quantized too."""

import re

import pytest
import torch
from safetensors.torch import load_file

from support.checkpoints import change_config, change_tensors, load_in_transformers, random_tokens, save_tiny
from support.logits import DEVICES, our_logits, their_logits
from support.packing import Fp8, words
from support.quantized import EXACT_INPUTS, FP8_INPUTS, INT8_INPUTS

TOKENS = random_tokens(30)
EVERY_EXPERT = {"num_experts_per_tok": 8, "n_group": 1, "topk_group": 1}
ROUNDED_SCALES = 1.2  # a GPU rounds each weight to bf16 as transformers does, but also its scale before
IN_MEMORY = {"saving": {"save_original_format": False}}


class PackedInt4:
    GROUP = 32

    @property
    def settings(self):
        weights = {
            "type": "int",
            "num_bits": 4,
            "strategy": "group",
            "group_size": self.GROUP,
            "symmetric": True,
        }
        groups = {"group_0": {"weights": weights}}
        return {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": groups}

    def pack(self, weight):
        groups = weight.unflatten(-1, (-1, self.GROUP))
        scales = (groups.abs().amax(-1, keepdim=True) / 7).bfloat16()
        elements = (groups / scales).round().clamp(-8, 7)
        tensors = {"weight_packed": words(elements.flatten(-2) + 8), "weight_scale": scales[..., 0]}
        return tensors | {"weight_shape": torch.tensor(weight.shape).int()}, (elements * scales).flatten(-2)


STATIC_FP8 = Fp8(
    {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None},
    scale_name="weight_scale_inv",
    unused={"activation_scale": 0.1},
)


def pack(folder, packer, pattern):
    """Returns transformers' logits, in f32 and in bf16, for what the packed weights stand for."""
    tensors = load_file(folder / "model.safetensors")
    stored, meant = dict(tensors), dict(tensors)
    for name in filter(re.compile(pattern).search, tensors):
        is_stack = tensors[name].dim() == 3
        packed, values = zip(
            *map(packer.pack, tensors[name].float().view(-1, *tensors[name].shape[-2:])), strict=True
        )
        meant[name] = torch.stack(values).view(tensors[name].shape)
        del stored[name]
        for member in packed[0]:
            if is_stack:
                ending = "" if member == "weight" else "_" + member.removeprefix("weight_")
                stack = torch.stack([each[member] for each in packed])
                stored[name + ending] = stack.view(-1, 1, 1) if ending == "_scale_inv" else stack
            else:
                stored[name.removesuffix("weight") + member] = packed[0][member]
    change_tensors(folder, lambda _: meant)
    logits = [
        their_logits(load_in_transformers(folder, each), TOKENS) for each in (torch.float32, torch.bfloat16)
    ]
    change_tensors(folder, lambda _: stored)
    return logits


def assert_close(build, folder, exact, rounded, limits):
    for device, limit in zip(DEVICES, limits, strict=True):
        ours = our_logits(build, folder, TOKENS, device=device)
        ratio = (ours - exact).abs().mean() / (rounded - exact).abs().mean()
        print(f"{device}: {ratio:.2f} times the error of bf16 transformers")
        assert ratio <= limit


def nest(folder):
    change_tensors(
        folder, lambda tensors: {f"language_model.{name}": values for name, values in tensors.items()}
    )


def test_kimi_k25_in_int4(build, tmp_path):
    sizes = {"kv_lora_rank": 64, "q_lora_rank": 32, "moe_intermediate_size": 32}
    save_tiny(tmp_path, "deepseek_v3", num_hidden_layers=2, **EVERY_EXPERT, **sizes)
    packer = PackedInt4()
    expected = pack(tmp_path, packer, r"\.experts\.|_b_proj")
    nest(tmp_path)
    change_tensors(tmp_path, lambda tensors: tensors | {"mm_projector.proj.0.weight": torch.ones(8, 8)})
    change_config(
        tmp_path,
        lambda config: {
            "model_type": "kimi_k25",
            "architectures": ["KimiK25ForConditionalGeneration"],
            "text_config": config | {"model_type": "kimi_k2", "quantization_config": packer.settings},
        },
    )
    assert_close(build, tmp_path, *expected, (INT8_INPUTS, EXACT_INPUTS))


def test_mistral_small_4_in_fp8(build, tmp_path):
    save_tiny(tmp_path, "mistral4", **EVERY_EXPERT, **IN_MEMORY)
    expected = pack(tmp_path, STATIC_FP8, r"experts\.|_b_proj|o_proj")
    nest(tmp_path)
    change_config(
        tmp_path,
        lambda config: {
            "model_type": "mistral3",
            "text_config": config,
            "quantization_config": STATIC_FP8.settings,
        },
    )
    assert_close(build, tmp_path, *expected, (EXACT_INPUTS, FP8_INPUTS))


@pytest.mark.parametrize("family", ["glm4_moe_lite", "glm_moe_dsa"])
def test_glm_in_fp8_with_a_prediction_layer(build, tmp_path, family):
    """A block of scales lies across the keys and the values of a head."""
    save_tiny(tmp_path, family, **EVERY_EXPERT)
    packer = Fp8({"quant_method": "fp8", "weight_block_size": [32, 32]}, (32, 32), "weight_scale_inv")
    expected = pack(tmp_path, packer, r"(?<!weights)_proj|wq_b|wk")
    unused = ["model.layers.2.eh_proj.weight"]
    if family == "glm_moe_dsa":  # a config may make a layer share that was published with an indexer
        unused.append("model.layers.1.self_attn.indexer.wk.weight")
    change_tensors(tmp_path, lambda tensors: tensors | dict.fromkeys(unused, torch.ones(8, 8)))
    change_config(tmp_path, lambda config: config | {"quantization_config": packer.settings})
    assert_close(build, tmp_path, *expected, (EXACT_INPUTS, ROUNDED_SCALES))


def test_kimi_k2_is_deepseek_v3_by_another_name(build, tmp_path):
    save_tiny(tmp_path, "deepseek_v3")
    logits = our_logits(build, tmp_path, TOKENS)
    change_config(tmp_path, lambda config: config | {"model_type": "kimi_k2"})
    assert torch.equal(our_logits(build, tmp_path, TOKENS), logits)
