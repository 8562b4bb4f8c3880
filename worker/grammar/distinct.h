/* Enforces uniqueItems, and distinct keys under minProperties. No context-free grammar can, so a matcher
 * remembers the texts that its DISTINCT terminals have read between the same brackets. It refuses a byte that
 * completes a repeat, or after which only repeats are possible. */
#pragma once

#include "grammar/lazy_dfa.h"
#include "grammar/token_index.h"

/* A zeroed one is at the start of the answer. */
struct distinct {
    /* The buffers only grow, so restoring a copy of this rolls back. */
    struct distinct_place {
        int32_t scope; /* the innermost open bracket, from 1; 0 outside all whose contents are distinct */
        bool in_string;
        bool is_escaped;
        bool in_item;
        bool is_longest;       /* the item cannot go on */
        bool has_room;         /* however the item goes on, it can still end as a new one */
        size_t item_start;     /* in `texts` */
        size_t decoded_length; /* of `spelling` */
        size_t spelling_length;
        size_t texts_length;
        size_t scope_count;
        size_t item_count;
    } at;
    struct buffer spelling; /* of the items, as in JSON but without quotes */
    struct buffer texts;    /* of the items, without escapes */
    struct distinct_scope *scopes;
    size_t scope_capacity;
    struct distinct_item *items;
    size_t item_capacity;
    struct word *alike; /* scratch */
    size_t alike_capacity;
};

/* `token` is one that `state` takes. False, and nothing changes, if it is refused. */
bool distinct_accept(struct distinct *distinct, struct lazy_dfa *dfa, int32_t state,
                     const struct token_index *index, int32_t token);

/* Takes the tokens that would be refused out of the mask of `state`. Returns whether any is left. */
bool distinct_filter(struct distinct *distinct, struct lazy_dfa *dfa, int32_t state,
                     const struct token_index *index, uint32_t *allowed);

void distinct_free(struct distinct *distinct);
