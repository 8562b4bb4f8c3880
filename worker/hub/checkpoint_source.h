/* Where a checkpoint comes from. Its config, tokenizer, chat template and generation defaults are documents,
 * with the names and contents of the files that transformers saves, whether or not the source has such files.
 * A source never changes, and any thread may use it. */
#pragma once

#include <jansson.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"

#define FILE_CONFIG "config.json"
#define FILE_GENERATION_CONFIG "generation_config.json"
#define FILE_TOKENIZER "tokenizer.json"
#define FILE_VOCABULARY "vocab.json"
#define FILE_MERGES "merges.txt"
#define FILE_TIKTOKEN "tiktoken.model"
#define FILE_SENTENCEPIECE "tokenizer.model"

#define FILE_SENTENCEPIECE_ADVICE                                                                            \
    "a SentencePiece " FILE_SENTENCEPIECE " alone is not supported; load it with transformers' "             \
    "AutoTokenizer and call save_pretrained, which writes " FILE_TOKENIZER

/* A file of weights that is about to be downloaded. */
struct file_start {
    struct buffer bytes; /* its header, at least */
    size_t size;         /* of all of it */
};

/* The start of each source's own struct. */
struct checkpoint_source {
    const struct checkpoint_source_ops *ops;
    const char *path;         /* of the whole checkpoint */
    const struct map *starts; /* NULL but in a check before a download: from names to struct file_start */
};

/* `name` is that of a document or of a file of weights. Errors name the real file. */
struct checkpoint_source_ops {
    bool (*has)(const struct checkpoint_source *source, const char *name);
    /* The path of the file that holds it, for the caller to free. */
    char *(*locate)(const struct checkpoint_source *source, const char *name);
    /* Appends to `out`. */
    bool (*read_text)(const struct checkpoint_source *source, const char *name, struct buffer *out,
                      struct error *error);
    /* A new object, which is empty if there is no such document. `flags` are jansson's, for decoding. */
    json_t *(*read_json)(const struct checkpoint_source *source, const char *name, size_t flags,
                         struct error *error);
    /* The names of the files of weights, as the keys of a new object. They need not exist. NULL in a GGUF
     * source, which has its files open. */
    json_t *(*list_weights)(const struct checkpoint_source *source, struct error *error);
    void (*close)(struct checkpoint_source *source);
};

static inline bool checkpoint_source_has_tokenizer(const struct checkpoint_source *source) {
    return source->ops->has(source, FILE_TOKENIZER) || source->ops->has(source, FILE_TIKTOKEN) ||
           (source->ops->has(source, FILE_VOCABULARY) && source->ops->has(source, FILE_MERGES));
}

/* Puts the path of a document's file before an error about its contents. Returns false. */
static inline bool checkpoint_source_prefix_error(const struct checkpoint_source *source, const char *name,
                                                  struct error *error) {
    char *path = source->ops->locate(source, name);
    error_prefix(error, "%s", path);
    free(path);
    return false;
}
