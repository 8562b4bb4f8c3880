/* An input is the source of a grammar, or else a regular expression. Its masks are followed at random. */
#include <xxhash.h>

#include "grammar/grammar.h"
#include "tests/fuzz/harness.h"

enum {
    MAX_TOKENS = 512,
    WALK_STEPS = 24,
    MASK_BITS = 32,
};

static bool is_allowed(const uint32_t *mask, int token) {
    return mask[token / MASK_BITS] >> token % MASK_BITS & 1;
}

/* The first token from `start` on, going round, that is allowed or not as wanted; or -1. */
static int find_token(const uint32_t *mask, int token_count, int start, bool allowed) {
    for (int i = 0; i < token_count; i++) {
        if (is_allowed(mask, (start + i) % token_count) == allowed) {
            return (start + i) % token_count;
        }
    }
    return -1;
}

/* Every byte has a token, so whatever a mask allows can be completed. */
static void walk(struct grammar *grammar, struct tokens *taken, unsigned seed) {
    int token_count = tokenizer_size(harness_tokenizer());
    struct grammar_matcher *matcher = grammar_matcher_new(grammar);
    uint32_t mask[MAX_TOKENS / MASK_BITS];
    for (int step = 0; step < WALK_STEPS; step++) {
        if (!grammar_matcher_fill(matcher, mask)) {
            assert(grammar_matcher_may_end(matcher) || grammar_matcher_has_overflowed(matcher));
            break;
        }
        assert(!grammar_matcher_must_end(matcher));
        int start = rand_r(&seed) % token_count;
        bool took_forbidden = grammar_matcher_accept(matcher, find_token(mask, token_count, start, false));
        int token = find_token(mask, token_count, start, true);
        bool took_allowed = grammar_matcher_accept(matcher, token);
        assert(!took_forbidden && took_allowed);
        tokens_push(taken, token);
    }
    grammar_matcher_free(matcher);
}

/* As after a takeover, with no masks. */
static void replay(struct grammar *grammar, const struct tokens *taken) {
    struct grammar_matcher *matcher = grammar_matcher_new(grammar);
    for (size_t i = 0; i < taken->count; i++) {
        bool accepted = grammar_matcher_accept(matcher, taken->ids[i]);
        assert(accepted);
    }
    grammar_matcher_free(matcher);
}

static void check_source(const json_t *source, unsigned seed) {
    const struct tokenizer *tokenizer = harness_tokenizer();
    assert(tokenizer_size(tokenizer) <= MAX_TOKENS);
    struct grammar_cache *cache = grammar_cache_new(tokenizer, tokenizer_size(tokenizer));
    struct error error;
    struct grammar *grammar = grammar_compile(cache, source, &error);
    if (grammar) {
        struct tokens taken = {0};
        walk(grammar, &taken, seed);
        replay(grammar, &taken);
        tokens_free(&taken);
    } else {
        harness_check_error(&error, ERROR_INVALID_REQUEST);
    }
    grammar_release(grammar);
    grammar_cache_free(cache);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *source = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!source) {
        source = json_pack("{ss#}", "regex", (const char *)data, (int)size);
    }
    if (source) {
        check_source(source, XXH32(data, size, 0));
    }
    json_decref(source);
    return 0;
}
