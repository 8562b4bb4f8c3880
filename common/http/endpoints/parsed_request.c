#include "http/endpoints/parsed_request.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/field_values.h"
#include "protocol/job_json.h"
#include "request/score_request.h"

const char PROMPT_IS_REQUIRED[] = "Prompt is required";

static const char *const NOTHING[] = {NULL};

void parsed_request_append_member(struct buffer *out, const char *name, const struct json_slice *value) {
    if (value->text) {
        buffer_format(out, ",\"%s\":", name);
        json_slice_append_compact(out, value);
    }
}

static bool is_among(const struct json_slice *key, const char *const *names) {
    while (*names && !json_slice_is_word(key, *names)) {
        names++;
    }
    return *names;
}

void parsed_request_share_members(struct parsed_request *parsed_request, const char *const *left_out) {
    struct json_slice_cursor cursor = {.container = &parsed_request->body};
    while (json_slice_next(&cursor)) {
        if (!is_among(&cursor.key, JOB_ADDRESS_FIELDS) && !json_slice_is_word(&cursor.key, "stream") &&
            !is_among(&cursor.key, left_out)) {
            buffer_format(&parsed_request->shared, ",%.*s:", (int)cursor.key.length, cursor.key.text);
            buffer_append(&parsed_request->shared, cursor.value.text, cursor.value.length);
        }
    }
}

static bool require(const struct parsed_request *parsed_request, enum field_id field, struct error *error) {
    return parsed_request->members.values[field].text ||
           error_set(error, ERROR_INVALID_REQUEST, "%s is required", JOB_FIELDS[field].name);
}

bool parsed_request_read_chat(struct parsed_request *parsed_request, struct error *error) {
    parsed_request_share_members(parsed_request, NOTHING);
    return require(parsed_request, FIELD_MESSAGES, error);
}

static bool is_list_of_prompts(const struct json_slice *prompt) {
    struct json_slice_cursor first = {.container = prompt};
    return json_slice_type(prompt) == JSON_ARRAY && json_slice_next(&first) &&
           json_slice_type(&first.value) != JSON_REAL;
}

bool parsed_request_read_completion(struct parsed_request *parsed_request, struct error *error) {
    const struct json_slice *prompt = &parsed_request->members.values[FIELD_PROMPT];
    if (!is_list_of_prompts(prompt)) {
        parsed_request_share_members(parsed_request, NOTHING);
        return parsed_request->members.values[FIELD_TOKEN_IDS].text ||
               require(parsed_request, FIELD_PROMPT, error);
    }
    parsed_request_share_members(parsed_request, (const char *const[]){"prompt", NULL});
    parsed_request->prompts = *prompt;
    parsed_request->job_count = prompt->entries;
    if (parsed_request->job_count > MAX_PROMPTS) {
        return error_set(error, ERROR_INVALID_REQUEST, "prompt lists %zu prompts; the limit is %d",
                         parsed_request->job_count, MAX_PROMPTS);
    }
    return parsed_request->job_count * parsed_request->shared.length <= MAX_JOB_BYTES ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the other fields, repeated for each of %zu prompts, are more than %d bytes",
                     parsed_request->job_count, MAX_JOB_BYTES);
}

bool parsed_request_read_generate(struct parsed_request *parsed_request, struct error *error) {
    const struct json_slice *values = parsed_request->members.values;
    if (!values[FIELD_PROMPT].text || json_slice_is_word(&values[FIELD_PROMPT], "")) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s", PROMPT_IS_REQUIRED);
    }
    if (parsed_request->stream || parsed_request->choice_count > 1) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "/generate gives one whole text; for stream or n, use /v1/completions");
    }
    if (json_slice_type(&values[FIELD_ECHO]) == JSON_TRUE || values[FIELD_PROMPT_LOGPROBS].text) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "/generate gives only the answer; for echo or prompt_logprobs, use /v1/completions");
    }
    parsed_request_share_members(parsed_request, NOTHING);
    if (!values[FIELD_TEMPERATURE].text) {
        buffer_append_text(&parsed_request->shared, ",\"temperature\":0.7");
    }
    if (!values[FIELD_MAX_TOKENS].text && !values[FIELD_MAX_COMPLETION_TOKENS].text &&
        !values[FIELD_MAX_NEW_TOKENS].text && !values[FIELD_MAX_LENGTH].text) {
        buffer_append_text(&parsed_request->shared, ",\"max_tokens\":50");
    }
    return true;
}

bool parsed_request_read_score(struct parsed_request *parsed_request, struct error *error) {
    parsed_request_share_members(parsed_request, NOTHING);
    buffer_append_text(&parsed_request->shared, ",\"task\":\"score\"");
    return !parsed_request->stream ||
           error_set(error, ERROR_INVALID_REQUEST, "scores come whole; leave stream out");
}

static bool check_route(const struct parsed_request *parsed_request, parsed_request_reader *read,
                        struct error *error) {
    struct json_slice url = job_json_member(&parsed_request->body, "url");
    enum job_task task = request_task_named(&parsed_request->members.values[FIELD_TASK]);
    if (task == TASK_TOKENIZE || task == TASK_DETOKENIZE || task == TASK_RENDER) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "leave task out: the routes /tokenize, /detokenize and .../render say it");
    }
    bool scores = task == TASK_SCORE || json_slice_is_word(&url, SCORE_ROUTE);
    return !scores || read == parsed_request_read_score ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "this route generates text; for the task \"score\", use %s", SCORE_ROUTE);
}

static bool read_switch(bool *out, const struct json_slice *object, const char *name, struct error *error) {
    const struct field field = {name, KIND_BOOLEAN};
    struct json_slice value = job_json_member(object, name);
    return !value.text ||
           (field_check(&field, &value, error) && field_read_boolean(out, &field, &value, error));
}

bool parsed_request_read(struct parsed_request *parsed_request, parsed_request_reader *read, const char *body,
                         size_t length, int64_t arrived_ms, struct error *error) {
    *parsed_request =
        (struct parsed_request){.members.field_count = FIELD_COUNT, .job_count = 1, .choice_count = 1};
    const struct binding bindings[] = {
        {FIELD_STREAM, field_read_boolean, &parsed_request->stream},
        {FIELD_N, field_read_int32, &parsed_request->choice_count},
    };
    if (envelope_frame_length(body, length) > 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "the body is not JSON in UTF-8: it begins with a zero byte");
    }
    if (!envelope_read(&parsed_request->envelope, body, length, arrived_ms, error) ||
        !members_scan_job(&parsed_request->body, body, length, error) ||
        !members_find(&parsed_request->members, &parsed_request->body, error)) {
        return false;
    }
    struct json_slice stream_options = job_json_member(&parsed_request->body, "stream_options");
    return field_read_all(bindings, COUNT_OF(bindings), parsed_request->members.values, error) &&
           read_switch(&parsed_request->include_usage, &stream_options, "include_usage", error) &&
           read_switch(&parsed_request->with_token_ids, &parsed_request->body, "return_token_ids", error) &&
           check_route(parsed_request, read, error) && read(parsed_request, error);
}

void parsed_request_free(struct parsed_request *parsed_request) {
    envelope_free(&parsed_request->envelope);
    buffer_free(&parsed_request->shared);
    buffer_free(&parsed_request->echoed);
    json_decref(parsed_request->converted_tools);
    json_decref(parsed_request->warnings);
}

void parsed_request_write_job(struct buffer *out, const struct parsed_request *parsed_request, const char *id,
                              const struct json_slice *prompt) {
    buffer_format(out, "{\"id\":\"%s\",\"stream\":%s", id, parsed_request->stream ? "true" : "false");
    parsed_request_append_member(out, "prompt", prompt);
    buffer_append(out, buffer_text(&parsed_request->shared), parsed_request->shared.length);
    buffer_append_text(out, "}");
}
