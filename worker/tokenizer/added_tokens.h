/* Added tokens: those that are picked out of a text whole, before the model sees it. */
#pragma once

#include "tokenizer/normalizer.h"
#include "tokenizer/vocabulary.h"

/* A trie of the tokens' texts. Node 0 is unused, and stands for none. */
struct token_trie {
    uint32_t first_nodes[UINT8_MAX + 1]; /* by a spelling's first byte */
    struct token_trie_node *nodes;
    size_t count;
    size_t capacity;
};

struct added_tokens {
    struct token_trie raw;        /* looked for in the text as it was given */
    struct token_trie normalized; /* looked for in what the normalizer makes of the rest */
};

/* Fills zeroed `added` from the list "added_tokens", and enters each in the vocabulary. */
bool added_tokens_read(struct added_tokens *added, struct vocabulary *vocabulary,
                       const struct normalizer *normalizer, json_t *settings, struct error *error);

/* Goes through `piece` in order: each token goes to `take_token`, with the sink's context, and each stretch
 * between them to `sink`. */
bool added_tokens_split(const struct token_trie *set, struct piece piece, struct piece_sink sink,
                        bool (*take_token)(void *context, int32_t id));

void added_tokens_free(struct added_tokens *added);
