"""The KV pool holds what real models need, worked out here by hand, with little padding."""

import json
import subprocess

import pytest

from support.families import PUBLISHED

BLOCK = 16


def gqa(layers, kv_heads, head_size):
    return layers * kv_heads * head_size * 2 * 2


def keys(layers, width):
    return layers * width * 2


def convolution(layers, channels, taps=4):
    return layers * channels * (taps - 1) * 4


def pooling(layers, width):
    """A running softmax has three numbers for each column, and there are two: of this run, and the next."""
    return layers * width * 6 * 4


def deltanet(layers, value_heads):
    return layers * value_heads * 128 * 128 * 4 + convolution(layers, (2 * 16 + value_heads) * 128)


def mamba(layers, heads, groups):
    return layers * heads * 64 * 128 * 4 + convolution(layers, heads * 64 + 2 * groups * 128)


# In bytes: a token in the layers that keep all, a token in those with a window, and a sequence's state.
NEEDS = {
    "Qwen3.5-0.8B": (gqa(6, 2, 256), 0, deltanet(18, 16)),
    "Qwen3.5-27B": (gqa(16, 4, 256), 0, deltanet(48, 48)),
    "Qwen3.5-397B-A17B": (gqa(15, 2, 256), 0, deltanet(45, 64)),
    "Qwen3-Next-80B-A3B-Instruct": (gqa(12, 2, 256), 0, deltanet(36, 32)),
    "NVIDIA-Nemotron-3-Nano-30B-A3B": (gqa(6, 2, 128), 0, mamba(23, 64, 8)),
    "NVIDIA-Nemotron-3-Super-120B-A12B": (gqa(8, 2, 128), 0, mamba(40, 128, 8)),
    "granite-4.0-h-small": (gqa(4, 8, 128), 0, mamba(36, 128, 1)),
    "LFM2-1.2B": (gqa(6, 8, 64), 0, convolution(10, 2048, 3)),
    "LFM2-8B-A1B": (gqa(6, 8, 64), 0, convolution(18, 2048, 3)),
    "Llama-3.1-8B": (gqa(32, 8, 128), 0, 0),
    "gpt-oss-120b": (gqa(18, 8, 64), gqa(18, 8, 64), 0),
    "GLM-4.5-Air": (gqa(46, 8, 128), 0, 0),
    "MiniMax-M2": (gqa(62, 8, 128), 0, 0),
    "Olmo-3-7B-Instruct": (gqa(8, 32, 128), gqa(24, 32, 128), 0),
    "Kimi-K2.5": (keys(61, 576), 0, 0),
    "DeepSeek-V3.2": (keys(61, 576 + 128), 0, 0),
    "GLM-5.2": (keys(78, 576) + keys(3 + 18, 128), 0, 0),
    "DeepSeek-V4-Flash": (
        keys(21, 512 + 128) / 4 + keys(20, 512) / 128,
        keys(43, 512),
        pooling(21, 512 + 128) + pooling(20, 512),
    ),
    "Qwen3.8-Flash-Next": (
        gqa(12, 2, 256) + keys(12, 128) / 4,
        0,
        deltanet(36, 48) + pooling(12, 128) + convolution(1, 4 * 2560, 1 + 3 * 3),
    ),
    "gemma-4-E2B-it": (gqa(3, 1, 512), gqa(12, 1, 256), 0),
    "gemma-4-E4B-it": (gqa(4, 2, 512), gqa(20, 2, 256), 0),
    "gemma-4-12B-it": (gqa(8, 1, 512), gqa(40, 8, 256), 0),
    "gemma-4-26B-A4B-it": (gqa(5, 2, 512), gqa(25, 8, 256), 0),
    "gemma-4-31B-it": (gqa(10, 4, 512), gqa(50, 16, 256), 0),
}


@pytest.mark.parametrize("name", NEEDS)
def test_bytes_for_a_token_and_for_a_state(build, tmp_path, name):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[name]))
    output = subprocess.check_output([build / "tests/tools/model_size", tmp_path], text=True)
    block_bytes, groups, state_blocks = map(int, output.split()[2:])
    full, windowed, state = NEEDS[name]
    token = block_bytes / BLOCK
    print(f"{name}: {groups} groups of {token:.0f} bytes a token, and {state_blocks * block_bytes} of state")
    assert full <= token <= full * (1.2 if windowed else 1)
    assert full + windowed <= groups * token <= (full + windowed) * 7 / 6
    assert state <= state_blocks * block_bytes <= state * 1.02 + (block_bytes if state else 0)
