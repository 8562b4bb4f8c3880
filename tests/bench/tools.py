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


def checkpoint_folder(model, cache):
    """`random-1b` has the layers of Llama 3.2 1B and the small model's tokenizer. It is kept in `cache`."""
    if model == "random-1b":
        folder = cache / model
        if not (folder / "tokenizer_config.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_checkpoint(replace(LLAMA_1B, vocabulary=SMALL_VOCABULARY), folder)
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
