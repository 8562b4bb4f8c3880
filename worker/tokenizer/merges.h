/* BPE's merge table, and the algorithm that applies it with a priority queue. */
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

/* Fills zeroed `merges`. Those that would make a special token are left out: no text can forge one. */
bool merges_read(struct merges *merges, const struct vocabulary *vocabulary,
                 const struct tokenizer_json *tokenizer_json, struct error *error);

void merges_free(struct merges *merges);

/* One thread's working memory for merging. A zeroed one is empty. */
struct merge_scratch {
    struct symbol *symbols;
    size_t symbol_capacity;
    uint64_t *heap;
    size_t heap_count;
    size_t heap_capacity;
};

/* Merges the tokens from `start` on, in place, until no merge applies. Takes n log n time. */
void merges_apply(const struct merges *merges, struct merge_scratch *scratch, struct tokens *tokens,
                  size_t start);

void merge_scratch_free(struct merge_scratch *scratch);
