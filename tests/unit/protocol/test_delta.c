#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "protocol/delta.h"
#include "records/record.h"

#define HEAD "{\"id\":\"a\",\"origin\":\"0:1\",\"attempt\":0,\"seq\":0,\"index\":0,"

static json_t *parse(const char *text) {
    json_t *record = json_loads(text, JSON_ALLOW_NUL, NULL);
    assert_non_null(record);
    return record;
}

static void read_into(struct delta *delta, const char *text) {
    json_t *record = parse(text);
    delta_read(delta, record);
    json_decref(record);
}

static void assert_written_as(struct delta *delta, const char *text) {
    struct buffer out = {0};
    record_write(&out, &(struct record){.id = "a", .origin = "0:1", .delta = delta});
    json_t *written = parse(out.data);
    json_t *expected = parse(text);
    assert_true(json_equal(written, expected));
    json_decref(written);
    json_decref(expected);
    buffer_free(&out);
    delta_free(delta);
}

static void a_record_is_written_again_as_it_was(void **state) {
    (void)state;
    static const char *const records[] = {
        HEAD "\"token_ids\":[],\"text\":\"\",\"finish_reason\":\"error\"}",
        HEAD
        "\"token_ids\":[1],\"text\":\"a\\u0000\",\"finish_reason\":\"stop\",\"stop_reason\":\"\\u0000\"}",
        HEAD "\"token_ids\":[],\"text\":\"\",\"scores\":[[0.100000001,-1.17549435e-38],[1e+10,3]]}",
        HEAD "\"token_ids\":[1,2],\"text\":\"\",\"reasoning_content\":\"so\",\"reasoning_tokens\":1,"
             "\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":\"}\"}},{\"index\":1,"
             "\"id\":\"abcdefghi\",\"type\":\"function\",\"function\":{\"name\":\"f\",\"arguments\":\"\"}}]}",
    };
    for (size_t i = 0; i < sizeof records / sizeof *records; i++) {
        struct delta delta = {0};
        read_into(&delta, records[i]);
        assert_written_as(&delta, records[i]);
    }
}

static void a_later_record_is_appended(void **state) {
    (void)state;
    struct delta delta = {0};
    read_into(&delta, HEAD "\"token_ids\":[1],\"text\":\"a\",\"reasoning_tokens\":1,"
                           "\"logprobs\":{\"content\":[{\"logprob\":-1.19209290e-07}]}}");
    read_into(&delta, HEAD "\"token_ids\":[2],\"text\":\"b\",\"reasoning_tokens\":1,\"stop_reason\":2,"
                           "\"logprobs\":{\"content\":[{\"logprob\":-9999}]},\"finish_reason\":\"stop\"}");
    assert_written_as(&delta, HEAD "\"token_ids\":[1,2],\"text\":\"ab\",\"reasoning_tokens\":2,"
                                   "\"logprobs\":{\"content\":[{\"logprob\":-1.19209290e-07},"
                                   "{\"logprob\":-9999}]},\"finish_reason\":\"stop\",\"stop_reason\":2}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_is_written_again_as_it_was),
        cmocka_unit_test(a_later_record_is_appended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
