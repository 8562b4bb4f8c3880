"""The ways that checkpoints store experts give the same bits, and a wrong stack is refused by name."""

import re
import shutil

import pytest
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.checkpoints import change_config, change_tensors, load_in_transformers, random_tokens, save_tiny
from support.logits import Refused, distance, our_batch, our_logits, run_tool, their_logits
from support.packing import Fp8, write_packed
from support.quantized import EXACT_INPUTS, INT8_INPUTS

TOKENS = random_tokens(20)
ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(\w+)\.(\w+)")
ENDINGS = {"weight": "", "weight_scale_inv": "_scale_inv"}


def stacked(tensors):
    """With the gate and up apart, as in GGUF."""
    others, slices = {}, {}
    for name, values in tensors.items():
        if match := ONE_EXPERT.fullmatch(name):
            slices.setdefault(f"{match[1]}.{match[3]}.{match[4]}", {})[int(match[2])] = values
        else:
            others[name] = values
    return others | {name: torch.stack([each[i] for i in sorted(each)]) for name, each in slices.items()}


def fused_and_transposed(tensors):
    """As Qwen3-VL's are published."""
    tensors = stacked(tensors)
    for name in [name for name in tensors if ".experts.down_proj." in name]:
        experts, member = name.split(".down_proj.")
        gate, up, down = (tensors.pop(f"{experts}.{part}_proj.{member}") for part in ("gate", "up", "down"))
        tensors[f"{experts}.gate_up_proj{ENDINGS[member]}"] = torch.cat([gate, up], 1).mT.contiguous()
        tensors[f"{experts}.down_proj{ENDINGS[member]}"] = down.mT.contiguous()
    return tensors


def assert_same_after(build, folder, change, *options):
    expected = our_logits(build, folder, TOKENS, *options)
    change_tensors(folder, change)
    assert torch.equal(our_logits(build, folder, TOKENS, *options), expected)


# Each of the two fused matrices is square once.
@pytest.mark.parametrize(
    ("change", "size"), [(stacked, 96), (fused_and_transposed, 32), (fused_and_transposed, 64)]
)
@pytest.mark.parametrize("is_fp8", [False, True])
def test_stacks_give_the_bits_of_single_experts(build, tmp_path, change, size, is_fp8):
    folder = tmp_path / "plain"
    save_tiny(folder, "qwen3_moe", moe_intermediate_size=size)
    if is_fp8:
        packer = Fp8({"quant_method": "fp8", "weight_block_size": [32, 32]}, (32, 32), "weight_scale_inv")
        write_packed(folder, folder := tmp_path / "packed", packer)
    assert_same_after(build, folder, change)


@pytest.mark.parametrize("quantization", ["none", "int8"])
def test_interleaved_experts_give_the_bits_of_those_with_the_gate_apart(build, tmp_path, quantization):
    def apart(tensors):
        for name in [name for name in tensors if name.endswith("gate_up_proj")]:
            experts = name.removesuffix("gate_up_proj")
            both, biases = tensors.pop(name).mT, tensors.pop(f"{name}_bias")
            for first, part in enumerate(["gate_proj", "up_proj"]):
                tensors[f"{experts}{part}.weight"] = both[:, first::2].contiguous()
                tensors[f"{experts}{part}.bias"] = biases[:, first::2].contiguous()
            tensors[f"{experts}down_proj.weight"] = tensors.pop(f"{experts}down_proj").mT.contiguous()
        return tensors

    save_tiny(tmp_path, "gpt_oss")
    assert_same_after(build, tmp_path, apart, f"--quantization={quantization}")


def assert_close_everywhere(build, folder, meant, cpu_limit):
    """On the CPU, on the GPU, and with only the experts on the CPU."""
    exact, rounded = (
        their_logits(load_in_transformers(meant, dtype), TOKENS) for dtype in (torch.float32, torch.bfloat16)
    )
    for device, options, limit in [
        ("cpu", [], cpu_limit),
        ("emulator", [], EXACT_INPUTS),
        ("emulator", ["--experts-on-cpu"], cpu_limit),
    ]:
        whole, chunked = our_batch(build, folder, TOKENS, *options, chunks=[20, 7], device=device)
        assert distance(whole, exact)[1] <= limit * distance(rounded, exact)[1]
        assert torch.equal(whole, chunked)


def with_token_experts(change):
    return lambda tensors: {
        name: change(each) if "tid2eid" in name else each for name, each in tensors.items()
    }


def test_the_last_layer_may_route_by_token_and_to_one_expert_twice(build, tmp_path):
    save_tiny(
        tmp_path,
        "deepseek_v4",
        num_hidden_layers=2,
        num_experts_per_tok=6,
        mlp_layer_types=["moe", "hash_moe"],
    )
    change_tensors(tmp_path, with_token_experts(lambda table: table[:, [0, 1, 2, 0, 0, 2]]))
    assert_close_everywhere(build, tmp_path, tmp_path, EXACT_INPUTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table - 1, "to no expert"),
        (lambda table: table + 1, "to no expert"),
        (torch.Tensor.float, "where I32 or I64 is needed"),
        (lambda table: table[1:], "has the shape"),
    ],
)
def test_a_wrong_table_of_experts_is_named(build, tmp_path, change, message):
    save_tiny(tmp_path, "deepseek_v4")
    change_tensors(tmp_path, with_token_experts(change))
    with pytest.raises(Refused, match=f"tid2eid .*{message}"):
        our_logits(build, tmp_path, TOKENS)


def test_gpt_oss_as_published_in_mxfp4(build, tmp_path):
    """Like the real 2880, the widths are whole blocks of 32 and no more than that."""
    packed, meant = tmp_path / "packed", tmp_path / "meant"
    sizes = {"num_hidden_layers": 1, "hidden_size": 96, "intermediate_size": 96, "num_local_experts": 3}
    save_tiny(meant, "gpt_oss", swiglu_limit=2.0, **sizes)
    shutil.copytree(meant, packed)
    decoded = {}

    def pack(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            decoded[name] = convert_moe_packed_tensors(blocks, scales).contiguous()
        return tensors

    change_tensors(packed, pack)
    change_config(
        packed,
        lambda config: (
            config
            | {
                "quantization_config": {
                    "quant_method": "mxfp4",
                    "modules_to_not_convert": [
                        "model.layers.*.self_attn",
                        "model.layers.*.mlp.router",
                        "model.embed_tokens",
                        "lm_head",
                    ],
                }
            }
        ),
    )
    change_tensors(meant, lambda tensors: tensors | decoded)
    assert_close_everywhere(build, packed, meant, INT8_INPUTS)
    run_tool(build, packed, "--action=self-test", device="emulator")


STACK = "model.layers.0.mlp.experts.down_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stack: {STACK: stack[:5]}, "experts.down_proj is not a stack of 6 experts"),
        (lambda stack: {STACK: stack[0, 0, 0]}, "experts.down_proj is not a stack of 6 experts"),
        (lambda stack: {STACK: stack[:, :8]}, r"experts.0.down_proj.weight has the shape \[8, 24\]"),
        (lambda stack: {f"{STACK}_bias": stack[:, :, 0]}, "experts.0.down_proj.bias has no place"),
        (lambda stack: {f"{STACK}.weight": stack}, "down_proj.weight is in another shard too"),
    ],
)
def test_a_wrong_stack_is_named(build, tmp_path, change, message):
    save_tiny(tmp_path, "qwen3_moe", saving={"save_original_format": False})
    change_tensors(tmp_path, lambda tensors: tensors | change(tensors[STACK]))
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("gpt_oss", {"swiglu_limit": 0}, "swiglu_limit must be a number above 0"),
        ("gpt_oss", {"swiglu_limit": None}, "swiglu_limit must be a number above 0"),
        ("gpt_oss", {"num_local_experts": 0}, "every layer of gpt_oss must have experts"),
        ("minimax_m2", {"shared_intermediate_size": 64}, "shared_intermediate_size 64 is not supported"),
        ("glm4_moe", {"scoring_func": "softmax"}, 'scoring_func "softmax" is not supported'),
    ],
)
def test_other_arithmetic_is_refused(build, tmp_path, family, settings, message):
    save_tiny(tmp_path, family)
    change_config(tmp_path, lambda config: config | settings)
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS)
