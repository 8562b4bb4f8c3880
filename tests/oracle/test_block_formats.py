"""The values that each format's bytes stand for, against the libraries that write it."""

import json
import subprocess

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.compressed import compress, preset, weights_only
from support.logits import Refused, as_floats
from support.packing import MODEL_OPT_NVFP4, words

OUTPUTS, INPUTS = 24, 256
GGUF_TYPES = [
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
    "NVFP4",
]


def decode(build, *arguments, data=b""):
    command = [build / "tests/tools/decode_weights", *map(str, arguments)]
    result = subprocess.run(command, input=data, capture_output=True, check=False)
    if result.returncode == 1:
        raise Refused(result.stderr.decode())
    assert result.returncode == 0, result.stderr.decode()
    return as_floats(result.stdout)


def decode_layer(build, folder, tensors, settings=None, shape=(OUTPUTS, INPUTS)):
    save_file(
        {f"0.{name}": values.contiguous() for name, values in tensors.items()}, folder / "model.safetensors"
    )
    if settings:
        (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return decode(build, folder, "0", *shape).view(shape)


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(sum(shape))).byte()


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_any_block_of_gguf_has_its_values(build, name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = random_bytes(200, gguf.GGML_QUANT_SIZES[kind][1]).numpy()
    if name == "NVFP4":
        blocks[:, :4] %= 0x7F
    if name == "MXFP4":
        blocks[:, 0] = blocks[:, 0] % 240 + 2
    with np.errstate(invalid="ignore"):
        expected = torch.from_numpy(gguf.dequantize(blocks, kind))
    valid = expected.isfinite().all(1)
    assert valid.sum() > 150
    assert torch.equal(
        decode(build, kind.value, data=blocks.tobytes()).view_as(expected)[valid], expected[valid]
    )


COMPRESSED = {
    name: preset(name)
    for name in [
        "W4A16",
        "W4A16_ASYM",
        "W4A8",
        "W8A16",
        "W8A8",
        "FP8",
        "FP8_DYNAMIC",
        "NVFP4",
        "NVFP4A16",
        "MXFP4",
        "MXFP8",
    ]
} | {
    "kimi-k2.5": weights_only(num_bits=4, strategy="group", group_size=32),
    "int4-channel": weights_only(num_bits=4, strategy="channel"),
    "int4-channel-zeros": weights_only(num_bits=4, strategy="channel", symmetric=False),
    "int4-ordered-by-weight": weights_only(num_bits=4, strategy="group", group_size=64, actorder="weight"),
    "int8-tensor": weights_only(num_bits=8, strategy="tensor"),
    "int8-channel": weights_only(num_bits=8, strategy="channel"),
    "fp8-group": weights_only(num_bits=8, type="float", strategy="group", group_size=64),
    "fp8-block": weights_only(num_bits=8, type="float", strategy="block", block_structure=[8, 128]),
}


def packed_layer(folder, scheme):
    """Its tensors, and the values that they stand for. Rows differ in size, as their scales must."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(INPUTS, OUTPUTS, bias=False, dtype=torch.bfloat16))
    model[0].weight.data *= torch.logspace(-3, 1, OUTPUTS)[:, None] * torch.linspace(0.1, 1, INPUTS)
    compressor = compress(model, [scheme])
    tensors = {name: values.clone() for name, values in model[0].state_dict().items()}
    (folder / "config.json").write_text("{}")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return tensors, model[0].weight.data.float()


def assert_equal_in_bf16(actual, expected):
    """The package rounds to bf16, NVFP4's scales as well as its products."""
    torch.testing.assert_close(actual, expected, rtol=2**-7, atol=0)


@pytest.mark.parametrize("case", COMPRESSED)
def test_a_layer_of_compressed_tensors_has_its_values(build, tmp_path, case):
    tensors, expected = packed_layer(tmp_path, COMPRESSED[case])
    assert_equal_in_bf16(decode_layer(build, tmp_path, tensors), expected)


def test_groups_of_inputs_that_are_not_adjacent(build, tmp_path):
    """The package no longer writes `actorder: group`, so this shuffles the columns of what it does write."""
    tensors, expected = packed_layer(tmp_path, COMPRESSED["W4A16_ASYM"])
    order = torch.randperm(INPUTS)
    elements = (tensors["weight_packed"][..., None] >> torch.arange(0, 32, 4) & 15).flatten(1)
    tensors |= {"weight_packed": words(elements[:, order]), "weight_g_idx": (order // 128).int()}
    assert_equal_in_bf16(decode_layer(build, tmp_path, tensors), expected[:, order])


def test_model_opt_has_the_inverse_of_that_global_scale(build, tmp_path):
    tensors, expected = packed_layer(tmp_path, COMPRESSED["NVFP4A16"])
    renamed = {
        "weight": tensors["weight_packed"],
        "weight_scale": tensors["weight_scale"],
        "weight_scale_2": 1 / tensors["weight_global_scale"][0],
        "input_scale": torch.tensor(0.5),
    }
    assert_equal_in_bf16(decode_layer(build, tmp_path, renamed, MODEL_OPT_NVFP4.settings), expected)


def test_mxfp4_of_gpt_oss_has_its_values(build, tmp_path):
    blocks, scales = random_bytes(1, OUTPUTS, 3, 16), random_bytes(1, OUTPUTS, 3, low=100, high=140)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[0].T
    tensors = {"blocks": blocks[0], "scales": scales[0]}
    assert torch.equal(
        decode_layer(build, tmp_path, tensors, {"quant_method": "mxfp4"}, (OUTPUTS, 96)), expected
    )


DEEPSEEK_V4 = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}


@pytest.mark.parametrize(
    ("weight", "scales"),
    [
        (random_bytes(256, 128).view(torch.int8), (256, 8)),
        (random_bytes(256, 256, high=0x7F).view(torch.float8_e4m3fn), (2, 2)),
    ],
    ids=["fp4-experts", "fp8-blocks"],
)
def test_layers_of_deepseek_v4_have_their_values(build, tmp_path, weight, scales):
    scale = random_bytes(*scales, low=100, high=140).view(torch.float8_e8m0fnu)
    expected = Fp8Dequantize(None)._dequantize_one(weight, scale, torch.float32)
    actual = decode_layer(build, tmp_path, {"weight": weight, "scale": scale}, DEEPSEEK_V4, (256, 256))
    assert torch.equal(actual, expected)


def test_fp8_blocks_of_model_opt_have_four_axes(build, tmp_path):
    weight = random_bytes(256, 384, high=0x7F).view(torch.float8_e4m3fn)
    scales = torch.arange(1.0, 7).view(2, 3)
    tensors = {"weight": weight, "weight_scale": scales[:, None, :, None]}
    actual = decode_layer(build, tmp_path, tensors, {"quant_algo": "FP8_PB_WO"}, weight.shape)
    assert torch.equal(actual, Fp8Dequantize(None)._dequantize_one(weight, scales, torch.float32))


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("NVFP4", {"weight_global_scale": None}, "0.weight_scale_2 is missing"),
        ("NVFP4", {"weight_global_scale": torch.zeros(1)}, "0.weight_global_scale has the scale 0"),
        ("NVFP4", {"weight_global_scale": torch.ones(2)}, r"0.weight_global_scale has the shape \[2\]"),
        ("NVFP4", {"pre_quant_scale": torch.ones(INPUTS)}, "0.pre_quant_scale is left over"),
        (
            "NVFP4",
            {"weight_scale": torch.full([OUTPUTS, 16], torch.nan).to(torch.float8_e4m3fn)},
            "not valid",
        ),
        (
            "MXFP4",
            {"weight_scale": torch.full([OUTPUTS, 8], 255).byte()},
            "0.weight_scale has a scale that is",
        ),
        ("MXFP4", {"weight_scale": torch.ones(OUTPUTS, 8)}, "0.weight_scale has the type F32"),
        ("W4A16", {"weight_scale": torch.ones(OUTPUTS, 16)}, r"0.weight_scale has the shape \[24, 16\]"),
        ("W4A16", {"weight_packed": torch.ones(OUTPUTS, 24).int()}, "0.weight_packed has the shape"),
        ("W8A8", {"weight_zero_point": torch.ones(OUTPUTS, 1).char()}, "0.weight_zero_point is left over"),
    ],
)
def test_a_layer_that_makes_no_sense_is_refused(build, tmp_path, case, change, message):
    tensors, _ = packed_layer(tmp_path, COMPRESSED[case])
    changed = {name: values for name, values in (tensors | change).items() if values is not None}
    with pytest.raises(Refused, match=message):
        decode_layer(build, tmp_path, changed)
