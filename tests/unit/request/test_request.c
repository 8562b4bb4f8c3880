#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "request/request.h"
#include "tests/support/job_text.h"

static const struct sampling DEFAULTS = {
    .temperature = 0.5F, .top_p = 0.75F, .top_k = 40, .repetition_penalty = 1, .seed = 99};

/* `fields` are the job without its braces. The error's code is ERROR_NONE on success. */
static struct error read_fields(struct request *request, const char *fields) {
    char *job = memory_format("{%s}", fields);
    char *text = job_text(job);
    struct error error = {0};
    struct job_body *body = job_body_borrow(text, strlen(text));
    bool valid = request_read(request, body, &DEFAULTS, &error);
    assert_int_equal(valid, error.code == ERROR_NONE);
    job_body_free(body);
    free(text);
    free(job);
    return error;
}

static struct request read_good(const char *fields) {
    struct request request;
    assert_string_equal(read_fields(&request, fields).message, "");
    return request;
}

static struct sampling read_sampling(const char *fields) {
    char *all = memory_format("'prompt': 'a', %s", fields);
    struct request request = read_good(all);
    struct sampling sampling = request.job->sampling;
    request_free(&request);
    free(all);
    return sampling;
}

static void assert_refused(const char *fields, const char *words) {
    struct request request;
    struct error error = read_fields(&request, fields);
    job_text_assert_error(&error, ERROR_INVALID_REQUEST, words);
    request_free(&request);
}

static void zero_is_a_value_and_null_is_not(void **state) {
    (void)state;
    struct sampling sampling = read_sampling("'temperature': 0, 'seed': 0, 'top_k': -1, 'top_p': null");
    assert_true(sampling.temperature == 0);
    assert_int_equal(sampling.seed, 0);
    assert_int_equal(sampling.top_k, 0);
    assert_true(sampling.top_p == DEFAULTS.top_p);
    assert_int_equal(read_sampling("'seed': null").seed, DEFAULTS.seed);
    assert_true(read_sampling("'temperature': 1e-40").temperature == 0);
}

static void seeds_keep_all_their_bits(void **state) {
    (void)state;
    assert_int_equal(read_sampling("'seed': 9223372036854775807").seed, INT64_MAX);
    assert_int_equal(read_sampling("'seed': 9007199254740993").seed, 9007199254740993);
    assert_int_equal(read_sampling("'seed': -1").seed, UINT64_MAX);
    assert_int_equal(read_sampling("'seed': 5.0").seed, 5);
}

static void each_field_reaches_its_place(void **state) {
    (void)state;
    struct request request = read_good(
        "'prompt': [4, 5.0], 'top_p': 0.5, 'min_p': 0.25, 'repetition_penalty': 1.5, 'presence_penalty': -1,"
        "'frequency_penalty': 2, 'n': 3, 'max_completion_tokens': 9, 'max_tokens': 9.0, 'min_tokens': 2,"
        "'max_length': 30, 'logit_bias': {'7': -100, '3': 0.5}, 'stop': ['ab', 'c'], 'stop_token_ids': [8],"
        "'ignore_eos': true, 'include_stop_str_in_output': true, 'skip_special_tokens': false,"
        "'cache_salt': 'salt', 'stream': false, 'add_special_tokens': false");
    const struct job *job = request.job;
    assert_int_equal(job->prompt.count, 2);
    assert_int_equal(job->prompt.ids[1], 5);
    assert_true(job->sampling.top_p == 0.5 && job->sampling.min_p == 0.25);
    assert_true(job->sampling.repetition_penalty == 1.5);
    assert_true(job->sampling.presence_penalty == -1 && job->sampling.frequency_penalty == 2);
    assert_int_equal(job->choice_count, 3);
    assert_int_equal(job->stopping.max_tokens, 9);
    assert_int_equal(job->stopping.min_tokens, 2);
    assert_int_equal(request.max_length, 30);
    assert_int_equal(job->bias_count, 2);
    assert_true(job->biases[0].token == 3 && job->biases[0].bias == 0.5);
    assert_int_equal(job->stopping.string_count, 2);
    assert_string_equal(job->stopping.strings[1].data, "c");
    assert_int_equal(job->stopping.stop_tokens.ids[0], 8);
    assert_true(request.ignore_eos && job->stopping.include_string);
    assert_false(job->skip_special_tokens || request.stream || request.add_special_tokens);
    assert_string_equal(job->cache_salt.data, "salt");
    assert_int_equal(request.warnings.count, 0);
    request_free(&request);
}

static void logprobs_come_in_both_styles(void **state) {
    (void)state;
    assert_int_equal(read_sampling("'logprobs': null").top_logprobs, NO_LOGPROBS);
    assert_int_equal(read_sampling("'logprobs': false, 'top_logprobs': 0").top_logprobs, NO_LOGPROBS);
    assert_int_equal(read_sampling("'logprobs': true").top_logprobs, 0);
    assert_int_equal(read_sampling("'logprobs': 0").top_logprobs, 0);
    assert_int_equal(read_sampling("'logprobs': 5").top_logprobs, 5);
    assert_int_equal(read_sampling("'logprobs': true, 'top_logprobs': 3").top_logprobs, 3);
    assert_int_equal(read_sampling("'top_logprobs': 3").top_logprobs, 3);
}

static void escaped_nuls_survive(void **state) {
    (void)state;
    struct request request = read_good("'prompt': 'a\\u0000b', 'stop': '\\u0000', 'cache_salt': 's\\u0000t'");
    assert_memory_equal(request.text.data, "a\0b", 4);
    assert_int_equal(request.job->stopping.strings[0].length, 1);
    assert_int_equal(request.job->cache_salt.length, 3);
    assert_true(request.add_special_tokens);
    request_free(&request);
}

static void messages_reach_the_template_in_one_form(void **state) {
    (void)state;
    struct request request = read_good(
        "'system': 's', 'chat_template_kwargs': {'k': 1}, 'messages': [{'role': 'developer', 'content': 'd'},"
        "{'role': 'user', 'name': 'n', 'content': [{'type': 'text', 'text': 'a\\u0000'},"
        "{'type': 'text', 'text': 'b'}]}, {'role': 'assistant', 'content': '', 'refusal': null, "
        "'tool_calls': []}]");
    char *expected =
        job_text("[{'role':'system','content':'s'},{'role':'system','content':'d'},"
                 "{'role':'user','name':'n','content':'a\\u0000\\nb'},{'role':'assistant','content':''}]");
    char *actual = json_dumps(request.messages, JSON_COMPACT);
    assert_string_equal(actual, expected);
    assert_int_equal(json_object_size(request.variables), 1);
    assert_true(request.add_generation_prompt);
    assert_false(request.add_special_tokens);
    free(actual);
    free(expected);
    request_free(&request);
}

static void a_batch_line_and_a_dynamo_request_are_jobs(void **state) {
    (void)state;
    struct request request = read_good("'custom_id': 'r', 'method': 'POST', 'url': '\\/v1\\/completions',"
                                       "'body': {'model': 'm', 'prompt': 'a', 'max_tokens': 4, 'user': 'u'}");
    assert_string_equal(request.text.data, "a");
    assert_int_equal(request.job->stopping.max_tokens, 4);
    assert_int_equal(request.warnings.count, 0);
    request_free(&request);

    request = read_good("'token_ids': [1], 'eos_token_ids': [2], 'annotations': [], 'mdc_sum': 'x',"
                        "'stop_conditions': {'max_tokens': 4, 'stop': null, 'stop_token_ids_hidden': [3]},"
                        "'sampling_options': {'top_k': 7, 'best_of': null, 'length_penalty': 1.0},"
                        "'estimated_prefix_hit_num_blocks': 2");
    assert_int_equal(request.job->prompt.ids[0], 1);
    assert_int_equal(request.job->stopping.end_tokens.ids[0], 2);
    assert_int_equal(request.hidden_stop_tokens.ids[0], 3);
    assert_int_equal(request.job->sampling.top_k, 7);
    assert_int_equal(request.warnings.count, 0);
    request_free(&request);
}

static void unknown_fields_earn_bounded_warnings(void **state) {
    (void)state;
    struct buffer fields = {0};
    buffer_format(&fields, "'prompt': 'a', 'temprature': 1, 'x': 1, 'top_p\\u0000\\n': 9, '%0900d': 1", 0);
    job_text_repeat(&fields, ", 'more': 1", 100);
    struct request request = read_good(fields.data);
    char *const *lines = request.warnings.lines;
    assert_int_equal(request.warnings.count, MAX_WARNINGS);
    assert_string_equal(lines[0],
                        "the unknown field \"temprature\" was ignored; did you mean \"temperature\"?");
    assert_string_equal(lines[1], "the unknown field \"x\" was ignored");
    assert_string_equal(lines[2], "the unknown field \"top_p\\x00\\x0a\" was ignored");
    assert_in_range(strlen(lines[3]), 64, 128);
    assert_string_equal(lines[MAX_WARNINGS - 1], "further unknown fields were ignored");
    request_free(&request);
    buffer_free(&fields);
}

static void errors_name_the_field_and_the_limit(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'promt': 'a'", "needs messages or prompt; the unknown field \"promt\""},
        {"'prompt': 'a', 'messages': []", "both messages and prompt"},
        {"'prompt': 'a', 'system': 'b'", "system goes with messages"},
        {"'prompt': ''", "prompt must be a string that is not empty, or an array of token ids"},
        {"'prompt': [1, -1]", "prompt[1]: a token id must be a whole number from 0"},
        {"'prompt': 'a', 'top_p': 1.5", "top_p must be a number from 0 to 1; it is 1.5"},
        {"'prompt': 'a', 'temperature': 1e99999", "temperature must be a number from 0 to 100"},
        {"'prompt': 'a', 'repetition_penalty': 0", "from 0.01 to 100"},
        {"'prompt': 'a', 'n': 129", "n must be a whole number from 1 to 128"},
        {"'prompt': 'a', 'max_tokens': 1, 'max_new_tokens': 2",
         "max_tokens and max_new_tokens mean the same"},
        {"'prompt': 'a', 'n': 1, 'body': {'n': 2}", "n is given twice"},
        {"'prompt': 'a', 'logprobs': false, 'top_logprobs': 2", "top_logprobs needs logprobs"},
        {"'prompt': 'a', 'logprobs': 21", "true or false, or a whole number from 0 to 20"},
        {"'prompt': 'a', 'stop': ['b', 5]", "each stop must be a string of 0 to 1024 bytes"},
        {"'prompt': 'a', 'logit_bias': {'7': 1, '07': 2}", "logit_bias has the token 7 twice"},
        {"'prompt': 'a', 'logit_bias': {'4294967296': 1}", "each key of logit_bias must be a token id"},
        {"'prompt': 'a', 'functions': [{}]", "functions is not supported, except as []"},
        {"'task': 'score', 'input': ['a'], 'prompt': 'a'", "prompt does not go with scoring"},
        {"'task': 'embed'", "task must be"},
        {"'input': 'a'", "input goes with"},
        {"'url': '/v1/embeddings', 'body': {'input': 'a'}", "url is not supported"},
        {"'messages': [{'role': 'user\\u0000', 'content': 'a'}]", "messages[0]: role must be"},
        {"'messages': [{'role': 'user', 'content': [{'type': 'image_url'}]}]", "the type \"image_url\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], cases[i][1]);
    }
}

static void floods_of_small_values_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *start;
        const char *item;
        const char *closing_item;
        const char *end;
        const char *words;
    } cases[] = {
        {"'messages': [", "{},", "", "{}]", "messages must be an array of 1 to 10000 entries"},
        {"'messages': [[", "{},", "", "{}]]", "JSON values; the limit is 100000"},
        {"'messages': ", "[", "]", "", "deep; the limit is 64"},
        {"'prompt': 'a', 'stop': [", "'a',", "", "'a']", "0 to 256 strings"},
        {"'prompt': 'a', 'logit_bias': {", "'1':1,", "", "'1':1}", "0 to 16384 entries"},
        {"'prompt': 'a'", ",'a':1", "", "", "more than 1000 fields"},
    };
    const size_t count = 200000;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer fields = {0};
        buffer_append_text(&fields, cases[i].start);
        job_text_repeat(&fields, cases[i].item, count);
        job_text_repeat(&fields, cases[i].closing_item, count);
        buffer_append_text(&fields, cases[i].end);
        assert_refused(fields.data, cases[i].words);
        buffer_free(&fields);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zero_is_a_value_and_null_is_not),
        cmocka_unit_test(seeds_keep_all_their_bits),
        cmocka_unit_test(each_field_reaches_its_place),
        cmocka_unit_test(logprobs_come_in_both_styles),
        cmocka_unit_test(escaped_nuls_survive),
        cmocka_unit_test(messages_reach_the_template_in_one_form),
        cmocka_unit_test(a_batch_line_and_a_dynamo_request_are_jobs),
        cmocka_unit_test(unknown_fields_earn_bounded_warnings),
        cmocka_unit_test(errors_name_the_field_and_the_limit),
        cmocka_unit_test(floods_of_small_values_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
