"""What a mask costs, for each token of valid documents, with a vocabulary of 128,000 tokens or more."""

import argparse
import statistics
import sysconfig
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from support.grammar_schemas import CASES, PROSE, string
from support.grammar_tool import GrammarTool, spellings
from support.tokenizer_samples import LLAMA3_WORDS, TEXTS, isolate

VOCABULARY_SIZE = 128_000
CORPUS_CHARACTERS = 12_000_000

LETTERS = "abcdefghijklmnopqrstuvwxyz"
WORDS = "the keeper opens the upper gate and the water rises slowly until the boat is level with the canal"
AMBIGUOUS = {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": n} for n in range(5, 9)]}
WIDE = {"anyOf": [{"type": "object", "properties": {f"key {n}": {} for n in range(80)}}] * 50}

# name: (source, text)
HOSTILE = {
    "exponential regex": ({"regex": "(a|b)*a(a|b){40}"}, ""),
    "huge counts": ({"regex": "((a{1000}){1000}){1000}"}, ""),
    "exponential anyOf": (
        {"schema": {"allOf": [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(40)]}},
        "",
    ),
    "largest automaton": ({"schema": string(pattern="^.*[a-m].{13}$", maxLength=500)}, f'"{WORDS}'),
    "many patterns": (
        {"schema": {"anyOf": [string(pattern=f"^([^{c}]|{c}[^{c}])*$", maxLength=200) for c in LETTERS[:9]]}},
        f'"{WORDS}',
    ),
    "many strings": (
        {"schema": {"anyOf": [string(maxLength=200 + n) for n in range(128)]}},
        f'"{PROSE[10:40]}',
    ),
    "many keys": ({"schema": WIDE}, '{"key 79": 1}'),
    "ambiguous recursion": ({"schema": AMBIGUOUS}, "[ " * 30 + "] " * 30),
}


def corpus():
    """Python's own sources, which are on every machine."""
    yield from TEXTS
    paths = [
        path
        for folder in ("stdlib", "purelib")
        for path in sorted(Path(sysconfig.get_path(folder)).rglob("*.py"))
    ]
    for path in paths:
        yield path.read_text(errors="ignore")[: 2 * CORPUS_CHARACTERS // len(paths)]


def train():
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([isolate(LLAMA3_WORDS), spell])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE, initial_alphabet=spell.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer


def describe(name, costs_ns):
    costs = sorted(cost / 1000 for cost in costs_ns)
    figures = statistics.mean(costs), costs[len(costs) // 2], costs[len(costs) * 99 // 100], costs[-1]
    print(f"{name:24}{len(costs):8}" + "".join(f"{figure:10.1f}" for figure in figures))


def measure(tool):
    first_uses = [
        {"source": {"schema": {**schema, "title": f"{style} {i}"}}, "read": tool.encode([text])}
        for schema, documents in CASES.values()
        for i, document in enumerate(documents)
        for style, text in enumerate(spellings(document)[:3])
    ]
    pairs = [request for first_use in first_uses for request in (first_use, first_use)]
    hostile = [{"source": source, "read": tool.encode([text])} for source, text in HOSTILE.values()]
    index, *replies = tool.ask([{"source": {"text": ""}}, *pairs, *hostile])
    first, again = replies[0 : len(pairs) : 2], replies[1 : len(pairs) : 2]
    assert all(reply["read"] == [True] for reply in first)
    print(f"{tool.tokenizer.get_vocab_size():,} tokens, indexed in {index['compile_us'] / 1000:.0f} ms")
    print(f"{len(CASES)} schemas; CPU microseconds to fill a mask and accept a token, or to compile\n")
    print(f"{'':24}{'count':>8}{'mean':>10}{'median':>10}{'99%':>10}{'worst':>10}")
    describe("first use of a schema", [cost for reply in first for cost in reply["mask_ns"]])
    describe("second use", [cost for reply in again for cost in reply["mask_ns"]])
    describe("compiling", [reply["compile_us"] * 1000 for reply in first])
    print()
    for name, reply in zip(HOSTILE, replies[len(pairs) :], strict=True):
        if "error" in reply:
            print(f"{name:24}refused in {reply['compile_us'] / 1000:.0f} ms")
        else:
            describe(name, reply["mask_ns"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument(
        "--tokenizer", type=Path, help="a folder with a tokenizer.json; by default one is trained"
    )
    options = parser.parse_args()
    directory = options.tokenizer or options.build / "trained-tokenizer"
    if not options.tokenizer and not (directory / "tokenizer.json").exists():
        directory.mkdir(exist_ok=True)
        train().save(str(directory / "tokenizer.json"))
    measure(GrammarTool(options.build, directory))


if __name__ == "__main__":
    main()
