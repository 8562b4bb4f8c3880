/* What made an attempt's tokens, so that the next attempt can tell whether it may continue them, and how. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/digest.h"

/* Streams of format version 1 have only the first three. What is absent is empty. */
struct fingerprints {
    char weights[DIGEST_TEXT_SIZE]; /* the checkpoint, and the types that it is rounded to */
    char tokenizer[DIGEST_TEXT_SIZE];
    char adapter[DIGEST_TEXT_SIZE];
    char checkpoint[DIGEST_TEXT_SIZE];
    char arithmetic[DIGEST_TEXT_SIZE];
    char profile[DIGEST_TEXT_SIZE]; /* the template and defaults that the job is pinned to */
    char prompt[DIGEST_TEXT_SIZE];
};

/* As a JSON object. */
void fingerprints_write(struct buffer *out, const struct fingerprints *fingerprints);
struct fingerprints fingerprints_read(const json_t *object);

/* NULL if they are of one model; else the part that differs, such as "tokenizer". */
const char *fingerprints_other_model(const struct fingerprints *one, const struct fingerprints *other);

bool fingerprints_have_same_arithmetic(const struct fingerprints *one, const struct fingerprints *other);
