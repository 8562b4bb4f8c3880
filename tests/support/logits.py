"""Runs tests/tools/logits, and holds its logits against those of transformers."""

import subprocess

import torch

DEVICES = ["cpu", "emulator"]


class Refused(Exception):
    """The tool's error message."""


def run_tool(build, folder, *options, tokens=(), device="cpu"):
    """What the tool writes, as bytes."""
    program = ["tests/tools/logits"] if device == "cpu" else ["cuda/emulated/logits", "--gpu"]
    command = [build / program[0], *program[1:], folder, *map(str, options)]
    data = torch.as_tensor(tokens).int().numpy().tobytes()
    result = subprocess.run(command, input=data, capture_output=True, check=False)
    if result.returncode == 1:
        raise Refused(result.stderr.decode())
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def as_floats(output):
    return torch.frombuffer(bytearray(output), dtype=torch.float32)


def our_batch(build, folder, tokens, *options, adapters=(), chunks=(), stride=1, device="cpu"):
    """[sequences, positions, logits]: the tokens run once for each adapter number or chunk size, together."""
    options += tuple(f"--adapter={adapter}" for adapter in adapters)
    options += tuple(f"--chunk={chunk}" for chunk in chunks)
    output = run_tool(build, folder, f"--stride={stride}", *options, tokens=tokens, device=device)
    return as_floats(output).view(max(len(adapters), len(chunks), 1), len(tokens[::stride]), -1)


def our_logits(build, folder, tokens, *options, stride=1, device="cpu"):
    return our_batch(build, folder, tokens, *options, stride=stride, device=device)[0]


@torch.inference_mode()
def their_logits(model, tokens, stride=1):
    kept = torch.arange(0, len(tokens), stride)
    return model(tokens[None], logits_to_keep=kept, use_cache=False).logits[0].float()


def distance(logits, exact):
    """The mean KL divergence from the exact distribution, and the mean absolute error."""
    log_p = exact.double().log_softmax(-1)
    divergence = (log_p.exp() * (log_p - logits.double().log_softmax(-1))).sum(-1)
    return divergence.mean().item(), (logits - exact).abs().mean().item()
