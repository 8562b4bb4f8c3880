#include "http/endpoints/parsed_request.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/field_values.h"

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

void parsed_request_share_members(struct parsed_request *parsed, const char *const *left_out) {
    parsed->copied = memory_new(parsed->body.entries, sizeof *parsed->copied);
    struct json_slice_cursor cursor = {.container = &parsed->body};
    while (json_slice_next(&cursor)) {
        if (!is_among(&cursor.key, JOB_ADDRESS_FIELDS) && !json_slice_is_word(&cursor.key, "stream") &&
            !is_among(&cursor.key, left_out)) {
            buffer_format(&parsed->shared, ",%.*s:", (int)cursor.key.length, cursor.key.text);
            parsed->copied[parsed->copied_count++] =
                (struct copied_value){parsed->shared.length, cursor.value};
            buffer_append(&parsed->shared, cursor.value.text, cursor.value.length);
        }
    }
}

static bool require(const struct parsed_request *parsed, enum field_id field, struct error *error) {
    return parsed->members.values[field].text ||
           error_set(error, ERROR_INVALID_REQUEST, "%s is required", JOB_FIELDS[field].name);
}

bool parsed_request_read_chat(struct parsed_request *parsed, struct error *error) {
    parsed_request_share_members(parsed, NOTHING);
    return require(parsed, FIELD_MESSAGES, error);
}

static bool is_list_of_prompts(const struct json_slice *prompt) {
    struct json_slice_cursor first = {.container = prompt};
    return json_slice_type(prompt) == JSON_ARRAY && json_slice_next(&first) &&
           json_slice_type(&first.value) != JSON_REAL;
}

bool parsed_request_read_completion(struct parsed_request *parsed, struct error *error) {
    const struct json_slice *prompt = &parsed->members.values[FIELD_PROMPT];
    if (!is_list_of_prompts(prompt)) {
        parsed_request_share_members(parsed, NOTHING);
        return parsed->members.values[FIELD_TOKEN_IDS].text || require(parsed, FIELD_PROMPT, error);
    }
    parsed_request_share_members(parsed, (const char *const[]){"prompt", NULL});
    parsed->prompts = *prompt;
    parsed->job_count = prompt->entries;
    if (parsed->job_count > MAX_PROMPTS) {
        return error_set(error, ERROR_INVALID_REQUEST, "prompt lists %zu prompts; the limit is %d",
                         parsed->job_count, MAX_PROMPTS);
    }
    return parsed->job_count * parsed->shared.length <= MAX_JOB_BYTES ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the other fields, repeated for each of %zu prompts, are more than %d bytes",
                     parsed->job_count, MAX_JOB_BYTES);
}

bool parsed_request_read_generate(struct parsed_request *parsed, struct error *error) {
    const struct json_slice *values = parsed->members.values;
    if (!values[FIELD_PROMPT].text || json_slice_is_word(&values[FIELD_PROMPT], "")) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s", PROMPT_IS_REQUIRED);
    }
    if (parsed->stream || parsed->choice_count > 1) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "/generate gives one whole text; for stream or n, use /v1/completions");
    }
    if (json_slice_type(&values[FIELD_ECHO]) == JSON_TRUE || values[FIELD_PROMPT_LOGPROBS].text) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "/generate gives only the answer; for echo or prompt_logprobs, use /v1/completions");
    }
    parsed_request_share_members(parsed, NOTHING);
    if (!values[FIELD_TEMPERATURE].text) {
        buffer_append_text(&parsed->shared, ",\"temperature\":0.7");
    }
    if (!values[FIELD_MAX_TOKENS].text && !values[FIELD_MAX_COMPLETION_TOKENS].text &&
        !values[FIELD_MAX_NEW_TOKENS].text && !values[FIELD_MAX_LENGTH].text) {
        buffer_append_text(&parsed->shared, ",\"max_tokens\":50");
    }
    return true;
}

bool parsed_request_read_score(struct parsed_request *parsed, struct error *error) {
    parsed_request_share_members(parsed, NOTHING);
    buffer_append_text(&parsed->shared, ",\"task\":\"score\"");
    return !parsed->stream || error_set(error, ERROR_INVALID_REQUEST, "scores come whole; leave stream out");
}

/* Of the tasks that have a route of their own. */
static parsed_request_reader *const TASK_READERS[TASK_COUNT] = {[TASK_SCORE] = parsed_request_read_score};

static bool check_route(const struct parsed_request *parsed, parsed_request_reader *read,
                        struct error *error) {
    struct json_slice url = json_slice_member(&parsed->body, "url");
    enum job_task task = task_info_find_name(&parsed->members.values[FIELD_TASK]);
    if (task == TASK_COUNT || !TASK_INFO[task].result) {
        task = task_info_find_route(&url);
    } else if (!TASK_INFO[task].route) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "leave task out: the routes /tokenize, /detokenize and .../render say it");
    }
    return task == TASK_COUNT || read == TASK_READERS[task] ||
           error_set(error, ERROR_INVALID_REQUEST, "this route generates text; for the task \"%s\", use %s",
                     TASK_INFO[task].name, TASK_INFO[task].route);
}

static bool read_switch(bool *out, const struct json_slice *object, const char *name, struct error *error) {
    const struct field field = {name, KIND_BOOLEAN};
    struct json_slice value = json_slice_member(object, name);
    return !value.text ||
           (field_check(&field, &value, error) && field_read_boolean(out, &field, &value, error));
}

bool parsed_request_read(struct parsed_request *parsed, parsed_request_reader *read, const char *body,
                         size_t length, int64_t arrived_ms, struct error *error) {
    *parsed = (struct parsed_request){.members.field_count = FIELD_COUNT, .job_count = 1, .choice_count = 1};
    const struct binding bindings[] = {
        {FIELD_STREAM, field_read_boolean, &parsed->stream},
        {FIELD_N, field_read_int32, &parsed->choice_count},
    };
    if (job_body_frame_length(body, length) > 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "the body is not JSON in UTF-8: it begins with a zero byte");
    }
    parsed->source = job_body_borrow(body, length);
    parsed->body = parsed->source->object;
    if (!envelope_read(&parsed->envelope, parsed->source, arrived_ms, error) ||
        !members_find(&parsed->members, parsed->source, error)) {
        return false;
    }
    struct json_slice stream_options = json_slice_member(&parsed->body, "stream_options");
    return field_read_all(bindings, COUNT_OF(bindings), parsed->members.values, error) &&
           read_switch(&parsed->include_usage, &stream_options, "include_usage", error) &&
           read_switch(&parsed->with_token_ids, &parsed->body, "return_token_ids", error) &&
           check_route(parsed, read, error) && read(parsed, error);
}

void parsed_request_free(struct parsed_request *parsed) {
    job_body_free(parsed->source);
    free(parsed->copied);
    envelope_free(&parsed->envelope);
    buffer_free(&parsed->shared);
    buffer_free(&parsed->echoed);
    json_decref(parsed->converted_tools);
    json_decref(parsed->warnings);
}

struct job_body *parsed_request_job(const struct parsed_request *parsed, const char *id,
                                    const struct json_slice *prompt) {
    struct buffer text = {0};
    buffer_format(&text, "{\"id\":\"%s\",\"stream\":%s", id, parsed->stream ? "true" : "false");
    parsed_request_append_member(&text, "prompt", prompt);
    size_t shared_at = text.length;
    buffer_append(&text, buffer_text(&parsed->shared), parsed->shared.length);
    buffer_append_text(&text, "}");

    struct json_slice *known = memory_new(parsed->copied_count, sizeof *known);
    for (size_t i = 0; i < parsed->copied_count; i++) {
        known[i] = parsed->copied[i].value;
        known[i].text = text.data + shared_at + parsed->copied[i].offset;
    }
    struct job_body *job = job_body_assemble(&text, known, parsed->copied_count);
    free(known);
    return job;
}
