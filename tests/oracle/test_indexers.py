"""Attention over an indexer's choice, row by row, far past the number of keys that it chooses.

Rounding may change a choice near a tie, and one changed key moves a row as much as a fault would. So in these
models no row depends on another's choice, and transformers tells how near each tie is. A row with a clear
choice must have its logits; one that may swap the last key taken with the first left must have either's.
"""

import functools
import json
import sys

import pytest
import torch

from support.checkpoints import (
    change_config,
    change_tensors,
    load_in_transformers,
    random_tokens,
    save_tiny,
    tiny_config,
    tiny_settings,
)
from support.families import PUBLISHED
from support.logits import DEVICES, Refused, our_logits, run_tool, their_logits

TOKENS = {"cpu": random_tokens(300), "emulator": random_tokens(300)[:80]}
CLEAR = 0.02  # a gap between two scores, over the root mean square of the row's
TOLERANCE = 0.025  # of a row's mean error, over the logits' deviation
GLM, V4 = "GLM-5.2", "DeepSeek-V4-Flash"

ONE_DENSE = {"num_hidden_layers": 1, "first_k_dense_replace": 1, "index_topk": 6}
# transformers saves some of these under other names. Here too, every token goes to every expert.
V4_AS_PUBLISHED = {
    "num_hidden_layers": 1,
    "layer_types": None,
    "compress_rates": None,
    "partial_rotary_factor": None,
    "compress_ratios": [4, 0],
    "qk_rope_head_dim": 16,
    "rope_scaling": {"type": "yarn", "factor": 8, "original_max_position_embeddings": 64},
    "compress_rope_theta": 3000,
    "sliding_window": 5,
    "index_topk": 3,
    "num_experts_per_tok": 6,
}
CASES = {
    "deepseek_v32": ONE_DENSE,
    "glm_moe_dsa": ONE_DENSE | {"index_topk_pattern": "F"},
    "glm_moe_dsa-shared": ONE_DENSE | {"num_hidden_layers": 2, "first_k_dense_replace": 2},
    "deepseek_v4": V4_AS_PUBLISHED,
    "qwen4_moe_text": {
        "num_hidden_layers": 1,
        "layer_types": ["full_attention"],
        "ple_layer_ids": [],
        "num_experts_per_tok": 4,
        "indexer_budget": 12,
    },
}


def silence_first_mixer(tensors):
    return {name: values * (".0.self_attn.o_proj" not in name) for name, values in tensors.items()}


def errors_from(reference, logits):
    return (logits - reference[: len(logits)]).abs().mean(-1) / reference.std()


def spell_as_published(folder, settings):
    change_config(folder, lambda _: tiny_settings("deepseek_v4", **settings) | {"model_type": "deepseek_v4"})


def their_results(folder, monkeypatch):
    """The logits, those with the swap in every row, and each row's scores around the cut, descending."""
    model = load_in_transformers(folder, torch.float32)
    module = sys.modules[type(model).__module__]
    around = []

    def select(scores, budget, *_, swaps, **__):
        ranked, order = scores.sort(dim=-1, descending=True, stable=True)
        typical = ranked.masked_fill(ranked.isinf(), torch.nan).square().nanmean(-1, keepdim=True).sqrt()
        around.append((ranked / typical)[0, :, budget - 2 : budget + 2])
        places = [*range(budget - 1), budget if swaps else budget - 1]
        return order[..., places].masked_fill(ranked[..., places].isinf(), -1)

    logits = []
    for swaps in (False, True):
        monkeypatch.setattr(module, "select_topk_indices", functools.partial(select, swaps=swaps))
        logits.append(their_logits(model, TOKENS["cpu"]))
    assert len(around) == 2
    return *logits, around[0]


@pytest.mark.parametrize("case", CASES)
def test_each_row_attends_to_the_chosen_keys(build, tmp_path, monkeypatch, case):
    save_tiny(tmp_path, case.split("-")[0], **CASES[case])
    if case.endswith("shared"):
        change_tensors(tmp_path, silence_first_mixer)
    exact, swapped, around = their_results(tmp_path, monkeypatch)
    if case == "deepseek_v4":
        spell_as_published(tmp_path, CASES[case])

    def near(higher, lower):
        return around[:, higher] - around[:, lower] < CLEAR

    clear, two_ways = ~near(1, 2), ~near(0, 2) & ~near(1, 3)
    assert (clear | two_ways).float().mean() > 0.75
    assert (errors_from(exact, swapped) > TOLERANCE).float().mean() > 0.6
    for device in DEVICES:
        ours = our_logits(build, tmp_path, TOKENS[device], device=device)
        to_exact, to_swapped = errors_from(exact, ours), errors_from(swapped, ours)
        rows = len(ours)
        print(
            f"{device}: {clear[:rows].sum()} of {rows} clear, at most {to_exact[clear[:rows]].max():.4f} off"
        )
        assert to_exact[clear[:rows]].max() < TOLERANCE
        assert torch.minimum(to_exact, to_swapped)[(clear | two_ways)[:rows]].max() < TOLERANCE


def test_each_row_attends_to_every_entry_of_a_long_run(build, tmp_path):
    settings = V4_AS_PUBLISHED | {"compress_ratios": [128, 0]}
    save_tiny(tmp_path, "deepseek_v4", **settings)
    exact = their_logits(load_in_transformers(tmp_path, torch.float32), TOKENS["cpu"])
    spell_as_published(tmp_path, settings)
    assert errors_from(exact, our_logits(build, tmp_path, TOKENS["cpu"])).max() < TOLERANCE


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (GLM, {"index_topk": 5000}, "index_topk must be an integer from 1 to 4096"),
        (GLM, {"index_head_dim": 32}, "RoPE rotates 64 elements, but the indexer's heads have 32"),
        (GLM, {"q_lora_rank": None}, "q_lora_rank is missing"),
        (GLM, {"indexer_rope_interleave": False}, "indexer_rope_interleave false is not supported"),
        (GLM, {"index_topk_pattern": "S" * 78}, "the first layer has no indexer before it"),
        (GLM, {"index_topk_pattern": "FS"}, "index_topk_pattern must list each of the 78 layers"),
        (GLM, {"indexer_types": ["full"] * 77 + ["pooled"]}, 'indexer_types "pooled" is not supported'),
        (V4, {"compress_ratios": [8] * 43}, "it must have 0, 4 or 128 for each layer"),
        (V4, {"compress_rate_csa": 3}, "compress_rate_csa 3 is not supported"),
        (V4, {"o_groups": 7}, "num_attention_heads 64 is not supported"),
        (V4, {"rope_scaling": {"main": {}}}, "it must have both main and compress"),
    ],
)
def test_what_cannot_run_is_refused_by_name(build, tmp_path, name, change, message):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[name] | change))
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, [1])


def test_the_self_test_has_an_indexer_with_adapters(build, tmp_path):
    options = ["--quantization=int8", "--lora-modules=a=unread"]
    tiny_config("glm_moe_dsa", first_k_dense_replace=2).save_pretrained(tmp_path)
    run_tool(build, tmp_path, "--action=self-test", *options, device="emulator")
