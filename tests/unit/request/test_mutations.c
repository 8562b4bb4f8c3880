#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/wide_json.h"
#include "protocol/envelope.h"
#include "request/request.h"
#include "tests/support/job_text.h"

enum {
    ROUNDS = 30000
};

static const char *const JOBS[] = {
    "{'id':'a','prompt':'é\\n\\u00e9','timeout':1.5,'metadata':{'a':[0.1,{'b':null}],'c':' '},'seed':-3}",
    "{'messages':[{'role':'user','content':[{'type':'text','text':'a'}]}],'system':'s','logprobs':true}",
    "{'messages':[{'role':'assistant','tool_calls':[{'id':'a','function':{'name':'f','arguments':'{}'}}]}]}",
    "{'messages':[{'role':'user','content':''}],'tools':[{'type':'function','function':{'name':'f'}}]}",
    "{'prompt':'a','structured_outputs':{'json':'{}'},'response_format':{'type':'text'},'force_think':true}",
    "{'custom_id':'r','url':'/v1/completions','body':{'prompt':[1,2],'stop':['a','b'],'n':2,'tools':[]}}",
    "{'token_ids':[1],'stop_conditions':{'max_tokens':3},'sampling_options':{'logit_bias':{'4':-1e1}}}",
};

static const char *const FRAGMENTS[] = {
    "\"", "\\", "{",    "}",    "[",       "]",       ",",     ":",     "0",  "-",  ".",    "e",
    " ",  "\n", "null", "true", "\\u0000", "\\ud800", "1e999", "99999", "{}", "[]", "\"\"", "\xC3",
};

static size_t draw(unsigned short *random, size_t count) {
    return (size_t)nrand48(random) % count;
}

/* Replaces a few bytes with a fragment, a field or a stray byte. */
static void mutate(struct buffer *job, unsigned short *random) {
    size_t start = draw(random, job->length + 1);
    size_t end = start + draw(random, 3);
    end = MIN(end, job->length);
    struct buffer changed = {0};
    size_t kind = draw(random, 8);
    if (kind == 0) {
        end = start = MIN(1, job->length);
    }
    buffer_append(&changed, job->data, start);
    const char *fragment = FRAGMENTS[draw(random, COUNT_OF(FRAGMENTS))];
    if (kind == 0) {
        buffer_format(&changed, "\"%s\":%s,", JOB_FIELDS[draw(random, FIELD_COUNT)].name, fragment);
    } else if (kind == 1) {
        *buffer_extend(&changed, 1) = (char)(1 + draw(random, UINT8_MAX));
    } else {
        buffer_append_text(&changed, fragment);
    }
    buffer_append(&changed, job->data + end, job->length - end);
    buffer_free(job);
    *job = changed;
}

/* jansson is the oracle, except where it refuses valid JSON that it cannot hold. */
static void check_against_jansson(const struct envelope *envelope, const struct buffer *job) {
    json_error_t problem;
    json_t *tree = json_loadb(job->data, job->length, JSON_ALLOW_NUL, &problem);
    bool cannot_hold = !tree && (json_error_code(&problem) == json_error_numeric_overflow ||
                                 json_error_code(&problem) == json_error_null_byte_in_key ||
                                 strstr(problem.text, "invalid Unicode"));
    if (!cannot_hold && envelope->is_object != json_is_object(tree)) {
        fail_msg("jansson disagrees about %s", job->data);
    }
    if (envelope->metadata) {
        json_t *metadata =
            wide_json_load(envelope->metadata, strlen(envelope->metadata), JSON_ALLOW_NUL, NULL);
        assert_true(json_is_object(metadata));
        json_decref(metadata);
    }
    json_decref(tree);
}

/* Returns whether the job was accepted. */
static bool check_job(const struct buffer *job) {
    /* With no NUL after it, so that reading past the end is caught. */
    struct job_body *body =
        job_body_new(memcpy(memory_new(job->length, 1), job->data, job->length), job->length);
    const struct sampling defaults = {0};
    struct envelope envelope;
    struct request request;
    struct error error = {0};
    bool valid = envelope_read(&envelope, body, 0, &error);
    valid &= request_read(&request, body, &defaults, &error);

    check_against_jansson(&envelope, job);
    assert_int_equal(error.code, valid ? ERROR_NONE : ERROR_INVALID_REQUEST);
    assert_true(!valid || request.text_count > 0 || request.messages || request.text.length > 0 ||
                request.job->prompt.count > 0);
    for (size_t i = 0; i < request.warnings.count; i++) {
        assert_true(text_is_valid(request.warnings.lines[i], strlen(request.warnings.lines[i])));
    }
    request_free(&request);
    envelope_free(&envelope);
    job_body_free(body);
    return valid;
}

static void damaged_jobs_are_read_or_refused(void **state) {
    (void)state;
    unsigned short random[3] = {1, 2, 3};
    int accepted_count = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct buffer job = {0};
        char *text = job_text(JOBS[round % COUNT_OF(JOBS)]);
        buffer_append_text(&job, text);
        for (size_t left = 1 + draw(random, 3); left > 0; left--) {
            mutate(&job, random);
        }
        accepted_count += check_job(&job);
        buffer_free(&job);
        free(text);
    }
    assert_in_range(accepted_count, ROUNDS / 50, ROUNDS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_jobs_are_read_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
