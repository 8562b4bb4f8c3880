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

from support.checkpoints import change_tensors, load_in_transformers, random_tokens, save_tiny, tiny_config
from support.families import PUBLISHED
from support.logits import DEVICES, Refused, our_logits, run_tool, their_logits

TOKENS = {"cpu": random_tokens(300), "emulator": random_tokens(300)[:80]}
CLEAR = 0.02  # a gap between two scores, over the root mean square of the row's
TOLERANCE = 0.025  # of a row's mean error, over the logits' deviation

ONE_DENSE = {"num_hidden_layers": 1, "first_k_dense_replace": 1, "index_topk": 6}
CASES = {
    "deepseek_v32": ONE_DENSE,
    "glm_moe_dsa": ONE_DENSE | {"index_topk_pattern": "F"},
    "glm_moe_dsa-shared": ONE_DENSE | {"num_hidden_layers": 2, "first_k_dense_replace": 2},
}


def silence_first_mixer(tensors):
    return {name: values * (".0.self_attn.o_proj" not in name) for name, values in tensors.items()}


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

    def errors(logits, reference):
        return (logits - reference[: len(logits)]).abs().mean(-1) / exact.std()

    def near(higher, lower):
        return around[:, higher] - around[:, lower] < CLEAR

    clear, two_ways = ~near(1, 2), ~near(0, 2) & ~near(1, 3)
    assert (clear | two_ways).float().mean() > 0.75
    assert (errors(swapped, exact) > TOLERANCE).float().mean() > 0.6
    for device in DEVICES:
        ours = our_logits(build, tmp_path, TOKENS[device], device=device)
        to_exact, to_swapped = errors(ours, exact), errors(ours, swapped)
        rows = len(ours)
        print(
            f"{device}: {clear[:rows].sum()} of {rows} clear, at most {to_exact[clear[:rows]].max():.4f} off"
        )
        assert to_exact[clear[:rows]].max() < TOLERANCE
        assert torch.minimum(to_exact, to_swapped)[(clear | two_ways)[:rows]].max() < TOLERANCE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"index_topk": 5000}, "index_topk must be an integer from 1 to 4096"),
        ({"index_head_dim": 32}, "RoPE rotates 64 elements, but the indexer's heads have 32"),
        ({"q_lora_rank": None}, "q_lora_rank is missing"),
        ({"indexer_rope_interleave": False}, "indexer_rope_interleave false is not supported"),
        ({"index_topk_pattern": "S" * 78}, "the first layer has no indexer before it"),
        ({"index_topk_pattern": "FS"}, "index_topk_pattern must list each of the 78 layers"),
        ({"indexer_types": ["full"] * 77 + ["pooled"]}, 'indexer_types "pooled" is not supported'),
    ],
)
def test_an_indexer_that_cannot_run_is_refused_by_name(build, tmp_path, change, message):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED["GLM-5.2"] | change))
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, [1])


@pytest.mark.parametrize(
    "options", [["--kv-cache-dtype=fp8"], ["--quantization=int8", "--lora-modules=a=unread"]]
)
def test_the_emulated_gpu_passes_its_self_test(build, tmp_path, options):
    tiny_config("glm_moe_dsa", first_k_dense_replace=2).save_pretrained(tmp_path)
    run_tool(build, tmp_path, "--action=self-test", *options, device="emulator")
