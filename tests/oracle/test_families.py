"""Every family and each of its features, on tiny random checkpoints, against transformers."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from support.checkpoints import FAMILIES, MOE_FAMILIES, SHALLOW, change_config, random_tokens, save_tiny
from support.logits import DEVICES, our_batch, our_logits, run_tool, their_logits

# More than one of attention's splits on the CPU, and several windows under the slower emulator.
TOKENS = {"cpu": random_tokens(300), "emulator": random_tokens(70)}

SHORT = {"rope_theta": 1000.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 3.0}
LLAMA3 = SHORT | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = SHORT | {"rope_type": "yarn", "factor": 8.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 17}
LOCAL = {"rope_type": "default", "rope_theta": 100.0}

FEATURES = {
    "mixtral": SHALLOW,
    "llama-tied-sharded": {"tie_word_embeddings": True, "saving": {"max_shard_size": "50KB"}},
    "llama-one-layer": {"num_hidden_layers": 1},
    "llama-f16-biases": {"dtype": torch.float16, "attention_bias": True},
    "llama-f32-epsilon": {"dtype": torch.float32, "rms_norm_eps": 0.1},
    "llama-linear-ungrouped": {"rope_parameters": LINEAR, "num_key_value_heads": 6},
    "llama-llama3-wide-heads": {"rope_parameters": LLAMA3, "head_dim": 80},
    "mistral-no-window": {"sliding_window": None},
    "qwen2-later-windows": WINDOW | {"max_window_layers": 1},
    "qwen2-yarn": {"rope_parameters": YARN},
    "qwen3-layer-types": WINDOW
    | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "qwen3-biases": {"attention_bias": True, "rms_norm_eps": 0.1},
    "gemma3_text-linear": {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": LOCAL}},
    "phi3-partial-window": {"partial_rotary_factor": 0.5, "sliding_window": 33},
    "opt-no-biases-untied": {"enable_bias": False, "tie_word_embeddings": False},
    "gpt2-inner-epsilon": {"n_inner": 88, "layer_norm_epsilon": 0.1},
    "mixtral-no-choice": {"num_experts_per_tok": 4},
    "mixtral-window": SHALLOW | {"sliding_window": 21},
    "qwen3_moe-some-dense": {"norm_topk_prob": True, "mlp_only_layers": [2]},
    "qwen3_moe-every-second": WINDOW | {"decoder_sparse_step": 2},
    "deepseek_v2-lite": {
        "q_lora_rank": None,
        "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7},
    },
    "deepseek_v2-groups": {
        "topk_method": "group_limited_greedy",
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 4.0,
    },
    "deepseek_v3-yarn-biases": {
        "rope_parameters": YARN | {"mscale": 0.5, "mscale_all_dim": 1.0},
        "attention_bias": True,
        "rms_norm_eps": 0.1,
    },
    "deepseek_v3-one-group": SHALLOW
    | {
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": False,
        "first_k_dense_replace": 0,
    },
}
CASES = {family: {} for family in FAMILIES} | FEATURES
EMULATED_CASES = [*FAMILIES, "phi3-partial-window", "deepseek_v2-lite", "deepseek_v3-yarn-biases"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives a case's folder, which is saved once."""
    root = tmp_path_factory.mktemp("families")

    def folder_of(case):
        if not (root / case).exists():
            save_tiny(root / case, case.split("-")[0], **CASES[case])
        return root / case

    return folder_of


def assert_as_close_as_bf16(ours, folder, tokens):
    exact, rounded = (
        their_logits(AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), tokens)
        for dtype in (torch.float32, torch.bfloat16)
    )
    our_errors, their_errors = ((logits - exact).abs().mean(-1) / exact.std() for logits in (ours, rounded))
    outliers = (our_errors > 0.05).float().mean()
    print(
        f"error {our_errors.median():.4f} (bf16 transformers {their_errors.median():.4f}), {outliers:.0%} off"
    )
    assert our_errors.median() <= their_errors.median()
    # Rounding sends an odd token to another expert, here as in transformers.
    chooses = folder.name.split("-")[0] in MOE_FAMILIES and not folder.name.endswith("no-choice")
    assert outliers <= (0.15 if chooses else 0)


@pytest.mark.parametrize(
    ("case", "device"), [(case, "cpu") for case in CASES] + [(case, "emulator") for case in EMULATED_CASES]
)
def test_logits(build, checkpoint, case, device):
    folder, tokens = checkpoint(case), TOKENS[device]
    assert_as_close_as_bf16(our_logits(build, folder, tokens, device=device), folder, tokens)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["gemma3_text", "gpt2", "qwen3_moe", "deepseek_v3"])
def test_bits_do_not_depend_on_the_batch_or_the_chunks(build, checkpoint, case, device):
    folder, tokens = checkpoint(case), TOKENS[device][: 300 if device == "cpu" else 40]
    alone = our_logits(build, folder, tokens, stride=3, device=device)
    chunks = [1, 7, 37] if device == "cpu" else [3, 11]
    for together in our_batch(build, folder, tokens, chunks=chunks, stride=3, device=device):
        assert torch.equal(together, alone)


@pytest.mark.parametrize("case", ["mixtral", "deepseek_v3"])
def test_experts_on_the_cpu(build, checkpoint, case):
    folder, tokens = checkpoint(case), TOKENS["emulator"]
    alone = our_logits(build, folder, tokens, "--experts-on-cpu", device="emulator")
    assert_as_close_as_bf16(alone, folder, tokens)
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
    ],
)
def test_the_emulated_gpu_passes_its_self_test(build, checkpoint, case, quantization):
    run_tool(
        build, checkpoint(case), "--action=self-test", f"--quantization={quantization}", device="emulator"
    )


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
