/* The components of tokenizer.json: objects with a "type", alone or gathered in a Sequence. */
#pragma once

#include <jansson.h>

#include "base/error.h"

struct component_type {
    const char *name;
    bool (*read)(void *target, json_t *component, struct error *error);
};

struct component_family {
    const char *key;                    /* in tokenizer.json */
    const char *sequence_key;           /* under which a Sequence lists its members */
    const struct component_type *types; /* ends with a NULL name */
};

/* Reads each of the family's components in `settings`, in order. An unknown type is refused by name. */
bool component_read_all(void *target, json_t *settings, const struct component_family *family,
                        struct error *error);

/* json_unpack, with its complaint as the error. */
bool component_unpack(json_t *component, struct error *error, const char *format, ...);

/* SentencePiece's way of writing spaces, whose settings a pre-tokenizer and a decoder share. */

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
