"""Each architecture as llama.cpp's converter writes it must give the logits of the checkpoint that it was made from."""

import json
import sys

import pytest
import torch

from support import llama_cpp

sys.path[:0] = [str(llama_cpp.FOLDER), str(llama_cpp.FOLDER / "gguf-py")]

import conversion
import gguf

from support.checkpoints import VOCABULARY, change_config, random_tokens, save_tiny
from support.gguf_files import add_tokenizer
from support.logits import our_logits

TOKENS = random_tokens(100)
CASES = json.loads("{}")


def convert(folder):
    config = json.loads((folder / "config.json").read_text())
    kind = conversion.get_model_class(config["architectures"][0])
    model = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf")
    inner = getattr(model, "impl", model)
    inner.set_vocab = lambda: add_tokenizer(inner.gguf_writer, folder / "none", VOCABULARY)
    model.write()
    return folder / "model.gguf"
