#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

static int set_up(void **state) {
    char *path = memory_copy_text("/tmp/sluice-test-XXXXXX");
    *state = path;
    return close(mkstemp(path));
}

static int tear_down(void **state) {
    unlink(*state);
    free(*state);
    return 0;
}

static void put(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

static void text_is_appended_without_its_byte_order_mark(void **state) {
    put(*state, "\xEF\xBB\xBFtext");
    struct buffer out = {0};
    struct error error;
    buffer_append_text(&out, "some ");
    assert_true(file_read_text(&out, *state, &error));
    assert_string_equal(out.data, "some text");
    assert_int_equal(out.length, 9);
    buffer_free(&out);
}

static void sizes_around_a_chunk_are_read_whole(void **state) {
    static const int sizes[] = {0, 1, 65535, 65536, 65537, 131072};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *text = memory_format("%*s", sizes[i], "");
        put(*state, text);
        struct buffer out = {0};
        struct error error;
        assert_true(file_read_text(&out, *state, &error));
        assert_int_equal(out.length, sizes[i]);
        assert_string_equal(out.data, text);
        buffer_free(&out);
        free(text);
    }
}

static void json_may_be_saved_on_windows(void **state) {
    put(*state, "\xEF\xBB\xBF{\r\n  \"a\": 1\r\n}\r\n");
    struct error error;
    json_t *root = file_read_json(*state, &error);
    assert_int_equal(json_integer_value(json_object_get(root, "a")), 1);
    json_decref(root);
}

static void assert_refused(const char *path, const char *reason) {
    struct error error;
    assert_null(file_read_json(path, &error));
    assert_non_null(strstr(error.message, path));
    assert_non_null(strstr(error.message, reason));
}

static void errors_name_the_path_and_the_cause(void **state) {
    assert_refused(*state, "not valid JSON");
    put(*state, "{\n\"a\": 1,\n}");
    assert_refused(*state, "line 3");
    put(*state, "[]");
    assert_refused(*state, "must hold a JSON object");
    assert_refused("/tmp", "Is a directory");
    assert_true(file_exists(*state));
    unlink(*state);
    assert_false(file_exists(*state));
    assert_refused(*state, "No such file");
}

static void the_slips_of_editors_and_other_formats_are_named(void **state) {
    static const char *const cases[][2] = {
        {"{\n\"a\": 1,\n}", "line 3, column 1: JSON allows no comma before a closing brace"},
        {"{\"a\": [1,]}", "no comma before a closing bracket"},
        {"// settings\n{}", "no comments"},
        {"{\"a\": 1 # one\n}", "no comments"},
        {"{'a': 1}", "double quotes"},
        {"{\"a\": NaN}", "no NaN"},
        {"{\"a\": Infinity}", "no Infinity"},
        {"{\"a\": \"caf\xE9\"}", "not UTF-8"},
        {"\xFF\xFE{", "it is UTF-16; save it as UTF-8"},
        {"version https://git-lfs.github.com/spec/v1\n", "run `git lfs pull`"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put(*state, cases[i][0]);
        assert_refused(*state, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(text_is_appended_without_its_byte_order_mark, set_up, tear_down),
        cmocka_unit_test_setup_teardown(sizes_around_a_chunk_are_read_whole, set_up, tear_down),
        cmocka_unit_test_setup_teardown(json_may_be_saved_on_windows, set_up, tear_down),
        cmocka_unit_test_setup_teardown(errors_name_the_path_and_the_cause, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_slips_of_editors_and_other_formats_are_named, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
