/* The BPE model: turns one word into tokens, none of them special but the unknown token. */
#pragma once

#include "base/tokens.h"
#include "tokenizer/tokenizer_json.h"

struct merge {
    int32_t left;
    int32_t right;
    int32_t result;
    uint32_t rank; /* the lowest merges first */
};

struct merges {
    struct merge *sorted; /* by left token, right token and rank */
    size_t count;
    uint32_t *starts; /* [vocabulary size + 1] where each left token's merges begin */

    /* By the last byte of one spelling and the first of the next: whether any merge joins two such. */
    bool may_join[UINT8_MAX + 1][UINT8_MAX + 1];
};

/* One thread's working memory for merging. A zeroed one is empty. */
struct merge_scratch {
    struct symbol *symbols;
    size_t symbol_capacity;
    uint64_t *heap;
    size_t heap_count;
    size_t heap_capacity;
};

void merge_scratch_free(struct merge_scratch *scratch);

enum {
    BPE_QUICK_CHARACTERS = 0x180 /* all that byte-level spelling uses */
};

struct bpe {
    const struct vocabulary *vocabulary;
    struct merges merges;
    int32_t character_ids[BPE_QUICK_CHARACTERS];
    int32_t byte_ids[UINT8_MAX + 1]; /* of <0x00> to <0xFF>; NO_TOKEN without byte_fallback */
    int32_t unknown_id;              /* with NO_TOKEN, unknown characters are dropped */
    bool fuse_unknown;
    bool ignore_merges; /* a word that is in the vocabulary is that token */
};

/* Fills zeroed `bpe`. The vocabulary has its added tokens by now, and outlives it. */
bool bpe_read(struct bpe *bpe, const struct vocabulary *vocabulary, const struct tokenizer_json *json,
              struct error *error);

/* Appends the word's tokens. Returns false as soon as `out` is sure to end up with more than `max_count`. */
bool bpe_encode(const struct bpe *bpe, struct merge_scratch *scratch, struct tokens *out, struct piece word,
                size_t max_count);

void bpe_free(struct bpe *bpe);
