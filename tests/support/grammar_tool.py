"""Drives tests/tools/grammar.c."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import jsonschema
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def spellings(document):
    """The ways that programs and models usually write one document."""
    return [
        json.dumps(document),
        json.dumps(document, ensure_ascii=False, separators=(",", ":")),
        json.dumps(document, ensure_ascii=False, indent=2),
        json.dumps(document, indent="\t").replace("\n", "\r\n"),
    ]


@dataclass
class GrammarTool:
    build: Path
    directory: Path

    def __post_init__(self):
        self.tokenizer = Tokenizer.from_file(str(self.directory / "tokenizer.json"))

    def ask(self, requests):
        result = subprocess.run(
            [self.build / "tests/tools/grammar", self.directory],
            input="\n".join(map(json.dumps, requests)).encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=300,
        )
        return [json.loads(line) for line in result.stdout.splitlines()]

    def encode(self, texts):
        return [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def read(self, cases):
        """For each source with its texts, whether each text is allowed."""
        replies = self.ask({"source": source, "read": self.encode(texts)} for source, texts in cases)
        assert [reply["error"] for reply in replies if "error" in reply] == []
        return [reply["read"] for reply in replies]

    def walk(self, sources, count, **options):
        """For each source, the texts of those of `count` random walks that ended."""
        replies = self.ask(
            {"source": source, "walks": count, "seed": seed, **options} for seed, source in enumerate(sources)
        )
        assert [reply["error"] for reply in replies if "error" in reply] == []
        return [[self.decode(ids) for ids in reply["walks"] if ids is not None] for reply in replies]


def tool_for(tokenizer, build, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(str(directory / "tokenizer.json"))
    return GrammarTool(build, directory)


def small_tool(build, tmp_path_factory):
    """Every byte, and tokens that reach across the parts of JSON."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    longer = [
        '{"',
        '":',
        '": "',
        '",',
        '"}',
        '"]}',
        ", ",
        "  ",
        "\n  ",
        "\\u",
        "\\ud83d",
        "\\ud83d\\udea4x",
        "\\n\\n",
        '\\u00e9a"',
        "00",
        "123",
        "1,",
        ".5",
    ]
    longer += [
        "e-",
        "ab",
        "abab",
        "cat",
        " the",
        " The",
        "Lock",
        "a@b",
        "a" * 40,
        "水闸",
        " é",
        "🚤",
        "true}",
        "\u2028",
    ]
    longer += ['","', '"a"', 'a","a', '["",""]', "[1,1", ",1", "0]"]
    pieces = [*sorted(spell.alphabet()), *(spell.pre_tokenize_str(text)[0][0] for text in longer)]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = spell
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    return tool_for(tokenizer, build, tmp_path_factory)


def compare(small, cases, texts):
    """Each case is a source and its oracle. A source that is refused must have no text."""
    ids = small.encode(texts)
    replies = small.ask({"source": source, "read": ids} for source, _ in cases)
    for (source, oracle), reply in zip(cases, replies, strict=True):
        assert reply.get("error") in (None, "no answer can satisfy it"), source
        allowed = reply.get("read", [False] * len(texts))
        assert [text for text, ok in zip(texts, allowed, strict=True) if ok != bool(oracle(text))] == [], (
            source
        )


def compare_schemas(small, schemas, texts):
    def oracle(schema):
        validator = jsonschema.validators.validator_for(schema)(schema)
        return lambda text: validator.is_valid(json.loads(text))

    compare(small, [({"schema": schema}, oracle(schema)) for schema in schemas], texts)
