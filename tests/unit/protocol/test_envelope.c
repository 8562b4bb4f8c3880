#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "protocol/envelope.h"
#include "tests/support/job_text.h"

static const int64_t PUBLISHED_MS = 1800000000000;

/* The error's code is ERROR_NONE on success. */
static struct error read_job(struct envelope *envelope, const char *job) {
    char *text = job_text(job);
    struct error error = {0};
    struct job_body *body = job_body_borrow(text, strlen(text));
    bool valid = envelope_read(envelope, body, PUBLISHED_MS, &error);
    assert_int_equal(valid, error.code == ERROR_NONE);
    job_body_free(body);
    free(text);
    return error;
}

static struct envelope read_good(const char *job) {
    struct envelope envelope;
    assert_string_equal(read_job(&envelope, job).message, "");
    assert_true(envelope.is_object);
    return envelope;
}

static void assert_refused(const char *job, bool is_object, const char *words) {
    struct envelope envelope;
    struct error error = read_job(&envelope, job);
    job_text_assert_error(&error, ERROR_INVALID_REQUEST, words);
    assert_int_equal(envelope.is_object, is_object);
    envelope_free(&envelope);
}

static void null_is_absent_and_other_fields_are_not_judged(void **state) {
    (void)state;
    struct envelope envelope =
        read_good("{'id': null, 'metadata': null, 'top_p': 7, 'tools': [1], 'body': 1}");
    assert_null(envelope.id);
    assert_null(envelope.model);
    assert_null(envelope.reply_topic);
    assert_null(envelope.metadata);
    assert_int_equal(envelope.reply_partition, -1);
    assert_int_equal(envelope.deadline_ms, 0);
}

static void a_file_with_a_mark_and_crlf_is_read(void **state) {
    (void)state;
    struct envelope envelope = read_good("\xEF\xBB\xBF{\r\n\t'\\u0069d' : 'caf\\u00e9',\r\n'model': 'm',\r\n"
                                         "'reply_topic': 'llm.tokens.a', 'reply_partition': 3.0\r\n}\r\n");
    assert_string_equal(envelope.id, "café");
    assert_string_equal(envelope.model, "m");
    assert_string_equal(envelope.reply_topic, "llm.tokens.a");
    assert_int_equal(envelope.reply_partition, 3);
    envelope_free(&envelope);
}

static void a_batch_line_is_named_by_custom_id_unless_it_has_an_id(void **state) {
    (void)state;
    struct envelope envelope = read_good("{'custom_id': 'r-1', 'body': {'model': 'm'}}");
    assert_string_equal(envelope.id, "r-1");
    assert_string_equal(envelope.model, "m");
    envelope_free(&envelope);

    envelope = read_good("{'id': 'a', 'custom_id': 'r-1'}");
    assert_string_equal(envelope.id, "a");
    envelope_free(&envelope);
}

static void the_earlier_of_deadline_and_timeout_counts(void **state) {
    (void)state;
    assert_int_equal(read_good("{'timeout': 0.25}").deadline_ms, PUBLISHED_MS + 250);
    assert_int_equal(read_good("{'timeout': 0}").deadline_ms, PUBLISHED_MS);
    assert_int_equal(read_good("{'deadline': 1800000001.5, 'timeout': 2}").deadline_ms, PUBLISHED_MS + 1500);
    assert_int_equal(read_good("{'deadline': 1800000003, 'timeout': 2}").deadline_ms, PUBLISHED_MS + 2000);
    assert_int_equal(read_good("{'deadline': 0}").deadline_ms, 1);
}

static void metadata_keeps_its_spelling(void **state) {
    (void)state;
    struct envelope envelope = read_good("{'metadata': { 'z' : [0.1, 1E3, 5.0],\n 'a': ' \\' \\u0000' }}");
    char *expected = job_text("{'z':[0.1,1E3,5.0],'a':' \\' \\u0000'}");
    assert_string_equal(envelope.metadata, expected);
    free(expected);
    envelope_free(&envelope);
}

static void a_bad_field_leaves_the_others_usable(void **state) {
    (void)state;
    struct envelope envelope;
    struct error error =
        read_job(&envelope, "{'model': 1, 'reply_partition': -2, 'id': 'a', 'metadata': {}}");
    job_text_assert_error(&error, ERROR_INVALID_REQUEST, "model must be a string of 1 to 512 bytes; it is 1");
    assert_string_equal(envelope.id, "a");
    assert_string_equal(envelope.metadata, "{}");
    assert_int_equal(envelope.reply_partition, -1);
    envelope_free(&envelope);
}

static void errors_name_the_field(void **state) {
    (void)state;
    assert_refused("{'deadline': 1800000000000}", true, "deadline must be Unix time in seconds");
    assert_refused("{'timeout': -1}", true, "timeout must be a number from 0");
    assert_refused("{'id': 'a\\u0000b'}", true, "id must not contain a NUL");
    assert_refused("{'id': '\\ud800'}", true, "id has half of a surrogate pair");
    assert_refused("{'id': 'a', 'id': 'b'}", true, "id is given twice");
    assert_refused("{'reply_topic': 'a/b'}", true, "reply_topic must be a Kafka topic name");
}

static void what_is_no_object_says_why(void **state) {
    (void)state;
    assert_refused("", false, "it is empty");
    assert_refused("[1]", false, "does not start with {");
    assert_refused("{'a': [1", false, "ends too soon");
    assert_refused("{'a': 1,}", false, "byte 9 is unexpected");
    assert_refused("{} {}", false, "byte 4 is unexpected");
    assert_refused("{'a': '\xFF'}", false, "not valid UTF-8");
}

static void sizes_are_limited(void **state) {
    (void)state;
    struct buffer job = {0};
    buffer_format(&job, "{'metadata': {'a': '%*s'}}", MAX_METADATA_BYTES - 8, "");
    struct envelope envelope = read_good(job.data);
    assert_int_equal(strlen(envelope.metadata), MAX_METADATA_BYTES);
    envelope_free(&envelope);

    buffer_truncate(&job, 0);
    buffer_format(&job, "{'metadata': {'a': '%*s'}}", MAX_METADATA_BYTES - 7, "");
    assert_refused(job.data, true, "metadata is larger than 65536 bytes");

    buffer_truncate(&job, 0);
    buffer_format(&job, "{%*s}", MAX_JOB_BYTES - 1, "");
    assert_refused(job.data, false, "the limit is 8388608");
    buffer_free(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(null_is_absent_and_other_fields_are_not_judged),
        cmocka_unit_test(a_file_with_a_mark_and_crlf_is_read),
        cmocka_unit_test(a_batch_line_is_named_by_custom_id_unless_it_has_an_id),
        cmocka_unit_test(the_earlier_of_deadline_and_timeout_counts),
        cmocka_unit_test(metadata_keeps_its_spelling),
        cmocka_unit_test(a_bad_field_leaves_the_others_usable),
        cmocka_unit_test(errors_name_the_field),
        cmocka_unit_test(what_is_no_object_says_why),
        cmocka_unit_test(sizes_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
