"""Drives tests/tools/grammar.c."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer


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
