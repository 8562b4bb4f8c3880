#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/error.h"
#include "base/text.h"

static void a_prefix_keeps_the_code_and_the_message(void **state) {
    (void)state;
    struct error error;
    assert_false(error_set(&error, ERROR_MODEL_NOT_FOUND, "no %s", "%s model"));
    assert_false(error_prefix(&error, "job %d", 7));
    assert_string_equal(error.message, "job 7: no %s model");
    assert_string_equal(error_code_name(error.code), "model_not_found");
}

static void a_message_may_quote_the_one_that_it_replaces(void **state) {
    (void)state;
    struct error error;
    error_set(&error, ERROR_SETUP, "is missing");
    error_set(&error, ERROR_SETUP, "--model %s", error.message);
    assert_string_equal(error.message, "--model is missing");
}

static void stray_bytes_are_replaced(void **state) {
    (void)state;
    struct error error;
    error_set(&error, ERROR_SETUP, "<%s>", "\xFF");
    assert_string_equal(error.message, "<\xEF\xBF\xBD>");
}

static void a_long_message_is_cut_between_characters(void **state) {
    (void)state;
    struct error error;
    for (int padding = (int)sizeof error.message - 6; padding < (int)sizeof error.message + 2; padding++) {
        error_set(&error, ERROR_SETUP, "%*s🌊🌊", padding, "");
        size_t length = strlen(error.message);
        assert_in_range(length, sizeof error.message - 4, sizeof error.message - 1);
        assert_true(text_is_valid(error.message, length));
    }
}

static void records_never_show_a_code_outside_the_contract(void **state) {
    (void)state;
    assert_string_equal(error_code_name(ERROR_SETUP), "internal_error");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_keeps_the_code_and_the_message),
        cmocka_unit_test(a_message_may_quote_the_one_that_it_replaces),
        cmocka_unit_test(stray_bytes_are_replaced),
        cmocka_unit_test(a_long_message_is_cut_between_characters),
        cmocka_unit_test(records_never_show_a_code_outside_the_contract),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
