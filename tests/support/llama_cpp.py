"""llama.cpp's converter and programs, where scripts/llama_cpp.sh has put them."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sluice/peers/llama.cpp"


def run_program(name, *arguments):
    """All that it prints."""
    command = [FOLDER / "build/bin" / name, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert result.returncode == 0, result.stdout[-2000:]
    return result.stdout


def convert(folder, path, kind="bf16"):
    partial = path.with_suffix(".partial")
    command = [
        sys.executable,
        FOLDER / "convert_hf_to_gguf.py",
        folder,
        "--outtype",
        kind,
        "--outfile",
        partial,
    ]
    # It expects a layer for multi-token prediction in this family, which transformers does not save.
    command += ["--no-mtp"] if "qwen3_5" in (folder / "config.json").read_text() else []
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return partial.rename(path)


def quantize(source, path, kind):
    """MXFP4 is offered only for experts, unless the tensors are named."""
    options = ["--tensor-type", "ffn_=mxfp4", "--tensor-type", "attn_=mxfp4"] if kind == "MXFP4" else []
    partial = path.with_suffix(".partial")
    run_program("llama-quantize", *options, source, partial, "Q8_0" if options else kind)
    return partial.rename(path)
