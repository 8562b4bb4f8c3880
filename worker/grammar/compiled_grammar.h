/* A grammar, as grammar_cache.c and grammar_matcher.c share it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "grammar/grammar.h"
#include "grammar/masks.h"

enum {
    MAX_MEMO_BYTES = 24 << 20,
    MAX_ALL_MEMO_BYTES = 256 << 20,
    MAX_CROWDED_BYTES = 1 << 20 /* one grammar's memo, while all together are past their limit */
};

struct grammar {
    atomic_int references;
    struct rules rules;
    struct masks masks;            /* the memo; belongs to the matchers' thread */
    atomic_size_t memo_bytes;      /* its size, for the cache to read */
    atomic_size_t *all_memo_bytes; /* the cache's sum of those, over evicted grammars too */
    size_t kept_bytes;             /* its size after it was last cleared */

    pthread_mutex_t lock; /* for the list */
    LIST_HEAD(, grammar_matcher) matchers;

    struct digest digest; /* these belong to the cache */
    TAILQ_ENTRY(grammar) lru_link;
};

/* Compiles a source, as grammar.h describes it. Token ids are below `token_count`. Free `rules` either way.
 */
bool grammar_source_compile(struct rules *rules, const json_t *source, int token_count, struct error *error);
