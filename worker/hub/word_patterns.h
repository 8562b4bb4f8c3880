/* How the families' tokenizers split text into words, for checkpoints that only name their way of doing so.
 * In Oniguruma's syntax, as tokenizer.json has them. */
#pragma once

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define BEFORE_WORD "[^\\r\\n\\p{L}\\p{N}]?"
#define PUNCTUATION " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER_CASE "\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}"
#define LOWER_CASE "\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}"

/* A word that ends where a capital follows a small letter. `limit` narrows the letters. */
#define CASED_WORD(limit, ending)                                                                            \
    BEFORE_WORD "[" UPPER_CASE limit "]*[" LOWER_CASE limit "]+" ending "|" BEFORE_WORD "[" UPPER_CASE limit \
                "]+[" LOWER_CASE limit "]*" ending

#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define LLAMA3_WORDS CONTRACTION "|" BEFORE_WORD "\\p{L}+|\\p{N}{1,3}|" PUNCTUATION "[\\r\\n]*|" SPACES
#define QWEN2_WORDS CONTRACTION "|" BEFORE_WORD "\\p{L}+|\\p{N}|" PUNCTUATION "[\\r\\n]*|" SPACES
#define QWEN3_5_WORDS                                                                                        \
    CONTRACTION "|" BEFORE_WORD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define GPT4O_WORDS CASED_WORD("", CONTRACTION "?") "|\\p{N}{1,3}|" PUNCTUATION "[\\r\\n/]*|" SPACES
#define TEKKEN_WORDS CASED_WORD("", "") "|\\p{N}|" PUNCTUATION "[\\r\\n/]*|" SPACES
#define KIMI_WORDS                                                                                           \
    "[\\p{Han}]+|" CASED_WORD("&&[^\\p{Han}]", CONTRACTION "?") "|\\p{N}{1,3}|" PUNCTUATION                  \
                                                                "[\\r\\n]*|" SPACES
#define DEEPSEEK_V3_WORDS                                                                                    \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| "                                \
    "?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
