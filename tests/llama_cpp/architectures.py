"""Each architecture, as llama.cpp's converter writes it, must give the logits of its checkpoint."""

import importlib
import json
import sys

import pytest

from support import llama_cpp
from support.checkpoints import random_tokens, save_tiny
from support.families import FEATURES
from support.logits import our_logits

TOKENS = random_tokens(100)
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1, 1.5, 2, 3] * 2,
    "long_factor": [4] * 8,
}
# A file has no place for some settings, which its readers take to be those of the published models.
CASES = {
    "llama": {},
    "llama-llama3-wide-heads": {},
    "llama-linear-ungrouped": {},
    "llama-f16-biases": {},
    "llama-tied-sharded": {},
    "mixtral": {},
    "qwen2-yarn": {},
    "qwen3": {},
    "qwen3_moe": {"norm_topk_prob": True},
    "gemma3_text-linear": {"query_pre_attn_scalar": 32, "sliding_window_pattern": 6, "num_hidden_layers": 6},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 128},
    "deepseek_v2-lite": {},
    "deepseek_v3": {},
}


@pytest.fixture(scope="module")
def converter():
    """llama.cpp's `conversion` package, over its own version of `gguf`."""
    for name in [name for name in sys.modules if name.split(".")[0] == "gguf"]:
        del sys.modules[name]
    sys.path[:0] = [str(llama_cpp.FOLDER), str(llama_cpp.FOLDER / "gguf-py")]
    return importlib.import_module("conversion")


def convert(converter, folder):
    from support.gguf_files import add_tokenizer

    settings = converter.ModelBase.load_hparams(folder, False)
    kind = converter.get_model_class(converter.get_model_architecture(settings, converter.ModelType.TEXT))
    model = kind(folder, sys.modules["gguf"].LlamaFileType.ALL_F32, folder / "model.gguf")
    model = getattr(model, "impl", model)
    model.set_vocab = lambda: add_tokenizer(model.gguf_writer, folder / "none", model.hparams["vocab_size"])
    if "gemma" in kind.__name__.lower():
        # It cuts the embeddings to the tokenizer's size.
        tokenizer = {"model": {"vocab": [0] * model.hparams["vocab_size"]}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    model.write()
    return folder / "model.gguf"


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_the_checkpoint(build, converter, tmp_path, case):
    save_tiny(tmp_path, case.split("-")[0], **FEATURES.get(case, {}) | CASES[case])
    exact = our_logits(build, tmp_path, TOKENS)
    errors = (our_logits(build, convert(converter, tmp_path), TOKENS) - exact).abs().mean(-1) / exact.std()
    # Only RoPE's factors and the recurrent layers' decays are rounded on the way.
    assert errors.median() < 0.005
