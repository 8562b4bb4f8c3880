#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define REPLACEMENT "\xEF\xBF\xBD"

static void only_well_formed_utf8_is_valid(void **state) {
    (void)state;
    static const char *const malformed[] = {
        "\x80",             /* a lone continuation */
        "ok\xE2\x82",       /* cut short */
        "\xC0\xAF",         /* overlong */
        "\xED\xA0\x80",     /* a surrogate */
        "\xF4\x90\x80\x80", /* past U+10FFFF */
        "\xFF then text",
    };
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        assert_false(text_is_valid(malformed[i], strlen(malformed[i])));
    }
    assert_true(text_is_valid("", 0));
    assert_true(text_is_valid("a\0é水🌊", 11));
}

static void each_stray_byte_is_replaced(void **state) {
    (void)state;
    struct buffer out = {0};
    text_append_valid(&out, "é\xE2\x82!\xFF", 6);
    assert_string_equal(out.data, "é" REPLACEMENT REPLACEMENT "!" REPLACEMENT);
    buffer_free(&out);
}

static void controls_are_spelt_out(void **state) {
    (void)state;
    static const char text[] = "\x1b[2J\r\n\t\x7f\xC2\x9B水\x9B";
    struct buffer out = {0};
    text_append_printable(&out, text, sizeof text, false);
    assert_string_equal(out.data, "\\x1b[2J\\x0d\\x0a\\x09\\x7f\\x9b水" REPLACEMENT "\\x00");
    buffer_truncate(&out, 0);
    text_append_printable(&out, "a\r\n\tb", 5, true);
    assert_string_equal(out.data, "a\\x0d\n\tb");
    buffer_free(&out);
}

static void reals_are_spelt_as_python_does(void **state) {
    (void)state;
    static const char *const spellings[] = {"0.0",
                                            "-0.0",
                                            "0.1",
                                            "100.0",
                                            "0.0001",
                                            "1e-05",
                                            "0.30000000000000004",
                                            "1000000000000000.0",
                                            "1e+16",
                                            "5e-324",
                                            "-1.7976931348623157e+308"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        char text[TEXT_REAL_SIZE];
        text_real(text, strtod(spellings[i], NULL));
        assert_string_equal(text, spellings[i]);
    }
}

static void any_bytes_become_valid_text(void **state) {
    (void)state;
    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        size_t length = rand_r(&seed) % 12;
        char *bytes = memory_new(length, 1);
        for (size_t i = 0; i < length; i++) {
            bytes[i] = (char)rand_r(&seed);
        }
        struct buffer out = {0};
        text_append_valid(&out, bytes, length);
        assert_int_equal(text_is_valid(bytes, length), out.length == length);
        text_append_printable(&out, bytes, length, false);
        assert_true(text_is_valid(out.data, out.length));
        buffer_free(&out);
        free(bytes);
    }
}

static void a_cut_never_splits_a_character(void **state) {
    (void)state;
    static const size_t kept[] = {0, 1, 1, 3, 3, 3, 3, 7, 7};
    for (size_t limit = 0; limit < COUNT_OF(kept); limit++) {
        assert_int_equal(text_cut("aé🌊", 7, limit), kept[limit]);
    }
}

static void hex_is_lower_case(void **state) {
    (void)state;
    char out[7];
    text_hex(out, "\x00\x9A\xFF", 3);
    assert_string_equal(out, "009aff");
}

static void edit_distance_counts_the_fewest_edits(void **state) {
    (void)state;
    assert_int_equal(text_edit_distance("model", "model"), 0);
    assert_int_equal(text_edit_distance("", "abc"), 3);
    assert_int_equal(text_edit_distance("abc", ""), 3);
    assert_int_equal(text_edit_distance("kitten", "sitting"), 3);
    assert_int_equal(text_edit_distance("brokers", "borkers"), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_well_formed_utf8_is_valid),
        cmocka_unit_test(each_stray_byte_is_replaced),
        cmocka_unit_test(controls_are_spelt_out),
        cmocka_unit_test(reals_are_spelt_as_python_does),
        cmocka_unit_test(any_bytes_become_valid_text),
        cmocka_unit_test(a_cut_never_splits_a_character),
        cmocka_unit_test(hex_is_lower_case),
        cmocka_unit_test(edit_distance_counts_the_fewest_edits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
