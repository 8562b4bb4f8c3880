/* The vocabulary as tries and precomputed bitmasks. It never changes.
 *
 * Tokens are divided into slices by the characters that they use. Where a terminal takes any text of a
 * slice's alphabet up to some length, a precomputed mask covers the whole slice; elsewhere its trie is
 * walked. */
#pragma once

#include "grammar/charset.h"
#include "tokenizer/tokenizer.h"

enum {
    PLAIN_SLICES = 8,
    MAX_PLAIN_LENGTH = 32, /* characters; longer tokens are in the last trie */
    MAX_TOKEN_BYTES = 1024 /* a longer token is never allowed */
};

/* In depth-first order. Tokens with the same bytes are siblings. */
struct trie_node {
    uint8_t byte;
    uint16_t depth; /* how many bytes come before */
    int32_t token;  /* or -1 */
    uint32_t end;   /* the first node that is not under this one */
};

struct trie {
    struct trie_node *nodes;
    size_t count;
    size_t capacity;
};

struct slice {
    struct charset alphabet;
    int shortest; /* token, in characters */
    int longest;
    uint32_t *masks; /* [MAX_PLAIN_LENGTH][word_count] the tokens of up to 1, 2... characters */
};

struct token_index {
    int token_count;
    size_t word_count;
    int longest_token; /* in bytes */
    struct buffer bytes;
    uint32_t *starts; /* [token_count + 1] in `bytes`; a special token has none */
    struct slice slices[PLAIN_SLICES];
    struct slice all_plain;              /* those slices together */
    struct trie tries[PLAIN_SLICES + 1]; /* one for each slice, and one for the tokens in none */
    /* [longest_in_string + 1][word_count] the tokens that add at most 0, 1... characters to a JSON string */
    uint32_t *fitting;
    int longest_in_string;
    uint32_t *punctuated; /* [word_count] the tokens that have a quote or a comma */
};

struct token_index *token_index_new(const struct tokenizer *tokenizer, int token_count);
void token_index_free(struct token_index *index);

static inline void token_mask_set(uint32_t *mask, int32_t token) {
    mask[token / 32] |= 1U << token % 32;
}
