"""The checkpoints of the wide benchmark. Those with random weights are made once, and kept."""

import itertools
import json
import shutil
from functools import cache
from pathlib import Path

from bench.tools import SMALL_MODEL, checkpoint_folder, read_checkpoint_file, whole_words

VOCABULARY = 150_000
TEMPLATE = Path(__file__).resolve().parents[2] / "config/hermes-tools.jinja"

# With a sliding window the model's own work is linear in the prompt, so any faster growth is the host's.
TINY = {
    "family": "mistral",
    "vocab_size": VOCABULARY,
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "max_position_embeddings": 131_072,
}
# Both do the same arithmetic for a token.
WIDE = {"vocab_size": 2048, "hidden_size": 512, "head_dim": 64, "tie_word_embeddings": True}
DENSE = WIDE | {"family": "qwen3", "num_hidden_layers": 4, "intermediate_size": 2048}
EXPERTS = WIDE | {
    "family": "qwen3_moe",
    "num_hidden_layers": 4,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 512,
}
RANDOM_MODELS = {
    "tiny": TINY,
    "mote": TINY | {"vocab_size": 2048},
    "scorer": TINY | {"num_labels": 1},
    "dense": DENSE,
    "experts": EXPERTS,
}
ADAPTERS = ["adapter-1", "adapter-2", "adapter-3", "adapter-4"]


def _write_tokenizer(folder, size):
    """The small model's, cut short, or filled up with pairs of words that no prompt is split into."""
    small = checkpoint_folder(SMALL_MODEL, None)
    tokenizer = read_checkpoint_file(small, "tokenizer.json")
    model = tokenizer["model"]
    vocabulary = model["vocab"] = {token: number for token, number in model["vocab"].items() if number < size}
    model["merges"] = [merge for merge in model["merges"] if merge.replace(" ", "") in vocabulary]
    words = [word.strip() for word in whole_words(small)][:1000]
    pairs = (f"Ġ{first}_{second}" for first, second in itertools.product(words, repeat=2))
    vocabulary.update(zip(pairs, range(len(vocabulary), size), strict=False))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(small / "tokenizer_config.json", folder)
    shutil.copy(TEMPLATE, folder / "chat_template.jinja")


def _make(name, folder):
    """Importing torch takes seconds, which a run that finds everything made is spared."""
    from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

    from support.checkpoints import save_tiny
    from support.tiny_served import save_random_adapter

    if name in ADAPTERS:
        save_random_adapter(checkpoint_folder(SMALL_MODEL, None), folder, seed=ADAPTERS.index(name))
        return
    kind = AutoModelForSequenceClassification if name == "scorer" else AutoModelForCausalLM
    save_tiny(folder, kind=kind, **RANDOM_MODELS[name])
    _write_tokenizer(folder, RANDOM_MODELS[name]["vocab_size"])


@cache
def folder_of(name, kept):
    """`name` is "small", or one of RANDOM_MODELS or of ADAPTERS."""
    if name == "small":
        return checkpoint_folder(SMALL_MODEL, kept)
    folder = kept / name
    if not folder.exists():
        _make(name, kept / "partial")
        (kept / "partial").rename(folder)
    return folder
