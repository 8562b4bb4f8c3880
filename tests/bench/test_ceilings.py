"""The benchmark's arithmetic, against figures worked out separately for two Zen 5 cores."""

import pytest

from bench.ceilings import Rates, Shape, ceiling
from bench.cpu_workloads import WORKLOADS

RATES = Rates("avx512", threads=2, bandwidth_gb_s=73, gflops=1001)
KEYS = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"]


def ceilings(*sizes):
    shape = Shape(dict(zip(KEYS, sizes, strict=True), vocab_size=49152))
    return [ceiling(workload, shape, RATES) for workload in WORKLOADS]


def test_ceilings_of_the_135m_model():
    assert [round(each) for each in ceilings(576, 1536, 30, 9, 3)] == [258, 1386, 987, 3527]


def test_ceilings_of_the_360m_model():
    """The rates are rounded, which can move the last digit."""
    assert ceilings(960, 2560, 32, 15, 5) == pytest.approx([96, 496, 384, 1324], abs=1)


def test_prompts_share_their_prefix_within_a_run_and_nothing_across_runs():
    workload = next(workload for workload in WORKLOADS if workload.name == "prefix")
    prompts = [job["prompt"] for _ in range(2) for job in workload.jobs(range(1000))]
    assert {len(prompt) for prompt in prompts} == {1536 + 48}
    assert len({tuple(prompt[:1536]) for prompt in prompts}) == 4
    assert len({tuple(prompt[1536:]) for prompt in prompts}) == 64
