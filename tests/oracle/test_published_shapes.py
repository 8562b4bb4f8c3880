"""The configs of real models load, and imply the weights that transformers makes for them."""

import json
import re
import subprocess

import pytest
import torch
from transformers import AutoConfig

from support.checkpoints import generator_of
from support.families import PUBLISHED

OTHER_PARTS = re.compile(r"vision|visual|audio|projector|(^|\.)mtp\.")


def their_parameters(folder):
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = generator_of(config).from_config(config)
    # A tied matrix is one object under two names.
    tensors = {id(values): (name, values) for name, values in model.state_dict(keep_vars=True).items()}
    return sum(
        values.numel()
        for name, values in tensors.values()
        if values.is_floating_point() and not OTHER_PARTS.search(name)
    )


@pytest.mark.parametrize("name", PUBLISHED)
def test_parameters_and_memory(build, tmp_path, name):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[name]))
    command = [build / "tests/tools/model_size", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    parameters, device_bytes = map(int, result.stdout.split()[:2])
    print(f"{parameters / 1e9:.2f}B parameters in {device_bytes / 2**30:.1f} GiB")
    assert parameters == their_parameters(tmp_path)
    if "quantization_config" in PUBLISHED[name]:
        assert parameters / 2 <= device_bytes < 2 * parameters
    else:
        assert device_bytes == pytest.approx(2 * parameters, rel=0.01)
