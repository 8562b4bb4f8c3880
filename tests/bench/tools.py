"""What the benchmarks share: words for prompts, and the sluice command."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from huggingface_hub import snapshot_download, try_to_load_from_cache

from gpu_check.models import LLAMA_1B, write_checkpoint
from support.worker import environment

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_VOCABULARY = 49152


def write_random(model_type, **settings):
    def write(folder):
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        common = {
            "vocab_size": SMALL_VOCABULARY,
            "tie_word_embeddings": True,
            "max_position_embeddings": 8192,
        }
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, **common, **settings)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)

    return write


RANDOM_MODELS = {
    "random-1b": lambda folder: write_checkpoint(replace(LLAMA_1B, vocabulary=SMALL_VOCABULARY), folder),
    # 16 of Qwen3.5 2B's 24 layers.
    "random-hybrid": write_random(
        "qwen3_5_text",
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=16,
        num_attention_heads=8,
        num_key_value_heads=2,
        linear_num_value_heads=16,
    ),
    # The sizes of Granite 3.1 1B-A400M.
    "random-moe": write_random(
        "qwen3_moe",
        hidden_size=1024,
        num_hidden_layers=24,
        num_attention_heads=16,
        num_key_value_heads=8,
        num_experts=32,
        num_experts_per_tok=8,
        moe_intermediate_size=512,
        norm_topk_prob=True,
    ),
}


def checkpoint_folder(model, cache):
    """A random model has the small one's tokenizer, and is kept in `cache`."""
    if model in RANDOM_MODELS:
        folder = cache / model
        if not (folder / "tokenizer_config.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            RANDOM_MODELS[model](folder)
            for name in ("tokenizer.json", "tokenizer_config.json"):
                shutil.copy(checkpoint_folder(SMALL_MODEL, cache) / name, folder)
        return folder
    if Path(model).is_dir():
        return Path(model).resolve()
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model*.safetensors"]))


def read_checkpoint_file(model, name):
    """A hub model is in the cache by now: the worker has put it there."""
    path = Path(model, name) if Path(model).is_dir() else Path(try_to_load_from_cache(model, name))
    return json.loads(path.read_bytes())


def whole_words(model):
    """Each as text, with its leading space, and its id."""
    vocabulary = read_checkpoint_file(model, "tokenizer.json")["model"]["vocab"]
    return {" " + word[1:]: number for word, number in vocabulary.items() if re.fullmatch("[Ġ▁][a-z]+", word)}


def json_lines(jobs):
    return "".join(json.dumps(job) + "\n" for job in jobs)


def sluice_command(build, stack, *arguments):
    return [build / "sluice", *map(str, arguments), "-b", stack.kafka.address, "--namespace", stack.namespace]


def figures_of(command):
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment()).stdout)


def sluice_bench(command, path, in_flight):
    """Sends the file's jobs to where `command` says, and returns the figures."""
    return figures_of([*command, "--json", "--jobs", path, "--concurrency", str(in_flight)])


def rate_of(workload, jobs, command):
    """Tokens a second, from the first request sent to the last answer."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        Path(file.name).write_text(json_lines(jobs))
        figures = sluice_bench(command, file.name, workload.in_flight)
    if figures["output_tokens"] != sum(job["max_tokens"] for job in jobs):
        sys.exit(f"a job of {workload.name} ended early: {figures}")
    return workload.counted_tokens / figures["seconds"]
