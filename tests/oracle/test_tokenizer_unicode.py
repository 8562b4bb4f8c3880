"""Each part of the tokenizer knows of a code point what the same part of the `tokenizers` library does."""

import os
import sys

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from support.tokenizer_samples import ask_tokenizer, isolate

# Outside these lie only ideographs, private use and what is unassigned. EVERY_CODE_POINT=1 takes those too.
DENSE = [
    range(0x3500),
    range(0x9F00, 0xAD00),
    range(0xD700, 0xD800),
    range(0xF800, 0x20000),
    range(0x2F800, 0x2FB00),
    range(0xE0000, 0xE0200),
]
SPARSE = range(0, sys.maxunicode + 1, 1 if os.environ.get("EVERY_CODE_POINT") else 251)
CHARACTERS = [chr(code) for code in sorted({*SPARSE}.union(*DENSE) - {*range(0xD800, 0xE000)})]
CATEGORIES = "Cn Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co".split()  # noqa: SIM905
LINE = 512


def removing(expression):
    return {"split": pre.Split(Regex(expression), "removed")}


def by_bit(bit):
    """Five such classes tell all categories apart."""
    return "[" + "".join(rf"\p{{{name}}}" for i, name in enumerate(CATEGORIES) if i >> bit & 1) + "]+"


def check(build, folder, texts, split=None, normalizer=None, added=()):
    """The tokens are bytes, and show what was removed. A piece's first byte is marked by a space."""
    vocabulary = {spelling: id for id, spelling in enumerate(sorted(pre.ByteLevel.alphabet()))}
    library = Tokenizer(models.BPE(vocabulary, []))
    spell = pre.ByteLevel(add_prefix_space=True, use_regex=False)
    library.pre_tokenizer = pre.Sequence([split, spell]) if split else spell
    library.normalizer = normalizer
    library.add_tokens(list(added))
    library.save(str(folder / "tokenizer.json"))
    replies = ask_tokenizer(build, folder, ({"parts": [text]} for text in texts))
    for text, reply, expected in zip(texts, replies, library.encode_batch_fast(texts), strict=True):
        assert reply["ids"] == expected.ids, ascii(text[:20])


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        *[("{}", removing(by_bit(bit))) for bit in range(5)],
        ("{}", removing(r"[\s\d]|(?i:[k-s])|\P{^S}")),
        ("{}", removing(r"[^\S]|[^\D]|[一-龥぀-ゟ]|\p{L}")),
        ("{}", removing(r"(?i:\p{Lu}|[à-ÿµıςЀ-Џ\p{Mn}])")),
        ("{}", removing(r"(?i:[^\r\n\p{L}\p{N}])")),
        ("{}", {"split": pre.Digits(individual_digits=True)}),
        ("{}ab ", {"added": [AddedToken("ab", single_word=True, lstrip=True)]}),
        ("{}", {"normalizer": normalizers.NFKC()}),
        ("a{}\u0323", {"normalizer": normalizers.NFC()}),
    ],
)
def test_every_character(build, tmp_path, form, settings):
    spelt = [form.format(character) for character in CHARACTERS]
    check(build, tmp_path, ["".join(spelt[i : i + LINE]) for i in range(0, len(spelt), LINE)], **settings)


def test_pairs_that_later_versions_compose_stay_apart(build, tmp_path):
    texts = ["\U00011935\U00011930", "\U000105d2\u0307", "\u1100\u1161\u11a8", "가\u11a7", "\u0b47\u0b3e"]
    check(build, tmp_path, texts, normalizer=normalizers.NFC())


@pytest.mark.parametrize(
    "expression",
    [
        r" ?[\p{P}\p{S}]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
        r"(?i:'S|(?:i)T)|t|[]é-]+|(?<=é).|a{|\x21\u00e9",
        "é*",
        r"[x[]é]]+|\p{LC}{2}",
    ],
)
def test_syntax_round_characters_beyond_ascii(build, tmp_path, expression):
    check(
        build, tmp_path, ["I love it 🩷!", "IT'ſ T]é-ééx a{ !é\né\n", "🩷" * 100 + "é"], isolate(expression)
    )


def test_a_pattern_may_tell_128_kinds_of_characters_apart(build, tmp_path):
    """All that it does not name are one more kind."""
    named = [chr(0x4E00 + i) for i in range(128)]
    check(build, tmp_path, ["é".join(named)], isolate("|".join(named[:-1])))
    with pytest.raises(RuntimeError, match="more than 128 kinds"):
        check(build, tmp_path, ["a"], isolate("|".join(named)))
