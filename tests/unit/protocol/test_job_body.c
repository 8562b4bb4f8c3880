/* The index of a job's body must give what a scan of its text gives. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "http/endpoints/parsed_request.h"

static void assert_same_slice(const struct json_slice *indexed, const struct json_slice *scanned) {
    assert_ptr_equal(indexed->text, scanned->text);
    assert_int_equal(indexed->length, scanned->length);
    assert_int_equal(indexed->entries, scanned->entries);
    assert_int_equal(indexed->values, scanned->values);
    assert_int_equal(indexed->depth, scanned->depth);
    struct json_slice_cursor left = {.container = indexed};
    struct json_slice_cursor right = {.container = scanned};
    while (json_slice_next(&right)) {
        assert_true(json_slice_next(&left));
        assert_same_slice(&left.key, &right.key);
        assert_same_slice(&left.value, &right.value);
    }
    assert_false(json_slice_next(&left));
}

static void assert_agrees_with_scan(const struct job_body *body) {
    struct json_slice scanned;
    struct error error;
    if (json_slice_scan_object(&scanned, body->text, body->length, &error)) {
        assert_null(body->fault);
        assert_same_slice(&body->object, &scanned);
    } else {
        assert_non_null(strstr(body->fault, error.message));
    }
}

static void every_cut_and_changed_byte_reads_as_in_a_scan(void **state) {
    (void)state;
    char text[] = " { \"a\" : [1, {\"b\": 2}], \"body\": {\"c\": {\"d\": []}, \"e\": \"\\n\"}, \"f\": {}, "
                  "\"g\": null } ";
    for (size_t at = 0; at < strlen(text); at++) {
        struct job_body *cut = job_body_borrow(text, at);
        assert_agrees_with_scan(cut);
        job_body_free(cut);
        char original = text[at];
        for (const char *other = "{}[],:\" 1\xFF"; *other; other++) {
            text[at] = *other;
            struct job_body *changed = job_body_borrow(text, strlen(text));
            assert_agrees_with_scan(changed);
            job_body_free(changed);
        }
        text[at] = original;
    }
}

static void objects_too_large_for_the_index_are_still_read(void **state) {
    (void)state;
    static const struct {
        int outer;
        int inner;
        bool has_index;
        bool first_has_index;
    } cases[] = {{3, 64, true, true}, {3, 65, true, false}, {1024, 9, true, true}, {1025, 1, false, false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        for (int outer = 0; outer < cases[i].outer; outer++) {
            buffer_format(&text, "%s\"%d\":", outer > 0 ? "}," : "{", outer);
            for (int inner = 0; inner < cases[i].inner; inner++) {
                buffer_format(&text, "%s\"%d\":[0]", inner > 0 ? "," : "{", inner);
            }
        }
        buffer_append_text(&text, "}}");
        struct job_body *body = job_body_new(text.data, text.length);
        assert_null(body->fault);
        assert_agrees_with_scan(body);
        assert_int_equal(body->object.index != NULL, cases[i].has_index);
        assert_int_equal(json_slice_member(&body->object, "0").index != NULL, cases[i].first_has_index);
        job_body_free(body);
    }
}

static void a_job_made_of_a_request_has_a_true_index_of_its_own(void **state) {
    (void)state;
    char *text = memory_copy_text("{\"prompt\": [\"a\", [1, 2]], \"id\": \"x\", \"stop\": [\"x\", \"y\"], "
                                  "\"sampling_options\": {\"seed\": 3}}");
    struct parsed_request parsed;
    struct error error;
    assert_true(parsed_request_read(&parsed, parsed_request_read_completion, text, strlen(text), 0, &error));
    struct json_slice_cursor prompt = {.container = &parsed.prompts};
    assert_true(json_slice_next(&prompt));
    struct job_body *job = parsed_request_job(&parsed, "j", &prompt.value);
    parsed_request_free(&parsed);
    free(text);
    assert_string_equal(job->text, "{\"id\":\"j\",\"stream\":false,\"prompt\":\"a\",\"stop\":[\"x\", "
                                   "\"y\"],\"sampling_options\":{\"seed\": 3}}");
    assert_agrees_with_scan(job);
    job_body_free(job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_and_changed_byte_reads_as_in_a_scan),
        cmocka_unit_test(objects_too_large_for_the_index_are_still_read),
        cmocka_unit_test(a_job_made_of_a_request_has_a_true_index_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
