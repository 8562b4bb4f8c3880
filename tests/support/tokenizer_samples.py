"""Texts to tokenize, and small tokenizers of each style, trained on them by the `tokenizers` library."""

import json
import random
import subprocess
import unicodedata

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TEXTS = [
    "The lock keeper's daughter didn't say they'd opened the gate; WE'LL see what I'M told at 6:45.",
    "Die Schleuse öffnet um 7 Uhr, größere Schiffe müssen draußen warten.",
    "L'écluse s'ouvre à l'aube ; « déjà ? » demanda-t-elle, naïve. Cafe\u0301 cre\u0300me.",
    "Шлюз открывается утром, и вода медленно поднимается на 3,5 метра.",
    "Το νερό ανεβαίνει αργά μέσα στη δεξαμενή.",
    "تفتح البوابة في الساعة ٧ صباحاً، وترتفع المياه ببطء.",
    "הַשַּׁעַר נִפְתָּח בַּבֹּקֶר",
    "पानी धीरे-धीरे ऊपर चढ़ता है और नाव १२ बजे निकलती है।",
    "ประตูน้ำเปิดตอนเช้า เรือแล่นผ่านไปช้าๆ",
    "水闸早上七点打开，船只依次通过。水門は朝に開きます。ｶﾞｲﾄﾞは１２人です。",
    "수문은 아침에 열립니다. \u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7",
    "Cửa cống mở lúc bình minh, nước dâng từ từ.",
    "👩🏽‍🚒 🇳🇱 ⛵️ ½ x² Ⅷ ﬁne ™ \ufffd \ufeff",
    "def lift(gates):\n\tif not gates:\r\n\t\treturn 0x1F + 1_000\n    return sum(g**2 for g in gates)\n\n\n",
    'int main(void) {\n    printf("%d\\n", a[i] << 2 | ~b);  // 3.14159e-10\n}\n',
    '{"url": "https://example.org/a?b=1&c=%20", "list": [1, 22, 333, 4444, 55555]}',
    "  leading and trailing   ",
    "\n \n\t \u00a0\u180e\u2003\u2028\u3000\x85\x0b\x0c\x1c x",
    "nul\0inside \0\0",
    "▁already▁▁marked ▁",
    "<s>[INST] Hi [/INST] Hello</s> <s> again<|im_start|>user\nHi<|im_end|>\n",
    "",
    " ",
]

ADDED_TOKENS = [
    AddedToken("<|im_start|>", special=True),
    AddedToken("<|im_end|>", special=True, rstrip=True),
    AddedToken("[INST]", special=True, normalized=True),
    AddedToken("<mask>", special=True, lstrip=True),
    AddedToken("<think>", normalized=False),
    AddedToken("<think>>", normalized=False, lstrip=True, rstrip=True),
    AddedToken("gate", single_word=True, normalized=False),
    AddedToken("cre\u0300me x", normalized=True),
]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

CHARACTERS = [chr(c) for c in range(0x20400) if unicodedata.category(chr(c)) not in ("Cs", "Co")]
MARKS = [c for c in CHARACTERS if unicodedata.combining(c)]
FRAGMENTS = [
    *(token.content for token in ADDED_TOKENS),
    *["<s>", "</s>", "<unk>", "<0x41>", "<|im_", "'s", "'LL", "'ſ", " ", " ", "  ", "\n", "\r\n", "\t", "\0"],
    *["▁", "\u180e", "\u00a0", "\u2029", "-", "--", ".", "_", "7", "2024", "e", "aaa", "🙂", "\U0010ffff"],
]


def ask_tokenizer(build, directory, requests):
    """Sluice's replies; tests/tools/tokenize.c says what may be asked."""
    result = subprocess.run(
        [build / "tests/tools/tokenize", directory],
        input="\n".join(map(json.dumps, requests)).encode(),
        capture_output=True,
        timeout=120,
    )
    if result.returncode != 0:
        raise RuntimeError(result.stderr.decode())
    return [json.loads(line) for line in result.stdout.splitlines()]


def random_texts(seed, count):
    generator = random.Random(seed)

    def fragment():
        text = generator.choice(TEXTS)
        start = generator.randrange(len(text) + 1)
        excerpt = [text[start : start + generator.randrange(12)]]
        return generator.choice(generator.choice([FRAGMENTS, FRAGMENTS, CHARACTERS, MARKS, excerpt, excerpt]))

    return ["".join(fragment() for _ in range(generator.randrange(16))) for _ in range(count)]


def train(pre_tokenizer, normalizer=None, decoder=None, alphabet=(), **model_settings):
    tokenizer = Tokenizer(models.BPE(**model_settings))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    if model_settings.get("byte_fallback"):
        document = json.loads(tokenizer.to_str())
        vocabulary = document["model"]["vocab"]
        vocabulary.update({f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)})
        tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.decoder = decoder
    tokenizer.add_tokens(ADDED_TOKENS)
    template = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def byte_level(*splits, prefix_space=False, **settings):
    spell = pre.ByteLevel(add_prefix_space=prefix_space, use_regex=not splits)
    return train(
        pre.Sequence([*splits, spell]),
        decoder=decoders.ByteLevel(),
        alphabet=pre.ByteLevel.alphabet(),
        **settings,
    )


def sentencepiece(pre_tokenizer, normalizer=None):
    decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return train(pre_tokenizer, normalizer, decoder, unk_token="<unk>", byte_fallback=True, fuse_unk=True)


def metaspace(scheme, **settings):
    decoder = decoders.Metaspace(prepend_scheme=scheme)
    return train(pre.Metaspace(prepend_scheme=scheme), decoder=decoder, **settings)


def isolate(expression):
    return pre.Split(Regex(expression), "isolated")


STYLES = {
    "gpt2": byte_level,
    "prefix_space": lambda: byte_level(prefix_space=True),
    "llama3": lambda: byte_level(isolate(LLAMA3_WORDS), ignore_merges=True),
    "nfc": lambda: byte_level(isolate(CASED_WORDS), normalizer=normalizers.NFC()),
    "nfkc": lambda: byte_level(
        pre.Digits(individual_digits=False),
        isolate(r" ?[^(\s|[.,!?…。])]+"),
        normalizer=normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(r" {2,}|\t$"), " ")]),
    ),
    "llama2": lambda: sentencepiece(
        None, normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "mistral": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace_always": lambda: metaspace("always", unk_token="<unk>", fuse_unk=True),
    "metaspace_first": lambda: metaspace("first", unk_token="<unk>"),
    "metaspace_never": lambda: metaspace("never"),
    "no_decoder": lambda: train(pre.Split(" ", "removed"), unk_token="<unk>"),
}
