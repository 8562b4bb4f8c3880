"""Which nvcc `make` takes."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("release", "is_taken"), [("9.2", False), ("11.8", False), ("12.0", True)])
def test_an_nvcc_without_cxx20_gives_a_cpu_build_and_one_line(tmp_path, release, is_taken):
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.89'\n")
    nvcc.chmod(0o755)
    result = subprocess.run(
        ["make", "--dry-run", f"BUILD={tmp_path}/build"],
        cwd=ROOT,
        env={"PATH": f"{nvcc.parent}:{os.environ['PATH']}", "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert ("kernels/cuda/paged_attention.cu" in result.stdout) == is_taken
    assert ("kernels/cuda/absent.c" in result.stdout) != is_taken
    assert result.stderr.count("is not CUDA 12 or later") == (0 if is_taken else 1)
