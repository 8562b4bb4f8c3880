"""Runs fuzz targets: each for some seconds, or else for a fixed number of inputs from a fixed seed."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from binary_seeds import BINARY_SEEDS

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
ORACLE_TEMPLATES = HERE.parent / "oracle" / "templates"


@dataclass
class Target:
    sources: str  # whose string literals make its dictionary
    short_runs: int
    needs_checkpoint: bool = False


TARGETS = {
    "answer": Target("answer/*.c", 3000),
    "config": Target(
        "model/config.c model/layers/*.c model/rope*.c model/families/*.c"
        " model/quantized/*.c model/*/lora_config.c",
        2000,
    ),
    "grammar": Target("grammar/*.c grammar/*/*.c", 500, needs_checkpoint=True),
    "grpc": Target("transport/grpc/grpc_call.c transport/grpc/translate.c", 3000),
    "http": Target("http/endpoints/*_request.c", 3000),
    "jobs": Target("protocol/*.c request/*.c records/*.c", 3000, needs_checkpoint=True),
    "stored": Target("kafka/forward_header.c registry/registry.c records/history.c base/error.c", 3000),
    "template": Target("template/*.c", 3000),
    "tokenizer": Target("tokenizer/*.c", 1000),
    "transfer": Target("fleet/prefill/handshake.c", 3000),
    "gguf": Target("hub/gguf/*.c", 5000),
    "weights": Target("model/files/*.c", 5000),
}


def seeds_of(name):
    """Those of seeds/NAME.txt have a blank line between them."""
    path = HERE / "seeds" / f"{name}.txt"
    if path.exists():
        yield from path.read_bytes().strip().split(b"\n\n")
    if name in BINARY_SEEDS:
        yield from BINARY_SEEDS[name]()
    if name == "template":
        constructs = (ORACLE_TEMPLATES / "constructs.txt").read_bytes()
        yield from constructs.splitlines() + re.findall(rb"{{.*?}}", constructs)


def words_of(target):
    paths = [path for pattern in target.sources.split() for path in ROOT.glob(f"*/{pattern}")]
    code = re.sub(r"#include.*|'\\?\"'", "", "".join(path.read_text() for path in paths))
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)
    return sorted(
        {word for word in literals if re.fullmatch(r"[^\s\\]{1,40}", word) and len(word.encode()) < 64}
    )


def write_checkpoint(folder):
    """A byte-level tokenizer and a chat template."""
    kept = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    tokens = [chr(code) for code in (*kept, *range(256, 512 - len(kept)))]
    merges = ['" :', '{ "', '" }', '" ,', "1 2", "a b", "Ġ Ġ", "Ã ©", "â Ĥ", "¬ a", "\\ u", "] }"]
    tokens += [merge.replace(" ", "") for merge in merges]
    added = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
    tokenizer = {
        "added_tokens": [{"content": token, "special": "|" in token} for token in added],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "model": {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(ORACLE_TEMPLATES / "tools.jinja", folder / "chat_template.jinja")


def fill_folder(folder, name):
    (folder / "seeds").mkdir()
    for index, seed in enumerate(seeds_of(name)):
        (folder / "seeds" / str(index)).write_bytes(seed)
    words = words_of(TARGETS[name])
    (folder / "words.json").write_text(json.dumps({"words": words}))
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    (folder / "words.dict").write_text("".join(f'"{word}"\n' for word in escaped))
    if TARGETS[name].needs_checkpoint:
        write_checkpoint(folder)


def flags_of(folder, name, options):
    if options.input:
        return [options.input]
    flags = [f"-dict={folder}/words.dict", f"-artifact_prefix={options.build}/{name}-", "-max_len=4096"]
    if not options.seconds:
        return [*flags, "-seed=1", "-reload=0", f"-runs={TARGETS[name].short_runs}", folder / "seeds"]
    corpus = options.build / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    return [*flags, f"-max_total_time={options.seconds}", corpus, folder / "seeds"]


def passes(name, options):
    with tempfile.TemporaryDirectory(prefix="sluice-fuzz-") as scratch:
        fill_folder(Path(scratch), name)
        result = subprocess.run(
            [options.build / f"fuzz_{name}", "-timeout=60", *flags_of(Path(scratch), name, options)],
            env=os.environ | {"FUZZ_FOLDER": scratch, "UBSAN_OPTIONS": "print_stacktrace=1"},
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    progress = list(re.finditer(r"^#(\d+)\t\w+ +cov: (\d+).*", result.stderr, re.MULTILINE))
    if result.returncode != 0:
        print(f"fuzz_{name} failed:\n{result.stderr[progress[-1].end() if progress else 0 :]}", flush=True)
    elif progress:
        print(f"fuzz_{name}: {progress[-1][1]} inputs reached {progress[-1][2]} edges", flush=True)
    return result.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=TARGETS)
    parser.add_argument("--build", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=int)
    parser.add_argument("--input", help="run only this saved input")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda name: passes(name, options), options.names))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
