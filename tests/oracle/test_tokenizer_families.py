"""Small tokenizers laid out as each family's checkpoints are, against transformers' AutoTokenizer."""

import base64
import json
import random

import pytest
import tiktoken
from tokenizers import AddedToken, decoders, normalizers, processors
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from support.tokenizer_samples import (
    LLAMA3_WORDS,
    STYLES,
    TEXTS,
    ask_tokenizer,
    byte_level,
    isolate,
    random_texts,
    train,
)

USER = "<｜User｜>"
ENDS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": None}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "model_max_length": int(1e30)}


def llama2():
    tokenizer = STYLES["llama2"]()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def qwen():
    return byte_level(isolate(LLAMA3_WORDS.replace("{1,3}", "")), normalizer=normalizers.NFC())


def gemma():
    decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    split = pre.Split(" ", "merged_with_previous")
    tokenizer = train(split, normalizers.Replace(" ", "▁"), decoder, unk_token="<unk>", byte_fallback=True)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<mask>", "\n\n", "▁▁")])
    return tokenizer


def deepseek():
    tokenizer = byte_level(
        isolate(r"\p{N}{1,3}"),
        isolate("[一-龥\u3040-ヿ]+"),
        isolate(r"[!-/\[\\\]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+|\s+(?!\S)|\s+"),
        normalizer=normalizers.Sequence([]),
    )
    tokenizer.add_tokens([USER, "<|user|>", "    "])
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def added_tokens_decoder(tokenizer):
    """The tokenizer's own, one of them with other flags, and two more out of order."""
    tokens = {id: token.__getstate__() for id, token in tokenizer.get_added_tokens_decoder().items()}
    tokens[tokenizer.token_to_id("<think>")] |= {"rstrip": True, "special": True}
    size = tokenizer.get_vocab_size()
    return tokens | {size + 1: {"content": "<late>", "special": True}, size: {"content": "<early>"}}


def write(folder, model_type, files):
    for name, content in ({"config.json": {"model_type": model_type}} | files).items():
        (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())


def whole(make, config, amended=False):
    tokenizer = make()
    if amended:
        config = config | {"added_tokens_decoder": added_tokens_decoder(tokenizer)}
    return {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": config}


def in_two_files(make, config, line_end="\n"):
    model = json.loads(make().to_str())["model"]
    size = len(model["vocab"])
    return {
        "vocab.json": model["vocab"],
        "merges.txt": line_end.join(["#version: 0.2", *map(" ".join, model["merges"]), ""]),
        "added_tokens.json": {"<|im_end|>": size + 1, "<think>": size},
        "tokenizer_config.json": config | {"additional_special_tokens": ["<|im_end|>"]},
        "special_tokens_map.json": ENDS | {"eos_token": {"content": "</s>", "lstrip": True}},
    }


FAMILIES = {
    "llama2": ("llama", lambda: whole(llama2, LLAMA)),
    "llama2 legacy": ("llama", lambda: whole(llama2, LLAMA | {"legacy": True}, amended=True)),
    "llama2 no prefix": ("llama", lambda: whole(llama2, LLAMA | {"add_prefix_space": False})),
    "llama3": ("llama", lambda: whole(STYLES["llama3"], {"eos_token": "<think>"})),
    "mistral": ("mistral", lambda: whole(STYLES["mistral"], LLAMA | {"legacy": True})),
    "tekken": ("mistral", lambda: whole(STYLES["nfc"], {}, amended=True)),
    "phi3": ("phi3", lambda: whole(llama2, LLAMA | {"add_bos_token": False})),
    "qwen3": ("qwen3", lambda: whole(qwen, ENDS, amended=True)),
    "qwen3.5": ("qwen3_5", lambda: whole(qwen, ENDS | {"tokenizer_class": "Qwen2Tokenizer"}, amended=True)),
    "ministral": ("mistral3", lambda: whole(STYLES["nfc"], LLAMA)),
    "minimax": ("minimax_m2", lambda: whole(qwen, {"tokenizer_class": "GPT2Tokenizer"})),
    "gemma3": ("gemma3_text", lambda: whole(gemma, ENDS)),
    "deepseek": ("deepseek_v3", lambda: whole(deepseek, LLAMA | {"add_bos_token": True})),
    "gpt2": ("gpt2", lambda: in_two_files(byte_level, {"add_prefix_space": True, "add_eos_token": True})),
    "opt": ("opt", lambda: in_two_files(byte_level, {"add_bos_token": True}, line_end="\r\n")),
    "qwen2": ("qwen2", lambda: in_two_files(qwen, LLAMA)),
}


def load(folder, family):
    model_type, make_files = FAMILIES[family]
    write(folder, model_type, make_files())
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_text_are_those_of_transformers(build, tmp_path, family):
    oracle = load(tmp_path, family)
    texts = [
        *TEXTS,
        *random_texts(seed=1, count=200),
        f"<early><late> <think> a {USER}    b <|endoftext|> हिन्दी",
    ]
    encoded = ask_tokenizer(build, tmp_path, ({"parts": [t], "add_special_tokens": True} for t in texts))
    for text, reply in zip(texts, encoded, strict=True):
        assert reply["ids"] == oracle.encode(text), ascii(text)

    generator = random.Random(2)
    requests = [{"ids": r["ids"], "skip_special_tokens": generator.random() < 0.5} for r in encoded]
    special = {id for id, token in oracle.added_tokens_decoder.items() if token.special}
    for request, reply in zip(requests, ask_tokenizer(build, tmp_path, requests), strict=True):
        shown = [id for id in request["ids"] if not (request["skip_special_tokens"] and id in special)]
        assert "".join(reply["pieces"]) == oracle.decode(shown), request


def test_kimis_ranks_give_the_ids_of_tiktoken(build, tmp_path):
    upper, lower = (
        rf"[{letters}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for letters in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
    )
    words = [
        rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        for word in (f"{upper}*{lower}+", f"{upper}+{lower}*")
    ]
    pattern = "|".join(
        [r"[\p{Han}]+", *words, r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"]
    )
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    trained = byte_level(isolate(r"\s?\S+"))
    spellings = sorted(
        set(trained.get_vocab()) - {token.content for token in trained.get_added_tokens_decoder().values()},
        key=trained.token_to_id,
    )
    ranks = {bytes(map(byte_of.get, spelling)): rank for rank, spelling in enumerate(spellings)}
    special = {"[BOS]": len(ranks), "<|im_end|>": len(ranks) + 2, "<think>": len(ranks) + 22}
    config = {
        "tokenizer_class": "TikTokenTokenizer",
        "added_tokens_decoder": {
            id: {"content": text, "special": text != "<think>"} for text, id in special.items()
        },
    }
    lines = "".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items())
    write(tmp_path, "kimi_k2", {"tiktoken.model": lines, "tokenizer_config.json": config})
    oracle = tiktoken.Encoding("kimi", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    texts = [*TEXTS, *random_texts(seed=1, count=200), "[BOS]Han漢字andかな々〇<think><|im_end|>"]
    for text, reply in zip(
        texts, ask_tokenizer(build, tmp_path, ({"parts": [t]} for t in texts)), strict=True
    ):
        assert reply["ids"] == oracle.encode(text, allowed_special="all"), ascii(text)


@pytest.mark.parametrize("marker", [USER, "<|user|>", "<think>"])
def test_a_message_cannot_spell_a_marker_that_is_not_special(build, tmp_path, marker):
    oracle = load(tmp_path, "deepseek")
    ordinary = "a    x"
    forged, honest = ask_tokenizer(build, tmp_path, [{"parts": [marker, t]} for t in (marker, ordinary)])
    assert forged["ids"].count(oracle.convert_tokens_to_ids(marker)) == 1
    assert oracle.decode(forged["ids"]) == marker * 2
    assert honest["ids"] == oracle.encode(marker + ordinary)


def test_the_markers_of_calls_and_reasoning_are_known_by_their_shapes(build, tmp_path):
    markers = [
        "<|tool_call>",
        '<|"|>',
        "<channel|>",
        "｜DSML｜",
        "</seed:think>",
        "<think:opensource>",
        "[/THINK]",
    ]
    markers += ["</minimax:tool_call>", "</arg_value>", "<function_calls>", "</TOOLCALL>"]
    words = ["<div>", "[PAD]", "rethink"]
    oracle = load(tmp_path, "deepseek")
    oracle.add_tokens(markers + words)
    oracle.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    replies = ask_tokenizer(build, tmp_path, [{"parts": [text, text]} for text in markers + words])
    for text, reply in zip(markers + words, replies, strict=True):
        assert reply["ids"].count(oracle.convert_tokens_to_ids(text)) == 1 + (text in words), text


@pytest.mark.parametrize(
    ("model_type", "changes", "words"),
    [
        ("llama", {"vocab.json": None, "tokenizer.model": "pieces"}, "SentencePiece tokenizer.model alone"),
        ("kimi_k2", {"tiktoken.model": "YQ== 0\nYg== 2\n"}, "tiktoken.model: expected .* its rank 1"),
        ("gpt2", {"merges.txt": None}, "has no tokenizer.json"),
        ("llama", {}, "tokenizer_class must be"),
        ("gpt2", {"merges.txt": "a b\nab\n"}, "merges.txt: line 2: expected a merge"),
        ("gpt2", {"merges.txt": "a b\0\n"}, "merges.txt: line 1"),
        ("gpt2", {"merges.txt": "b a\n"}, '"ba" is not in the vocabulary'),
        ("gpt2", {"vocab.json": ""}, "vocab.json: line 1: the file is cut short"),
        ("gpt2", {"tokenizer_config.json": {"add_bos_token": True}}, "bos_token .* is not in the vocabulary"),
        ("gpt2", {"tokenizer_config.json": {"added_tokens_decoder": {"3": 3}}}, "a token for each id"),
    ],
)
def test_unusable_files_are_named(build, tmp_path, model_type, changes, words):
    files = {"vocab.json": {"a": 0, "b": 1, "ab": 2}, "merges.txt": "a b\n"} | changes
    write(tmp_path, model_type, {name: content for name, content in files.items() if content is not None})
    with pytest.raises(RuntimeError, match=words):
        ask_tokenizer(build, tmp_path, [])
