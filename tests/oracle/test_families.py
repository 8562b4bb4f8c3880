"""Every family and each of its features, on tiny random checkpoints, against transformers."""

import functools
import json
import re
from pathlib import Path

import pytest
import torch

from support.checkpoints import (
    change_config,
    has_experts,
    load_in_transformers,
    random_tokens,
    save_tiny,
    tiny_settings,
)
from support.families import DISTINCT, EMULATED, FAMILIES, FEATURES, classic
from support.logits import our_batch, our_logits, run_tool, their_logits

# More than one of attention's splits on the CPU, and several windows under the slower emulator.
TOKENS = {"cpu": random_tokens(300), "emulator": random_tokens(300)[:70]}
CASES = {family: {} for family in FAMILIES} | FEATURES


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives a case's folder, which is saved once."""
    root = tmp_path_factory.mktemp("families")

    def folder_of(case):
        if not (root / case).exists():
            save_tiny(root / case, case.split("-")[0], **CASES[case])
        return root / case

    return folder_of


def test_every_family_is_tested_and_documented():
    root = Path(__file__).parents[2]
    sources = "".join(path.read_text() for path in (root / "worker/model/families").glob("*.c"))
    types = {name.removesuffix("_text") for name in re.findall(r'\.model_type = "(\w+)"', sources)}
    tested = {
        *FAMILIES,
        *(settings.get("text_config", {}).get("model_type", "") for settings in FAMILIES.values()),
    }
    # To transformers, that one is deepseek_v3.
    assert types - {name.removesuffix("_text") for name in tested} <= {"kimi_k2"}
    assert types <= set(re.findall(r"`(\w+)`", (root / "docs/models.md").read_text()))


@functools.cache
def logits_alone(build, folder, device):
    return our_logits(build, folder, TOKENS[device], device=device)


@functools.cache
def exact_and_rounded(folder):
    dtypes = (torch.float32, torch.bfloat16)
    return [their_logits(load_in_transformers(folder, dtype), TOKENS["cpu"]) for dtype in dtypes]


def assert_as_close_as_bf16(ours, folder):
    exact, rounded = (logits[: len(ours)] for logits in exact_and_rounded(folder))
    our_errors, their_errors = ((logits - exact).abs().mean(-1) / exact.std() for logits in (ours, rounded))
    outliers = (our_errors > 0.05).float().mean()
    print(
        f"error {our_errors.median():.4f} (bf16 transformers {their_errors.median():.4f}), {outliers:.0%} off"
    )
    assert our_errors.median() <= their_errors.median()
    # Rounding sends an odd token to another expert, here as in transformers.
    settings = json.loads((folder / "config.json").read_text())
    chooses = has_experts(settings) and not folder.name.endswith("no-choice")
    assert outliers <= (0.15 if chooses else 0)


@pytest.mark.parametrize(
    ("case", "device"),
    [(case, "cpu") for case in CASES] + [(case, "emulator") for case in [*FAMILIES, *EMULATED]],
)
def test_logits(build, checkpoint, case, device):
    assert_as_close_as_bf16(logits_alone(build, checkpoint(case), device), checkpoint(case))


@pytest.mark.parametrize(
    ("case", "device"), [(case, "cpu") for case in FAMILIES] + [(case, "emulator") for case in DISTINCT]
)
def test_bits_do_not_depend_on_the_batch_or_the_chunks(build, checkpoint, case, device):
    """All but a sequence's first chunk goes on from the cache."""
    folder, tokens = checkpoint(case), TOKENS[device][: 300 if device == "cpu" else 40]
    alone = logits_alone(build, folder, device)[: len(tokens) : 3]
    chunks = [1, 7, 37] if device == "cpu" else [3, 11]
    for together in our_batch(build, folder, tokens, chunks=chunks, stride=3, device=device):
        assert torch.equal(together, alone)


@pytest.mark.parametrize("family", FAMILIES)
def test_absent_settings_give_the_model_that_their_defaults_do(build, checkpoint, tmp_path, family):
    folder = checkpoint(family)
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    settings = tiny_settings(family, **CASES[family]) | {"model_type": family}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert torch.equal(our_logits(build, tmp_path, TOKENS["cpu"]), logits_alone(build, folder, "cpu"))
    assert (
        len({run_tool(build, each, "--action=fingerprint", tokens=[1]) for each in (folder, tmp_path)}) == 1
    )


@pytest.mark.parametrize(
    "case", ["mixtral", "deepseek_v3", "gemma4-experts", "qwen3_next", "nemotron_h-latent"]
)
def test_experts_on_the_cpu(build, checkpoint, case):
    folder, tokens = checkpoint(case), TOKENS["emulator"]
    alone = our_logits(build, folder, tokens, "--experts-on-cpu", device="emulator")
    assert_as_close_as_bf16(alone, folder)
    # With this stride, some steps have no output rows.
    for together in our_batch(
        build, folder, tokens, "--experts-on-cpu", chunks=[9, 31], stride=20, device="emulator"
    ):
        assert torch.equal(together, alone[::20])
    on_gpu, on_cpu = (
        run_tool(build, folder, "--action=fingerprint", *options, tokens=[1], device="emulator")
        for options in ([], ["--experts-on-cpu"])
    )
    assert on_gpu != on_cpu


@pytest.mark.parametrize(
    ("case", "quantization"),
    [
        ("gemma3_text", "none"),
        ("gpt2", "int8"),
        ("mixtral", "fp8"),
        ("qwen3_moe-some-dense", "int8"),
        ("deepseek_v3", "none"),
        *((family, "none") for family in DISTINCT if family not in classic.FAMILIES),
    ],
)
def test_the_emulated_gpu_passes_its_self_test(build, checkpoint, case, quantization):
    run_tool(
        build, checkpoint(case), "--action=self-test", f"--quantization={quantization}", device="emulator"
    )


def test_the_self_test_keeps_to_a_small_vocabulary(build, checkpoint, tmp_path):
    """With a larger token, the hash of an n-gram would overflow."""
    (tmp_path / "config.json").write_bytes((checkpoint("qwen4_moe_text") / "config.json").read_bytes())
    small = {
        "vocab_size": 8,
        "eos_token_id": 2,
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention"] * 2,
    }
    change_config(tmp_path, lambda config: config | small)
    run_tool(build, tmp_path, "--action=self-test", device="emulator")


def test_the_self_test_has_adapters_and_experts_on_the_cpu(build, checkpoint):
    options = ["--action=self-test", "--experts-on-cpu", "--lora-modules=a=unread"]
    run_tool(build, checkpoint("deepseek_v3"), *options, device="emulator")


@pytest.mark.parametrize(
    "published",
    [
        {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True},
        {"quant_method": "fp8", "weight_block_size": [32, 32]},
    ],
)
def test_the_self_test_has_published_types(build, checkpoint, tmp_path, published):
    (tmp_path / "config.json").write_bytes((checkpoint("qwen3") / "config.json").read_bytes())
    change_config(tmp_path, lambda config: config | {"quantization_config": published})
    run_tool(build, tmp_path, "--action=self-test", device="emulator")
