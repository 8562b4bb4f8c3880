"""Fixtures that every Python test may use."""

import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parent.parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["PORT_LANE"] = os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")  # see scripts/common.sh


@pytest.fixture(scope="session")
def build():
    """The folder with the programs; the tools of tests/tools are under its tests/tools."""
    return ROOT / os.environ.get("BUILD", "build")


@pytest.fixture(scope="session")
def model_dir():
    """The real model's checkpoint."""
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
