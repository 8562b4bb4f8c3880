"""Measures each quantization's perplexity, memory and speed on the CPU, the KV cache's included, and what
adapters cost a batch."""

import argparse
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from bench.footprint import peak_memory_bytes
from support.logits import our_logits
from support.packing import awq, gptq, write_packed

# Chapters of Python's language reference, which comes with the interpreter.
CHAPTERS = ["objects", "types", "execmodel", "import", "specialnames", "formatstrings", "compound", "calls"]
CHAPTER_TOKENS = 512
GROUP = 64
ADAPTERS = 4
ROUNDS = 3
RANK = 16
MIB = 1 << 20
KV_FP8 = ["--kv-cache-dtype=fp8"]


def read_arguments():
    parser = argparse.ArgumentParser(prog="make bench-quantization", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="a plain checkpoint in one safetensors file")
    parser.add_argument("--only", choices=["perplexity", "speed", "kv-speed"])
    return parser.parse_args()


def make_variants(model, scratch):
    """By name, each one's folder and options."""
    write_packed(model, scratch / "awq", awq(GROUP))
    write_packed(model, scratch / "gptq", gptq(GROUP, desc_act=True))
    return {
        "bf16": (model, []),
        "int8": (model, ["--quantization=int8"]),
        "fp8": (model, ["--quantization=fp8"]),
        "awq": (scratch / "awq", []),
        "gptq": (scratch / "gptq", []),
    }


def perplexity(build, folder, options, texts):
    losses = [
        torch.nn.functional.cross_entropy(
            our_logits(build, folder, text[:-1], *options), text[1:], reduction="none"
        )
        for text in texts
    ]
    return math.exp(torch.cat(losses).double().mean())


def report_perplexity(build, model, variants):
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    texts = [torch.tensor(tokenizer.encode(topics[name]).ids[: CHAPTER_TOKENS + 1]) for name in CHAPTERS]
    print(f"Perplexity on {sum(len(text) - 1 for text in texts)} tokens")
    figures = {}
    for name, (folder, options) in variants.items():
        figures[name] = perplexity(build, folder, options, texts)
        print(f"{name:6} {figures[name]:9.4f} {figures[name] / figures['bf16'] - 1:+8.2%}", flush=True)


def time_steps(build, folder, options, steps):
    """Each step's tokens a second, and what loading took."""
    command = [build / "tests/tools/time_steps", *options, folder, "", *steps]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        size, load_ms = map(int, re.search(r"(\d+) bytes in (\d+) ms", process.stdout.readline()).groups())
        figures = {"weights": size / MIB, "peak": peak_memory_bytes(process.pid) / MIB, "load_ms": load_ms}
        figures |= {line.split()[0]: float(line.split()[3]) for line in process.stdout}
    assert process.returncode == 0
    return figures


def time_in_turns(build, variants, steps):
    """Each variant's best rates, since the machine's bandwidth may change from one to the next."""
    rounds = [{name: time_steps(build, *variants[name], steps) for name in variants} for _ in range(ROUNDS)]
    return {
        name: rounds[0][name] | {step: max(each[name][step] for each in rounds) for step in steps}
        for name in variants
    }


def report_speed(build, variants):
    print("       weights MiB  peak MiB  load ms   single tokens/s  prefill tokens/s")
    figures = time_in_turns(build, variants, ["single", "prefill"])
    for name, row in figures.items():
        rates = "".join(
            f"{row[step]:11.0f} {row[step] / figures['bf16'][step]:5.2f}x" for step in ("single", "prefill")
        )
        print(f"{name:6} {row['weights']:11.0f} {row['peak']:9.0f} {row['load_ms']:8}{rates}", flush=True)


def report_kv_speed(build, model):
    steps = ["single", "long", "chat", "prefix", "prefill"]
    usual, fp8 = time_in_turns(build, {"auto": (model, []), "fp8": (model, KV_FP8)}, steps).values()
    print(
        "Speed with an FP8 KV cache:",
        *(f"{step} {fp8[step] / usual[step]:.2f}x" for step in steps),
        flush=True,
    )


def write_adapter(folder, weights, modules):
    tensors = {}
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if module.endswith(modules):
            tensors[f"base_model.model.{module}.lora_A.weight"] = torch.randn(RANK, weight.shape[1]) / 100
            tensors[f"base_model.model.{module}.lora_B.weight"] = torch.randn(weight.shape[0], RANK) / 100
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK}))


def report_adapters(build, model, scratch):
    steps = {"few": "8 streams", "chat": "32 streams"}
    weights = load_file(model / "model.safetensors")
    options = [f"--lora-modules=adapter{i}={scratch / 'adapter'}" for i in range(ADAPTERS)]
    print(f"A decode step's extra time with {ADAPTERS} adapters of rank {RANK}")
    for name, modules in {"q_proj and v_proj": ("q_proj", "v_proj"), "every projection": "_proj"}.items():
        write_adapter(scratch / "adapter", weights, modules)
        base, adapted = time_in_turns(
            build, {"base": (model, []), "adapted": (model, options)}, steps
        ).values()
        costs = (f"{base[step] / adapted[step] - 1:+7.1%} for {label}" for step, label in steps.items())
        print(f"{name:18}", *costs, flush=True)


def main():
    arguments = read_arguments()
    model = Path(arguments.model)
    if not model.is_dir():
        model = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "model.safetensors"]))
    if arguments.only == "kv-speed":
        report_kv_speed(arguments.build, model)
        return
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        variants = make_variants(model, scratch)
        if arguments.only != "speed":
            report_perplexity(arguments.build, model, variants | {"kv fp8": (model, KV_FP8)})
        if arguments.only != "perplexity":
            report_speed(arguments.build, variants)
            report_kv_speed(arguments.build, model)
            report_adapters(arguments.build, model, scratch)


if __name__ == "__main__":
    main()
