/* A checkpoint's tokenizer, from tokenizer.json or from vocab.json and merges.txt, and the files beside them.
 * Once loaded it never changes, and any thread may use it. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/tokens.h"

struct checkpoint_source;
struct tokenizer;

struct tokenizer *tokenizer_load(const struct checkpoint_source *source, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);

/* One more than the highest id. A model may have more logits than this; those ids decode to nothing. */
int tokenizer_size(const struct tokenizer *tokenizer);

/* Equal for tokenizers that give the same ids and text. */
struct digest tokenizer_fingerprint(const struct tokenizer *tokenizer);

/* The id of the token spelt exactly so, or -1. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling);

struct encoding {
    const char *text; /* valid UTF-8 */
    size_t length;
    const char *from_user;   /* [length] or NULL. Nonzero bytes never make a special token or a marker. */
    bool add_special_tokens; /* run the post-processor, which may add a start token */
    size_t max_tokens; /* past this many, give up early with ERROR_CONTEXT_LENGTH_EXCEEDED; 0: no limit */
};

/* Appends to `out`. */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *out, const struct encoding *encoding,
                      struct error *error);

/* Appends the bytes that one token stands for in the middle of a text; they may be part of a character. */
void tokenizer_token_bytes(const struct tokenizer *tokenizer, struct buffer *out, int32_t token);

/* Whether `token`, which may be any number, is a special token. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t token);
