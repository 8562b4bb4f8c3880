/* Added tokens: those that are picked out of a text whole, before the model sees it. */
#pragma once

#include "tokenizer/normalizer.h"
#include "tokenizer/vocabulary.h"

/* A trie of spellings. Node 0 is unused, and stands for none. */
struct added_set {
    uint32_t first_nodes[UINT8_MAX + 1]; /* by a spelling's first byte */
    struct added_node *nodes;
    size_t count;
    size_t capacity;
};

struct added_tokens {
    struct added_set raw;        /* looked for in the text as it was given */
    struct added_set normalized; /* looked for in what the normalizer makes of the rest */
};

/* Fills zeroed `added` from the list "added_tokens", and enters each in the vocabulary. */
bool added_read(struct added_tokens *added, struct vocabulary *vocabulary,
                const struct normalizer *normalizer, json_t *settings, struct error *error);

/* Goes through `piece` in order: each token goes to `take_token`, with the sink's context, and each stretch
 * between them to `sink`. */
bool added_split(const struct added_set *set, struct piece piece, struct piece_sink sink,
                 bool (*take_token)(void *context, int32_t id));

void added_free(struct added_tokens *added);
