"""Real models in each type, as llama-quantize writes them, against llama-perplexity on the same file."""

import functools
import math
import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import torch
from huggingface_hub import snapshot_download

from support import llama_cpp
from support.logits import our_logits
from support.tokenizer_samples import ask_tokenizer

CONTEXT = 512
GRANITE = "ibm-granite/granite-4.0-350m"
# Chapters of Python's language reference, which comes with the interpreter.
TEXT = "\n".join(topics[name] for name in ["objects", "types", "execmodel", "compound"]).strip()
TYPES = ["BF16", "F16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4"]
K_QUANTS = ["Q2_K", "Q3_K_M", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_XS"]
# The model, the chunks of the text to run, and the type.
CASES = [
    *(("HuggingFaceTB/SmolLM2-135M-Instruct", 16, kind) for kind in [*TYPES, "Q4_K_M"]),
    (GRANITE, 8, "BF16"),
]
# The small model's rows are too short for most K-quants' blocks, so llama-quantize falls back to other types.
K_CASES = [*(("HuggingFaceTB/SmolLM2-1.7B-Instruct", 6, kind) for kind in K_QUANTS), (GRANITE, 8, "Q4_K_M")]


@functools.cache
def converted(model):
    folder = Path(
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "model*.safetensors"])
    )
    path = llama_cpp.FOLDER.parent / f"{folder.name}.gguf"
    return path if path.exists() else llama_cpp.convert(folder, path)


def file_of(model, kind):
    path = converted(model).with_suffix(f".{kind}.gguf")
    return (
        converted(model)
        if kind == "BF16"
        else path
        if path.exists()
        else llama_cpp.quantize(converted(model), path, kind)
    )


def our_perplexity(build, path, chunks):
    """As llama-perplexity does it: only the second half of each chunk counts."""
    (reply,) = ask_tokenizer(build, path, [{"parts": [TEXT], "add_special_tokens": True}])
    losses = [
        torch.nn.functional.cross_entropy(
            our_logits(build, path, chunk[:-1])[CONTEXT // 2 :], chunk[CONTEXT // 2 + 1 :]
        )
        for chunk in torch.tensor(reply["ids"][: chunks * CONTEXT]).view(chunks, CONTEXT)
    ]
    return math.exp(torch.stack(losses).double().mean())


def their_perplexity(folder, path, chunks):
    (folder / "text").write_text(TEXT)
    options = ["-f", folder / "text", "-c", CONTEXT, "--chunks", chunks, "--no-escape", "--no-warmup"]
    return float(
        re.search(r"PPL = ([\d.]+)", llama_cpp.run_program("llama-perplexity", "-m", path, *options))[1]
    )


@pytest.mark.parametrize(("model", "chunks", "kind"), CASES)
def test_perplexity_is_within_one_percent(build, tmp_path, model, chunks, kind):
    path = file_of(model, kind)
    ours, theirs = our_perplexity(build, path, chunks), their_perplexity(tmp_path, path, chunks)
    print(f"\n{model} {kind}: {ours:.4f}, and llama.cpp {theirs:.4f} ({ours / theirs - 1:+.2%})")
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.parametrize(("model", "chunks", "kind"), K_CASES)
def test_k_quants_are_within_one_percent_of_their_decoded_weights(build, tmp_path, model, chunks, kind):
    """llama.cpp rounds a K-quant's inputs with one scale for 256, which costs it more than 1% here."""
    path = file_of(model, kind)
    llama_cpp.run_program("llama-quantize", "--allow-requantize", path, tmp_path / "decoded.gguf", "BF16")
    ours = our_perplexity(build, path, chunks)
    theirs, decoded = (their_perplexity(tmp_path, each, chunks) for each in (path, tmp_path / "decoded.gguf"))
    (tmp_path / "decoded.gguf").unlink()
    print(f"\n{model} {kind}: {ours:.4f}, and llama.cpp {theirs:.4f}, or decoded {decoded:.4f}")
    assert ours == pytest.approx(decoded, rel=0.01)
    assert ours < 1.01 * theirs


def test_a_model_that_llama_cpp_has_split_gives_the_same_bits(build, tmp_path):
    path = file_of(CASES[0][0], "Q4_K_M")
    llama_cpp.run_program(
        "llama-gguf-split", "--split-max-tensors", 100, "--no-tensor-first-split", path, tmp_path / "m"
    )
    tokens = torch.arange(100, 120)
    assert torch.equal(
        our_logits(build, tmp_path / "m-00001-of-00004.gguf", tokens), our_logits(build, path, tokens)
    )
