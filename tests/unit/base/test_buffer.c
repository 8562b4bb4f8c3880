#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/buffer.h"
#include "base/tokens.h"

static void an_empty_buffer_reads_as_empty_text(void **state) {
    (void)state;
    struct buffer buffer = {0};
    assert_string_equal(buffer_text(&buffer), "");
    buffer_truncate(&buffer, 0);
    buffer_append(&buffer, NULL, 0);
    assert_string_equal(buffer.data, "");
    buffer_free(&buffer);
    assert_int_equal(buffer.length, 0);
}

static void bytes_are_followed_by_a_nul_at_every_length(void **state) {
    (void)state;
    struct buffer buffer = {0};
    for (size_t length = 1; length <= 1000; length++) {
        *buffer_extend(&buffer, 1) = (char)('a' + length % 26);
        assert_int_equal(strlen(buffer.data), length);
    }
    assert_memory_equal(buffer.data, "bcd", 3);
    buffer_free(&buffer);
}

static void nuls_inside_are_kept(void **state) {
    (void)state;
    struct buffer buffer = {0};
    buffer_append(&buffer, "a\0b", 3);
    buffer_append_text(&buffer, "c");
    assert_int_equal(buffer.length, 4);
    assert_memory_equal(buffer.data, "a\0bc", 5);
    buffer_free(&buffer);
}

static void formatted_text_may_be_of_any_length(void **state) {
    (void)state;
    struct buffer buffer = {0};
    buffer_append_text(&buffer, "<");
    buffer_format(&buffer, "%100000d>", 7);
    assert_int_equal(buffer.length, 100002);
    assert_string_equal(buffer.data + 99999, " 7>");
    buffer_free(&buffer);
}

static void truncating_only_shortens(void **state) {
    (void)state;
    struct buffer buffer = {0};
    buffer_append_text(&buffer, "sluice");
    buffer_truncate(&buffer, 60);
    assert_int_equal(buffer.length, 6);
    buffer_truncate(&buffer, 3);
    assert_string_equal(buffer.data, "slu");
    buffer_free(&buffer);
}

static void token_lists_keep_their_order_as_they_grow(void **state) {
    (void)state;
    struct tokens tokens = {0};
    tokens_append(&tokens, NULL, 0);
    for (int32_t id = 0; id < 3000; id += 3) {
        tokens_push(&tokens, id);
        tokens_append(&tokens, (int32_t[]){id + 1, id + 2}, 2);
    }
    assert_int_equal(tokens.count, 3000);
    for (size_t i = 0; i < tokens.count; i++) {
        assert_int_equal(tokens.ids[i], i);
    }
    tokens_free(&tokens);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_buffer_reads_as_empty_text),
        cmocka_unit_test(bytes_are_followed_by_a_nul_at_every_length),
        cmocka_unit_test(nuls_inside_are_kept),
        cmocka_unit_test(formatted_text_may_be_of_any_length),
        cmocka_unit_test(truncating_only_shortens),
        cmocka_unit_test(token_lists_keep_their_order_as_they_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
