"""The real vocabularies that come with llama.cpp, and the ids that their own tokenizers give."""

from unicodedata import is_normalized

import pytest

from support import llama_cpp
from support.tokenizer_samples import ask_tokenizer

SEPARATOR = "\n__ggml_vocab_test__\n"


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "gemma-4"])
def test_ids_and_text(build, name):
    path = llama_cpp.FOLDER / f"models/ggml-vocab-{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    expected = [
        list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()
    ]
    if name.startswith("qwen"):
        # Qwen's tokenizers compose accents first, as ours does for them. llama.cpp's does not.
        texts, expected = map(
            list,
            zip(
                *(
                    (text, ids)
                    for text, ids in zip(texts, expected, strict=True)
                    if is_normalized("NFC", text)
                ),
                strict=True,
            ),
        )
    assert len(texts) > 40
    assert [
        reply["ids"] for reply in ask_tokenizer(build, path, [{"parts": [text]} for text in texts])
    ] == expected
    replies = ask_tokenizer(build, path, [{"ids": ids} for ids in expected])
    assert ["".join(reply["pieces"]) for reply in replies] == texts
