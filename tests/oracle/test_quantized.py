"""Each quantized format against transformers on the values that its weights stand for."""

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM

from support.checkpoints import change_tensors, random_tokens, save_tiny
from support.compressed import compress, preset, weights_only
from support.gguf_files import write_gguf
from support.logits import DEVICES, distance, our_batch, run_tool, their_logits
from support.packing import gptq, write_packed
from support.quantized import (
    AT_LOAD,
    EXACT_INPUTS,
    INT8_INPUTS,
    PUBLISHED,
    as_int8,
    save_for_loading,
    save_published,
)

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


INTEGER_LIMITS = (INT8_INPUTS, EXACT_INPUTS)
WHOLE_GROUPS = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def test_a_model_that_compressed_tensors_packs_in_several_formats(build, tmp_path):
    packed, meant = tmp_path / "packed", tmp_path / "meant"
    save_tiny(meant, **WHOLE_GROUPS, tie_word_embeddings=False)
    model = AutoModelForCausalLM.from_pretrained(meant, dtype=torch.bfloat16)
    schemes = [
        preset("NVFP4A16", ["re:.*(gate|up)_proj"]),
        preset("W4A16_ASYM", ["re:.*down_proj"]),
        preset("W8A8", ["re:.*(q|k)_proj", "lm_head"]),
        preset("MXFP4A16", ["re:.*v_proj"]),
        weights_only(["re:.*o_proj"], num_bits=4, strategy="group", group_size=32),
    ]
    compressor = compress(model, schemes, ignore=["model.layers.1.self_attn.q_proj"])
    model.save_pretrained(packed)
    compressor.update_config(packed)
    compressor.decompress_model(model)
    change_tensors(meant, lambda tensors: {name: model.state_dict()[name] for name in tensors})
    assert_close(build, packed, [], meant, INTEGER_LIMITS)


def gguf_type(name):
    """The first layer's gate and up matrices differ, as do all layers' queries and values."""
    types = {"0.mlp.up": "Q5_1", "v_proj": "Q8_0", "down": "Q4_1", "o_proj": "MXFP4", "embed": "Q5_0"}
    return gguf.GGMLQuantizationType[next((types[part] for part in types if part in name), "Q4_0")]


def test_a_gguf_file_of_several_types(build, tmp_path):
    def decoded(name, values):
        kind = gguf_type(name)
        return torch.from_numpy(gguf.dequantize(gguf.quantize(values.float().numpy(), kind), kind))

    save_tiny(tmp_path / "meant", **WHOLE_GROUPS, tie_word_embeddings=True)
    path = write_gguf(tmp_path / "meant", tmp_path / "m.gguf", gguf_type)
    change_tensors(
        tmp_path / "meant",
        lambda old: old | {name: decoded(name, values) for name, values in old.items() if values.dim() == 2},
    )
    assert_close(build, path, [], tmp_path / "meant", INTEGER_LIMITS)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("method", AT_LOAD)
def test_quantizing_at_load(build, tmp_path, family, method):
    save_for_loading(tmp_path / "plain", tmp_path / "meant", family, method)
    options = [f"--quantization={method}"]
    assert_close(build, tmp_path / "plain", options, tmp_path / "meant", AT_LOAD[method][-1])


def test_plain_layers_of_a_4_bit_checkpoint_shrink_and_its_kv_scales_are_passed_over(build, tmp_path):
    packed, meant = tmp_path / "packed", tmp_path / "meant"
    save_tiny(meant, **WHOLE_GROUPS)
    values = write_packed(meant, packed, gptq(32), ("q_proj", "k_proj", "v_proj", "o_proj"))
    rounded = {
        name: as_int8(each.float()) for name, each in values.items() if each.dim() == 2 and "mlp" not in name
    }
    change_tensors(meant, lambda _: {name: each.contiguous() for name, each in (values | rounded).items()})
    names = ["k_proj.k_scale", "v_proj.v_scale", "k_proj.k_bias", "v_proj.v_bias"]
    change_tensors(
        packed, lambda old: old | {f"model.layers.0.self_attn.{name}": torch.ones(1) for name in names}
    )
    assert_close(build, packed, ["--quantization=int8"], meant, INTEGER_LIMITS)


def test_each_quantization_has_its_own_fingerprint(build, tmp_path):
    save_tiny(tmp_path)
    options = [f"--quantization={method}" for method in ("none", "int8", "fp8")]
    assert (
        len({run_tool(build, tmp_path, "--action=fingerprint", option, tokens=TOKENS) for option in options})
        == 3
    )
