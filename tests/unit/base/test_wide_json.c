#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "tests/support/job_text.h"

static json_t *load(const char *single_quoted) {
    char *text = job_text(single_quoted);
    json_t *tree = wide_json_load(text, strlen(text), JSON_DECODE_ANY, NULL);
    free(text);
    return tree;
}

static void assert_converted(const char *given, size_t flags, const char *expected) {
    json_t *tree = load(given);
    char *text = job_text(expected);
    struct buffer out = {0};
    wide_json_dump(&out, tree, flags);
    assert_string_equal(buffer_text(&out), text);
    buffer_free(&out);
    free(text);
    json_decref(tree);
}

static void wide_numbers_come_back_as_written(void **state) {
    (void)state;
    static const char *const texts[] = {
        "18446744073709551615",
        "[9223372036854775807,9223372036854775808,-9223372036854775808,-9223372036854775809]",
        "{'a':1e999,'b':[-1.5E+400,true,false,2.5],'1e999':'\\'1e999\\\\'}",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_converted(texts[i], JSON_COMPACT, texts[i]);
    }
    assert_converted("{'a':1e999,'b':1}", 0, "{'a': 1e999, 'b': 1}");

    json_t *tree = load(texts[1]);
    assert_int_equal(json_integer_value(json_array_get(tree, 0)), INT64_MAX);
    assert_null(wide_json_number(json_array_get(tree, 0)));
    assert_string_equal(wide_json_number(json_array_get(tree, 1)), "9223372036854775808");
    json_decref(tree);
}

static void an_object_that_only_has_the_key_stays_one(void **state) {
    (void)state;
    static const char *const texts[] = {"{'\uFDD0':'1'}", "{'\uFDD0':'1e999 '}", "{'\uFDD0':1}",
                                        "{'\uFDD0':'1e999','a':1}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        json_t *tree = load(texts[i]);
        assert_null(wide_json_number(tree));
        json_decref(tree);
        assert_converted(texts[i], JSON_COMPACT, texts[i]);
    }
}

static void half_a_surrogate_pair_is_replaced(void **state) {
    (void)state;
    assert_converted("{'\\udc00':'a\\uD83D\\ud83d\\ude00\\ude00\\\\ud83d\\ud83d\\n\\ud83d'}", JSON_COMPACT,
                     "{'\uFFFD':'a\uFFFD\U0001F600\uFFFD\\\\ud83d\uFFFD\\n\uFFFD'}");
}

static void what_is_no_json_is_still_refused(void **state) {
    (void)state;
    static const char *const texts[] = {"",          "[1e999e]",  "[01234567890123456789012]",
                                        "[1e999-1]", "{1e999:1}", "[+1e999]",
                                        "'\\ud8",    "'\\ud8zz'", "'\\ud800\\",
                                        "[1e999",    "NaN"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_null(load(texts[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wide_numbers_come_back_as_written),
        cmocka_unit_test(an_object_that_only_has_the_key_stays_one),
        cmocka_unit_test(half_a_surrogate_pair_is_replaced),
        cmocka_unit_test(what_is_no_json_is_still_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
