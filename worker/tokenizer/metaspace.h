/* SentencePiece's way of writing spaces, whose settings a pre-tokenizer and a decoder share. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum prepend_scheme {
    PREPEND_NEVER,
    PREPEND_FIRST, /* at the start of the whole text only */
    PREPEND_ALWAYS,
};

struct metaspace {
    const char *replacement; /* borrowed from the component */
    enum prepend_scheme prepend;
    bool split;
};

bool metaspace_read(struct metaspace *metaspace, json_t *component, struct error *error);
