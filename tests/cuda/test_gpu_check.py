"""`make gpu-check`'s driver, at toy sizes: the worker on the emulator, and the baseline on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gpu_check.baseline import Llama
from gpu_check.models import TOY
from gpu_check.workloads import REAL, limit


def run_driver(programs):
    command = [
        sys.executable,
        "-m",
        "gpu_check",
        "--programs",
        programs,
        "--toy",
        "--checks",
        "test_primitives",
    ]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    return subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, timeout=300)


def test_the_table_has_every_workload(build):
    result = run_driver(build / "cuda/emulated")
    assert result.returncode == 0, result.stdout
    lines = result.stdout.splitlines()
    assert lines[1].endswith("passed")
    figure_counts = [len([float(cell.replace(",", "")) for cell in line[52:].split()]) for line in lines[4:]]
    assert figure_counts == [1, 3, 3, 3, 3, 2, 3, 1, 1]


def test_a_failed_check_fails_the_run(tmp_path):
    (tmp_path / "test_primitives").symlink_to("/bin/false")
    result = run_driver(tmp_path)
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].endswith("FAILED")


def test_the_baseline_decodes_what_it_would_prefill():
    torch.manual_seed(1)
    llama = Llama(TOY, "cpu")
    tokens = torch.randint(TOY.vocabulary, (2, 9))
    positions = torch.arange(9)
    whole = llama.logits(tokens, positions, llama.new_cache(2, 16))
    cache = llama.new_cache(2, 16)
    llama.logits(tokens[:, :-1], positions[:-1], cache)
    torch.testing.assert_close(llama.logits(tokens[:, -1:], positions[-1:], cache), whole, atol=0.08, rtol=0)


def test_one_stream_is_limited_by_reading_the_weights():
    one_stream = REAL[2]
    weight_bytes = 2 * 7.505e9  # all but the embeddings
    assert limit(one_stream, 3e12, 8e14) == pytest.approx(1e3 * weight_bytes / 3e12, rel=0.01)
