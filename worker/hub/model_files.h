/* Which files a checkpoint's folder has. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define FILE_CONFIG "config.json"
#define FILE_TOKENIZER "tokenizer.json"
#define FILE_VOCABULARY "vocab.json"
#define FILE_MERGES "merges.txt"
#define FILE_SENTENCEPIECE "tokenizer.model"

#define FILE_SENTENCEPIECE_ADVICE                                                                            \
    "a SentencePiece " FILE_SENTENCEPIECE " alone is not supported; load it with transformers' "             \
    "AutoTokenizer and call save_pretrained, which writes " FILE_TOKENIZER

/* The files that hold or list the weights, the preferred first; ends with NULL. */
extern const char *const FILE_WEIGHTS[];

bool model_files_has(const char *directory, const char *name);

/* Whether it has tokenizer.json, or both vocab.json and merges.txt. */
bool model_files_has_tokenizer(const char *directory);

/* Whether `name` is one printable path component, which cannot lead out of its folder. */
bool model_files_is_plain_name(const char *name);

/* The plain names of the files with the weights, as the keys of an object. Shards need not exist. */
json_t *model_files_of_weights(const char *directory, struct error *error);

/* What to do about a model that comes as a file of this name; NULL unless it is a format that we refuse. */
const char *model_files_advice(const char *name);

/* Says that the folder lacks `name`, and what it holds instead. Returns false. */
bool model_files_report_missing(const char *directory, const char *name, struct error *error);
