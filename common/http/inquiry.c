#include "http/inquiry.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/job_json.h"
#include "protocol/score_request.h"
#include "protocol/values.h"

const char PROMPT_IS_REQUIRED[] = "Prompt is required";

static const char *const NOTHING[] = {NULL};

void inquiry_append_member(struct buffer *out, const char *name, const struct excerpt *value) {
    if (value->text) {
        buffer_format(out, ",\"%s\":", name);
        excerpt_append_compact(out, value);
    }
}

static bool is_among(const struct excerpt *key, const char *const *names) {
    while (*names && !excerpt_is_word(key, *names)) {
        names++;
    }
    return *names;
}

void inquiry_share_members(struct inquiry *inquiry, const char *const *left_out) {
    struct excerpt_cursor cursor = {.container = &inquiry->body};
    while (excerpt_next(&cursor)) {
        if (!is_among(&cursor.key, JOB_ADDRESS_FIELDS) && !excerpt_is_word(&cursor.key, "stream") &&
            !is_among(&cursor.key, left_out)) {
            buffer_format(&inquiry->shared, ",%.*s:", (int)cursor.key.length, cursor.key.text);
            buffer_append(&inquiry->shared, cursor.value.text, cursor.value.length);
        }
    }
}

static bool require(const struct inquiry *inquiry, enum field_id field, struct error *error) {
    return inquiry->members.values[field].text ||
           error_set(error, ERROR_INVALID_REQUEST, "%s is required", JOB_FIELDS[field].name);
}

bool inquiry_read_chat(struct inquiry *inquiry, struct error *error) {
    inquiry_share_members(inquiry, NOTHING);
    return require(inquiry, FIELD_MESSAGES, error);
}

static bool is_list_of_prompts(const struct excerpt *prompt) {
    struct excerpt_cursor first = {.container = prompt};
    return excerpt_type(prompt) == JSON_ARRAY && excerpt_next(&first) &&
           excerpt_type(&first.value) != JSON_REAL;
}

bool inquiry_read_completion(struct inquiry *inquiry, struct error *error) {
    const struct excerpt *prompt = &inquiry->members.values[FIELD_PROMPT];
    if (!is_list_of_prompts(prompt)) {
        inquiry_share_members(inquiry, NOTHING);
        return inquiry->members.values[FIELD_TOKEN_IDS].text || require(inquiry, FIELD_PROMPT, error);
    }
    inquiry_share_members(inquiry, (const char *const[]){"prompt", NULL});
    inquiry->prompts = *prompt;
    inquiry->job_count = prompt->entries;
    if (inquiry->job_count > MAX_PROMPTS) {
        return error_set(error, ERROR_INVALID_REQUEST, "prompt lists %zu prompts; the limit is %d",
                         inquiry->job_count, MAX_PROMPTS);
    }
    return inquiry->job_count * inquiry->shared.length <= MAX_JOB_BYTES ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the other fields, repeated for each of %zu prompts, are more than %d bytes",
                     inquiry->job_count, MAX_JOB_BYTES);
}

bool inquiry_read_generate(struct inquiry *inquiry, struct error *error) {
    const struct excerpt *values = inquiry->members.values;
    if (!values[FIELD_PROMPT].text || excerpt_is_word(&values[FIELD_PROMPT], "")) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s", PROMPT_IS_REQUIRED);
    }
    if (inquiry->stream || inquiry->choice_count > 1) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "/generate gives one whole text; for stream or n, use /v1/completions");
    }
    if (excerpt_type(&values[FIELD_ECHO]) == JSON_TRUE || values[FIELD_PROMPT_LOGPROBS].text) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "/generate gives only the answer; for echo or prompt_logprobs, use /v1/completions");
    }
    inquiry_share_members(inquiry, NOTHING);
    if (!values[FIELD_TEMPERATURE].text) {
        buffer_append_text(&inquiry->shared, ",\"temperature\":0.7");
    }
    if (!values[FIELD_MAX_TOKENS].text && !values[FIELD_MAX_COMPLETION_TOKENS].text &&
        !values[FIELD_MAX_NEW_TOKENS].text && !values[FIELD_MAX_LENGTH].text) {
        buffer_append_text(&inquiry->shared, ",\"max_tokens\":50");
    }
    return true;
}

bool inquiry_read_score(struct inquiry *inquiry, struct error *error) {
    inquiry_share_members(inquiry, NOTHING);
    buffer_append_text(&inquiry->shared, ",\"task\":\"score\"");
    return !inquiry->stream || error_set(error, ERROR_INVALID_REQUEST, "scores come whole; leave stream out");
}

static bool check_route(const struct inquiry *inquiry, inquiry_reader *read, struct error *error) {
    struct excerpt url = job_json_member(&inquiry->body, "url");
    enum job_task task = request_task_named(&inquiry->members.values[FIELD_TASK]);
    if (task == TASK_TOKENIZE || task == TASK_DETOKENIZE || task == TASK_RENDER) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "leave task out: the routes /tokenize, /detokenize and .../render say it");
    }
    bool scores = task == TASK_SCORE || excerpt_is_word(&url, SCORE_ROUTE);
    return !scores || read == inquiry_read_score ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "this route generates text; for the task \"score\", use %s", SCORE_ROUTE);
}

static bool read_switch(bool *out, const struct excerpt *object, const char *name, struct error *error) {
    const struct field field = {name, KIND_BOOLEAN};
    struct excerpt value = job_json_member(object, name);
    return !value.text ||
           (field_check(&field, &value, error) && field_read_boolean(out, &field, &value, error));
}

bool inquiry_read(struct inquiry *inquiry, inquiry_reader *read, const char *body, size_t length,
                  int64_t arrived_ms, struct error *error) {
    *inquiry = (struct inquiry){.members.field_count = FIELD_COUNT, .job_count = 1, .choice_count = 1};
    const struct binding bindings[] = {
        {FIELD_STREAM, field_read_boolean, &inquiry->stream},
        {FIELD_N, field_read_int32, &inquiry->choice_count},
    };
    if (envelope_frame_length(body, length) > 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "the body is not JSON in UTF-8: it begins with a zero byte");
    }
    if (!envelope_read(&inquiry->envelope, body, length, arrived_ms, error) ||
        !members_scan_job(&inquiry->body, body, length, error) ||
        !members_find(&inquiry->members, &inquiry->body, error)) {
        return false;
    }
    struct excerpt stream_options = job_json_member(&inquiry->body, "stream_options");
    return field_read_all(bindings, COUNT_OF(bindings), inquiry->members.values, error) &&
           read_switch(&inquiry->include_usage, &stream_options, "include_usage", error) &&
           read_switch(&inquiry->with_token_ids, &inquiry->body, "return_token_ids", error) &&
           check_route(inquiry, read, error) && read(inquiry, error);
}

void inquiry_free(struct inquiry *inquiry) {
    envelope_free(&inquiry->envelope);
    buffer_free(&inquiry->shared);
    buffer_free(&inquiry->echoed);
    json_decref(inquiry->respelt_tools);
    json_decref(inquiry->warnings);
}

void inquiry_write_job(struct buffer *out, const struct inquiry *inquiry, const char *id,
                       const struct excerpt *prompt) {
    buffer_format(out, "{\"id\":\"%s\",\"stream\":%s", id, inquiry->stream ? "true" : "false");
    inquiry_append_member(out, "prompt", prompt);
    buffer_append(out, buffer_text(&inquiry->shared), inquiry->shared.length);
    buffer_append_text(out, "}");
}
