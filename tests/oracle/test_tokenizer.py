"""The tokenizer and the detokenizer, against the `tokenizers` library."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from support.tokenizer_samples import (
    LLAMA3_WORDS,
    STYLES,
    TEXTS,
    ask_tokenizer,
    byte_level,
    isolate,
    random_texts,
)

MIB = 1 << 20


@dataclass
class Subject:
    """One tokenizer.json, as both implementations read it."""

    build: Path
    directory: Path

    def __post_init__(self):
        self.library = Tokenizer.from_file(str(self.directory / "tokenizer.json"))

    @classmethod
    def of(cls, build, directory, text):
        directory.mkdir(exist_ok=True)
        (directory / "tokenizer.json").write_text(text)
        return cls(build, directory)

    def ask(self, requests):
        return ask_tokenizer(self.build, self.directory, requests)

    def check_ids(self, texts, add_special_tokens=False):
        replies = self.ask({"parts": [text], "add_special_tokens": add_special_tokens} for text in texts)
        for text, reply in zip(texts, replies, strict=True):
            expected = self.library.encode(text, add_special_tokens=add_special_tokens).ids
            assert reply["ids"] == expected, ascii(text[:200])

    def special_tokens(self):
        added = self.library.get_added_tokens_decoder()
        return {id: token.content for id, token in added.items() if token.special}


@pytest.fixture(scope="module", params=["real", *STYLES])
def subject(request, build, model_dir, tmp_path_factory):
    if request.param == "real":
        return Subject(build, model_dir)
    return Subject.of(build, tmp_path_factory.mktemp(request.param), STYLES[request.param]().to_str())


@pytest.mark.parametrize("add_special_tokens", [False, True])
def test_ids_of_languages_and_code(subject, add_special_tokens):
    subject.check_ids([*TEXTS, " ".join(TEXTS) * 3], add_special_tokens)


def test_ids_of_random_unicode(subject):
    subject.check_ids(random_texts(seed=1, count=1500))


def test_ids_of_long_words_and_runs(subject):
    letters = "".join(random.Random(2).choices("etaoinshr", k=10_000))
    subject.check_ids([letters, "a" * 5_001, " " * 5_001 + "x", " \n" * 2_000, "e" + "\u0301\u0323" * 2_000])


def test_streamed_text_adds_up_to_the_librarys(subject):
    generator = random.Random(3)
    size = subject.library.get_vocab_size()
    broken = [id for id in range(min(size, 2000)) if "\ufffd" in subject.library.decode([id])]
    requests = []
    for text in random_texts(seed=4, count=600):
        ids = subject.library.encode(text).ids
        for _ in range(generator.randrange(8)):
            pool = generator.choice([range(size + 3), range(size - 8, size), broken or range(3)])
            ids.insert(generator.randrange(len(ids) + 1), generator.choice(pool))
        ids = ids[generator.randrange(3) :]
        requests.append({"ids": ids, "skip_special_tokens": generator.random() < 0.5})
    for request, reply in zip(requests, subject.ask(requests), strict=True):
        assert None not in reply["pieces"], "a piece is not valid UTF-8"
        # Skipped here, by id: the library misses a special token whose spelling its normalizer changes.
        skipped = subject.special_tokens() if request["skip_special_tokens"] else {}
        shown = [id for id in request["ids"] if id not in skipped]
        assert "".join(reply["pieces"]) == subject.library.decode(shown, skip_special_tokens=False), request


def test_an_answer_continues_its_prompt(subject):
    prompt = subject.library.encode("The lock", add_special_tokens=False).ids
    answer = subject.library.encode(" opened the lock", add_special_tokens=False).ids
    [reply] = subject.ask([{"prompt": prompt, "ids": answer}])
    assert subject.library.decode(prompt) + "".join(reply["pieces"]) == subject.library.decode(
        prompt + answer
    )


def test_user_text_never_makes_a_special_token(subject):
    specials = {id: text for id, text in subject.special_tokens().items() if text != "<unk>"}
    requests = []
    for spelling in specials.values():
        requests.append({"parts": ["", spelling]})
        requests += [{"parts": [spelling[:i], spelling[i], spelling[i + 1 :]]} for i in range(len(spelling))]
    for request, reply in zip(requests, subject.ask(requests), strict=True):
        assert reply["ids"] and not specials.keys() & set(reply["ids"]), request


def test_special_tokens_beside_user_text_are_read(subject):
    cases = [[spelling, "é and e\u0301", spelling] for spelling in subject.special_tokens().values()]
    for parts, reply in zip(cases, subject.ask({"parts": parts} for parts in cases), strict=True):
        assert reply["ids"] == subject.library.encode("".join(parts), add_special_tokens=False).ids


def test_max_tokens_is_exact(subject):
    cases = [(text, subject.library.encode(text).ids) for text in [*TEXTS, " " * 3000]]
    cases = [(text, ids) for text, ids in cases if len(ids) > 1]
    for spare in (0, -1):
        replies = subject.ask(
            {"parts": [text], "add_special_tokens": True, "max_tokens": len(ids) + spare}
            for text, ids in cases
        )
        for (_, ids), reply in zip(cases, replies, strict=True):
            if spare == 0:
                assert reply["ids"] == ids
            else:
                assert reply["error"] == f"the prompt has more than {len(ids) - 1} tokens"


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(build, tmp_path, behavior, invert):
    tokenizer = byte_level(isolate(r"[\s\S]+"))
    split = pre_tokenizers.Split(Regex(r"[\u0061e\s]|(?=n)|t*"), behavior, invert)
    narrow = pre_tokenizers.Split(Regex(r"[aeo\s]"), behavior, invert)
    for index, step in enumerate([split, narrow]):
        spell = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step, spell])
        subject = Subject.of(build, tmp_path / str(index), tokenizer.to_str())
        subject.check_ids(TEXTS + random_texts(seed=5, count=50))


def test_both_spellings_of_merges_are_one_tokenizer(build, tmp_path):
    document = json.loads(STYLES["gpt2"]().to_str())
    listed = Subject.of(build, tmp_path / "listed", json.dumps(document))
    merges = document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    joined = Subject.of(build, tmp_path / "joined", json.dumps(document, indent=1, ensure_ascii=False))
    merges[0], merges[1] = merges[1], merges[0]
    other = Subject.of(build, tmp_path / "other", json.dumps(document))
    joined.check_ids(TEXTS)
    facts = [subject.ask([{}])[0] for subject in (listed, joined, other)]
    assert facts[0]["size"] == listed.library.get_vocab_size()
    assert facts[0]["fingerprint"] == facts[1]["fingerprint"] != facts[2]["fingerprint"]


def test_a_repeated_group_outgrows_the_first_stack(build, tmp_path):
    subject = Subject.of(build, tmp_path, byte_level(isolate(r"(?:a|bc?)+|\s")).to_str())
    subject.check_ids(["ab" * 30_000])


def test_huge_words_are_encoded_whole_or_refused_by_the_limit(build, tmp_path):
    """A quadratic step anywhere would take hours on these."""
    tokenizer = byte_level(isolate(LLAMA3_WORDS), normalizer=normalizers.NFC())
    subject = Subject.of(build, tmp_path, tokenizer.to_str())
    for text in [" " * (8 * MIB) + "x", "a" * (8 * MIB), "e" + "\u0301\u0323" * (2 * MIB)]:
        [reply] = subject.ask([{"parts": [text], "max_tokens": 8192}])
        assert reply["error"] == "the prompt has more than 8192 tokens"
    [reply] = subject.ask([{"parts": [" " * MIB]}])
    assert subject.library.decode(reply["ids"]) == " " * MIB
