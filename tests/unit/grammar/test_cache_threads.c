#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <pthread.h>

#include "base/memory.h"
#include "grammar/grammar.h"
#include "tests/support/byte_tokenizer.h"

enum {
    SOURCE_COUNT = 300 /* more than the cache keeps */
};

static struct grammar *look_up(struct grammar_cache *cache, int number, bool compiles) {
    struct error error;
    json_t *source = json_pack("{s:{s:i}}", "schema", "const", number);
    struct grammar *grammar = compiles ? grammar_compile(cache, source, &error) : grammar_find(cache, source);
    json_decref(source);
    return grammar;
}

static void *compile_all(void *cache) {
    for (int number = 0; number < SOURCE_COUNT; number++) {
        struct grammar *grammar = look_up(cache, number, true);
        grammar_matcher_free(grammar_matcher_new(grammar));
        grammar_release(grammar);
    }
    return NULL;
}

static void grammars_are_shared_and_outlive_their_eviction(void **state) {
    (void)state;
    struct tokenizer *tokenizer = byte_tokenizer_new();
    struct grammar_cache *cache = grammar_cache_new(tokenizer, BYTE_TOKENIZER_SIZE);
    assert_null(look_up(cache, 7, false));
    struct grammar *seven = look_up(cache, 7, true);
    assert_ptr_equal(look_up(cache, 7, false), seven);
    grammar_release(seven);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_create(&threads[i], NULL, compile_all, cache);
    }
    for (int i = 0; i < 1000; i++) {
        struct grammar_matcher *matcher = grammar_matcher_new(seven);
        assert_true(grammar_matcher_accept(matcher, '7'));
        grammar_matcher_free(matcher);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    compile_all(cache);
    assert_null(look_up(cache, 7, false));
    struct grammar_matcher *matcher = grammar_matcher_new(seven);
    grammar_release(seven);
    assert_true(grammar_matcher_accept(matcher, '7') && grammar_matcher_may_end(matcher));
    grammar_matcher_free(matcher);
    grammar_cache_free(cache);
    tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(grammars_are_shared_and_outlive_their_eviction)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
