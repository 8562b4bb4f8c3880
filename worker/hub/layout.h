/* Which files a checkpoint's folder has. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define LAYOUT_CONFIG "config.json"
#define LAYOUT_TOKENIZER "tokenizer.json"
#define LAYOUT_VOCABULARY "vocab.json"
#define LAYOUT_MERGES "merges.txt"
#define LAYOUT_SENTENCEPIECE "tokenizer.model"

#define LAYOUT_SENTENCEPIECE_ADVICE                                                                          \
    "a SentencePiece " LAYOUT_SENTENCEPIECE " alone is not supported; load it with transformers' "           \
    "AutoTokenizer and call save_pretrained, which writes " LAYOUT_TOKENIZER

/* The files that hold or list the weights, the preferred first; ends with NULL. */
extern const char *const LAYOUT_WEIGHTS[];

bool layout_has(const char *directory, const char *name);

/* Whether it has tokenizer.json, or both vocab.json and merges.txt. */
bool layout_has_tokenizer(const char *directory);

/* Whether `name` is one printable path component, which cannot lead out of its folder. */
bool layout_is_plain_name(const char *name);

/* The plain names of the files with the weights, as the keys of an object. Shards need not exist. */
json_t *layout_weight_files(const char *directory, struct error *error);

/* What to do about a model that comes as a file of this name; NULL unless it is a format that we refuse. */
const char *layout_advice(const char *name);

/* Says that the folder lacks `name`, and what it holds instead. Returns false. */
bool layout_report_missing(const char *directory, const char *name, struct error *error);
