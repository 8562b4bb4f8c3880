/* An LRU cache of compiled grammars, by the digest of their source. */
#include <malloc.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/compiled_grammar.h"

enum {
    MAX_SOURCE_BYTES = 1 << 20,
    MAX_GRAMMARS = 256,
    COMPILES_PER_TRIM = 64,
    MAX_CACHE_BYTES = 128 << 20
};

struct grammar_cache {
    const struct tokenizer *tokenizer;
    int logit_count;
    pthread_mutex_t index_lock;
    struct token_index *index;
    atomic_size_t memo_bytes;
    atomic_uint compile_count;
    pthread_mutex_t lock;
    TAILQ_HEAD(, grammar) grammars; /* the last used first; each holds a reference */
};

struct grammar_cache *grammar_cache_new(const struct tokenizer *tokenizer, int logit_count) {
    struct grammar_cache *cache = memory_new(1, sizeof *cache);
    cache->tokenizer = tokenizer;
    cache->logit_count = logit_count;
    pthread_mutex_init(&cache->index_lock, NULL);
    pthread_mutex_init(&cache->lock, NULL);
    TAILQ_INIT(&cache->grammars);
    return cache;
}

/* Evicts the least recently used grammars, down to `max_count` and the limit on bytes. */
static void evict(struct grammar_cache *cache, size_t max_count) {
    size_t count = 0;
    size_t bytes = 0;
    for (struct grammar *grammar = TAILQ_FIRST(&cache->grammars), *next; grammar; grammar = next) {
        next = TAILQ_NEXT(grammar, lru_link);
        size_t size = grammar->rules.bytes + atomic_load(&grammar->memo_bytes);
        if (count < max_count && bytes + size <= MAX_CACHE_BYTES) {
            count++;
            bytes += size;
        } else {
            TAILQ_REMOVE(&cache->grammars, grammar, lru_link);
            grammar_release(grammar);
        }
    }
}

void grammar_cache_free(struct grammar_cache *cache) {
    if (!cache) {
        return;
    }
    evict(cache, 0);
    token_index_free(cache->index);
    pthread_mutex_destroy(&cache->index_lock);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

struct grammar *grammar_retain(struct grammar *grammar) {
    if (grammar) {
        atomic_fetch_add(&grammar->references, 1);
    }
    return grammar;
}

void grammar_release(struct grammar *grammar) {
    if (grammar && atomic_fetch_sub(&grammar->references, 1) == 1) {
        atomic_fetch_sub(grammar->all_memo_bytes, atomic_load(&grammar->memo_bytes));
        masks_free(&grammar->masks);
        rules_free(&grammar->rules);
        pthread_mutex_destroy(&grammar->lock);
        free(grammar);
    }
}

static int append_bounded(const char *bytes, size_t size, void *text) {
    buffer_append(text, bytes, size);
    return ((struct buffer *)text)->length > MAX_SOURCE_BYTES ? -1 : 0;
}

/* Keys are not sorted, since the order of properties matters. False if the source is too long. */
static bool identify(struct digest *digest, const json_t *source) {
    struct buffer text = {0};
    bool fits = json_dump_callback(source, append_bounded, &text, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
    struct digester *digester = digester_new();
    digester_add(digester, buffer_text(&text), text.length);
    *digest = digester_finish(digester);
    digester_free(digester);
    buffer_free(&text);
    return fits;
}

/* Returns a reference to the grammar with this digest. If there is none, the cache takes `fresh`, unless
 * NULL. */
static struct grammar *find_or_add(struct grammar_cache *cache, const struct digest *digest,
                                   struct grammar *fresh) {
    pthread_mutex_lock(&cache->lock);
    struct grammar *grammar = TAILQ_FIRST(&cache->grammars);
    while (grammar && memcmp(&grammar->digest, digest, sizeof *digest) != 0) {
        grammar = TAILQ_NEXT(grammar, lru_link);
    }
    if (grammar) {
        TAILQ_REMOVE(&cache->grammars, grammar, lru_link);
    } else {
        grammar = fresh;
    }
    if (grammar_retain(grammar)) {
        evict(cache, MAX_GRAMMARS - 1);
        TAILQ_INSERT_HEAD(&cache->grammars, grammar, lru_link);
    }
    pthread_mutex_unlock(&cache->lock);
    return grammar;
}

struct grammar *grammar_find(struct grammar_cache *cache, const json_t *source) {
    struct digest digest;
    return identify(&digest, source) ? find_or_add(cache, &digest, NULL) : NULL;
}

static const struct token_index *index_of(struct grammar_cache *cache) {
    pthread_mutex_lock(&cache->index_lock);
    if (!cache->index) {
        cache->index = token_index_new(cache->tokenizer, cache->logit_count);
    }
    pthread_mutex_unlock(&cache->index_lock);
    return cache->index;
}

/* Evicted grammars leave holes in the heap, which stay resident: tens of MiB over thousands of schemas. */
static void trim_heap_at_times(struct grammar_cache *cache) {
    if (atomic_fetch_add(&cache->compile_count, 1) % COMPILES_PER_TRIM == COMPILES_PER_TRIM - 1) {
        malloc_trim(0);
    }
}

struct grammar *grammar_compile(struct grammar_cache *cache, const json_t *source, struct error *error) {
    struct digest digest;
    if (!identify(&digest, source)) {
        error_set(error, ERROR_INVALID_REQUEST, "too long: more than %d bytes as JSON", MAX_SOURCE_BYTES);
        return NULL;
    }
    struct grammar *grammar = find_or_add(cache, &digest, NULL);
    if (grammar) {
        return grammar;
    }
    trim_heap_at_times(cache);
    struct grammar *fresh = memory_new(1, sizeof *fresh);
    fresh->references = 1;
    fresh->digest = digest;
    fresh->all_memo_bytes = &cache->memo_bytes;
    pthread_mutex_init(&fresh->lock, NULL);
    if (grammar_source_compile(&fresh->rules, source, cache->logit_count, error)) {
        masks_init(&fresh->masks, index_of(cache), &fresh->rules);
        if (lazy_dfa_start(&fresh->masks.dfa) != OVERFLOWED_STATE || grammar_explain_overflow(error)) {
            grammar = find_or_add(cache, &digest, fresh);
        }
    }
    if (grammar != fresh) {
        grammar_release(fresh);
    }
    return grammar;
}
