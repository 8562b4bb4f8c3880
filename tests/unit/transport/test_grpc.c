#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "schemas/backend.pb-c.h"
#include "transport/grpc/grpc_wire.h"
#include "transport/grpc/translate.h"

static void timeouts_are_rounded_up_to_milliseconds(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"99999999H", 359999996400000},
        {"2M", 120000},
        {"3S", 3000},
        {"4m", 4},
        {"1500u", 2},
        {"1n", 1},
        {"0m", 0},
        {"", -1},
        {"5", -1},
        {"S", -1},
        {"5s", -1},
        {"5SS", -1},
        {"-5S", -1},
        {"123456789S", -1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(grpc_timeout_ms(cases[i].text), cases[i].ms);
    }
}

static void a_reason_is_percent_encoded(void **state) {
    (void)state;
    struct buffer out = {0};
    grpc_append_reason(&out, "5% é\n");
    assert_string_equal(out.data, "5%25 %C3%A9%0A");
    buffer_free(&out);
}

/* Prompt, Temperature 0.7, StopPrompts, LogitBias, UseTokenizerTemplate and Messages. */
static const char REQUEST[] = "\x0a\x02Hi\x4d\x33\x33\x33\x3f\x6a\x01.\xba\x01\x07{\"5\":1}\xd8\x02\x01"
                              "\xe2\x02\x0a\x0a\x04user\x12\x02Ho";

static json_t *job_of(const char *bytes, size_t length) {
    ProtobufCMessage *options = grpc_unpack(&backend__predict_options__descriptor, bytes, length);
    struct error error = {0};
    json_t *job = options ? translate_prediction(options, &error) : NULL;
    assert_true(job || !options || error.code == ERROR_INVALID_REQUEST);
    protobuf_c_message_free_unpacked(options, NULL);
    return job;
}

static void zero_fields_take_the_defaults_of_localai(void **state) {
    (void)state;
    json_t *expected =
        json_loads("{\"prompt\": \"Hi\", \"max_tokens\": 200, \"top_p\": 0.9, \"min_p\": 0.0,"
                   "\"temperature\": 0.7, \"frequency_penalty\": 0.0, \"presence_penalty\": 0.0,"
                   "\"ignore_eos\": false, \"stop\": [\".\"], \"logit_bias\": {\"5\": 1}}",
                   0, NULL);
    json_t *job = job_of(REQUEST, sizeof REQUEST - 1);
    assert_true(json_equal(job, expected));
    json_decref(job);
    json_decref(expected);
}

static void any_changed_byte_gives_valid_json_or_a_refusal(void **state) {
    (void)state;
    for (size_t change = 0; change < 256 * (sizeof REQUEST - 1); change++) {
        char *bytes = memory_copy(REQUEST, sizeof REQUEST - 1);
        bytes[change / 256] = (char)change;
        json_t *job = job_of(bytes, sizeof REQUEST - 1);
        char *text = json_dumps(job, 0);
        assert_true(text || !job);
        free(text);
        json_decref(job);
        free(bytes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timeouts_are_rounded_up_to_milliseconds),
        cmocka_unit_test(a_reason_is_percent_encoded),
        cmocka_unit_test(zero_fields_take_the_defaults_of_localai),
        cmocka_unit_test(any_changed_byte_gives_valid_json_or_a_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
