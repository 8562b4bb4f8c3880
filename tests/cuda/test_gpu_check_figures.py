"""What the GPU kit's figures are held against: the limits, and PyTorch."""

import pytest
import torch

from gpu_check import matmuls
from gpu_check.baseline import Llama
from gpu_check.models import TOY
from gpu_check.workloads import REAL, limit

BYTES_PER_S = 3e12
# Of Llama-3.1-8B:
WEIGHT_BYTES = 2 * 7.505e9  # all but the embeddings
TOKEN_KV_BYTES = 128 << 10


def test_the_baseline_decodes_what_it_would_prefill():
    torch.manual_seed(1)
    llama = Llama(TOY, "cpu")
    tokens = torch.randint(TOY.vocabulary, (2, 9))
    positions = torch.arange(9)
    whole = llama.logits(tokens, positions, llama.new_cache(2, 16))
    cache = llama.new_cache(2, 16)
    llama.logits(tokens[:, :-1], positions[:-1], cache)
    torch.testing.assert_close(llama.logits(tokens[:, -1:], positions[-1:], cache), whole, atol=0.08, rtol=0)


@pytest.mark.parametrize(
    ("name", "bytes_read"),
    [
        ("Llama-3.1-8B, one stream", WEIGHT_BYTES),
        ("Llama-3.1-8B fp8, one stream", WEIGHT_BYTES / 2),
        ("Llama-3.1-8B, 64 streams of 4,352, not shared", WEIGHT_BYTES + 64 * 4352 * TOKEN_KV_BYTES),
        ("Llama-3.1-8B fp8 KV, 12 tokens after 131,060", WEIGHT_BYTES + 131072 * TOKEN_KV_BYTES / 2),
    ],
)
def test_a_small_step_is_limited_by_what_it_reads(name, bytes_read):
    (workload,) = [each for each in REAL if each.name == name]
    assert limit(workload, BYTES_PER_S, 8e14) == pytest.approx(1e3 * bytes_read / BYTES_PER_S, rel=0.01)


def test_no_target_is_beyond_its_limit():
    for workload in REAL:
        if workload.target and workload.figure != "start_s":
            share = limit(workload, BYTES_PER_S, 8e14) / workload.target
            assert 0.6 < (1 / share if workload.figure == "tokens_per_s" else share) < 1, workload.name


def test_the_steps_fit_the_kv_pool_of_an_h100():
    for workload in REAL:
        if workload.kind == "steps":
            streams, shared, own, _ = workload.sizes
            assert (shared + streams * own) * TOKEN_KV_BYTES < 50e9
            assert shared + own <= workload.setup.model.context


def test_buckets_with_one_kind_of_method_are_one_run():
    methods = {1: "ours", 16: "cuBLASLt algorithm 3", 32: "cuBLASLt's best for 16 rows", 48: "a fallback"}
    lines = [f"debug: matmul 8 x 4, {rows} rows: {method}, {rows}.2 us" for rows, method in methods.items()]
    ((shape, buckets),) = matmuls.read_buckets(["info: loaded", *lines]).items()
    assert (
        matmuls.digest(shape, buckets) == "8 x 4: 1 ours 1 us; 16-32 cuBLASLt 16-32 us; 48 a fallback 48 us"
    )
