"""Writes worker/tokenizer/unicode_runs.c, by asking the `tokenizers` library about every code point.

python scripts/unicode_runs.py > worker/tokenizer/unicode_runs.c
"""

import sys
from collections.abc import Iterator
from itertools import groupby

import tokenizers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

# In the order of utf8proc_category_t.
CATEGORIES = "Cn Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Cs Co"
IN_WORDS = 0x20
NORMALIZED = 0x40
SURROGATES = range(0xD800, 0xE000)
CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1) if code not in SURROGATES]
RUNS_IN_A_LINE = 8


def of_category(name: str) -> Iterator[str]:
    split = pre_tokenizers.Split(Regex(rf"\P{{{name}}}+"), "removed")
    for text, _ in split.pre_tokenize_str("".join(CHARACTERS)):
        yield from text


def in_words() -> Iterator[str]:
    """Those after which a single_word token is not found."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.add_tokens([AddedToken("ab", single_word=True)])
    encodings = tokenizer.encode_batch_fast([character + "ab" for character in CHARACTERS])
    return (character for character, encoding in zip(CHARACTERS, encodings, strict=True) if not encoding.ids)


def normalized() -> Iterator[str]:
    """Those that decompose, are part of a decomposition, or are put in order: U+0345 and U+0334 have the
    highest and the lowest combining class."""
    decompose = normalizers.NFKD().normalize_str
    for character in CHARACTERS:
        if decompose(character) != character:
            yield from character + decompose(character)
        elif any(decompose(pair) != pair for pair in ("\u0345" + character, character + "\u0334")):
            yield character


def read_traits() -> list[int]:
    traits = [0] * (sys.maxunicode + 1)
    for number, name in enumerate(CATEGORIES.split()):
        for code in SURROGATES if name == "Cs" else map(ord, of_category(name)):
            traits[code] = number
    for flag, characters in (IN_WORDS, in_words()), (NORMALIZED, normalized()):
        for character in characters:
            traits[ord(character)] |= flag
    return traits


def main() -> None:
    runs = [next(run) for _, run in groupby(enumerate(read_traits()), key=lambda pair: pair[1])]
    print(f"/* Written by scripts/unicode_runs.py, from the answers of tokenizers {tokenizers.__version__}.")
    print(" * The data is the Unicode Character Database's: copyright Unicode, Inc., Unicode License v3. */")
    print('#include "tokenizer/unicode.h"\n\n/* clang-format off */\nconst uint32_t UNICODE_RUNS[] = {')
    for start in range(0, len(runs), RUNS_IN_A_LINE):
        print("   ", *(f"0x{code:06x}{traits:02x}," for code, traits in runs[start : start + RUNS_IN_A_LINE]))
    print("};\n/* clang-format on */\n")
    print("const size_t UNICODE_RUN_COUNT = sizeof UNICODE_RUNS / sizeof *UNICODE_RUNS;")


if __name__ == "__main__":
    main()
