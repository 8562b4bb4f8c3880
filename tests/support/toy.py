"""A model with random weights and the real tokenizer. It is quick, its answer depends on every token of the
prompt, and a bias makes it reason or call a tool."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from gpu_check.models import TOY, write_checkpoint

TEMPLATE = Path(__file__).resolve().parents[2] / "config/hermes-tools.jinja"


def call_of(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


# Each is one token.
CALL = call_of("weather", city="Paris", days=2)
OTHER_CALLS = {name: call_of(name, input='a\n"b"') for name in ("close", "agents.close", "patch")}
CONTEXT = 1024


def toy_tokenizer_of(model_dir):
    tokenizer = Tokenizer.from_file(str(model_dir / "tokenizer.json"))
    tokenizer.add_tokens(["<think>", "</think>", CALL, *OTHER_CALLS.values()])
    return tokenizer


def write_toy(model_dir, tokenizer, folder):
    write_checkpoint(replace(TOY, vocabulary=tokenizer.get_vocab_size(), tied=True), folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    shutil.copy(model_dir / "tokenizer_config.json", folder)
    return folder


def saying(text):
    """Fields under which any model says this."""
    return {"structured_outputs": {"choice": [text]}, "temperature": 0}


def in_turn(tokenizer, *tokens):
    """Fields under which the toy begins with up to three tokens. Each is favoured until it is used."""
    bias = {str(tokenizer.token_to_id(token)): 30 * (len(tokens) - i) for i, token in enumerate(tokens)}
    return {"logit_bias": bias, "repetition_penalty": 100}


def job_of(fleet, answer_id):
    """As the gateway published it."""
    [job] = [m.value() for m in fleet.client.messages("requests") if m.key() == answer_id.encode()]
    return json.loads(job)
