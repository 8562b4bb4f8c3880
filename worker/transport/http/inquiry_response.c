/* A body of OpenAI's Responses API, respelt as a chat job. */
#include "base/memory.h"
#include "protocol/values.h"
#include "service/job_json.h"
#include "transport/http/inquiry.h"

static const char *const RESPELT[] = {
    "input",     "instructions", "max_output_tokens", "text",           "include",
    "reasoning", "background",   "truncation",        "max_tool_calls", NULL};
static const char *const NEED_STORED_STATE[] = {"previous_response_id", "conversation", "prompt"};
static const char *const ECHOED[] = {"instructions", "max_output_tokens", "metadata", "temperature", "top_p"};

static bool check_stateless(const struct inquiry *inquiry, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(NEED_STORED_STATE); i++) {
        if (job_json_member(&inquiry->body, NEED_STORED_STATE[i]).text) {
            return error_set(
                error, ERROR_INVALID_REQUEST,
                "%s is not supported, since nothing is stored; send the whole conversation as input",
                NEED_STORED_STATE[i]);
        }
    }
    struct excerpt background = job_json_member(&inquiry->body, "background");
    if (background.text && excerpt_type(&background) != JSON_FALSE) {
        return error_set(error, ERROR_INVALID_REQUEST, "background is not supported, except as false");
    }
    struct excerpt truncation = job_json_member(&inquiry->body, "truncation");
    if (truncation.text && !job_json_is_word(&truncation, "disabled")) {
        return error_set(error, ERROR_INVALID_REQUEST, "truncation is not supported, except as \"disabled\"");
    }
    return inquiry->choice_count == 1 ||
           error_set(error, ERROR_INVALID_REQUEST, "n must be 1 for a response");
}

static void append_content(struct buffer *out, const struct excerpt *content) {
    if (excerpt_type(content) != JSON_ARRAY) {
        inquiry_append_member(out, "content", content);
        return;
    }
    buffer_append_text(out, ",\"content\":[");
    struct excerpt_cursor part = {.container = content};
    while (excerpt_next(&part)) {
        struct excerpt type = job_json_member(&part.value, "type");
        buffer_append_text(out, part.count > 1 ? "," : "");
        if (job_json_is_word(&type, "input_text") || job_json_is_word(&type, "output_text")) {
            struct excerpt text = job_json_member(&part.value, "text");
            buffer_append_text(out, "{\"type\":\"text\"");
            inquiry_append_member(out, "text", &text);
            buffer_append_text(out, "}");
        } else {
            excerpt_append_compact(out, &part.value);
        }
    }
    buffer_append_text(out, "]");
}

static bool append_item(struct buffer *out, const struct excerpt *item, struct error *error) {
    struct excerpt type = job_json_member(item, "type");
    struct excerpt role = job_json_member(item, "role");
    struct excerpt content = job_json_member(item, "content");
    if ((type.text && !job_json_is_word(&type, "message")) || !role.text) {
        return error_set(error, ERROR_INVALID_REQUEST, "only messages, with role and content, are supported");
    }
    buffer_append_text(out, "{\"role\":");
    excerpt_append_compact(out, &role);
    append_content(out, &content);
    buffer_append_text(out, "}");
    return true;
}

static bool append_input(struct buffer *out, const struct excerpt *input, struct error *error) {
    if (excerpt_type(input) == JSON_STRING) {
        buffer_append_text(out, ",\"messages\":[{\"role\":\"user\"");
        inquiry_append_member(out, "content", input);
        buffer_append_text(out, "}]");
        return true;
    }
    if (excerpt_type(input) != JSON_ARRAY || input->values > MAX_TREE_VALUES) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "input is required: a string, or an array of messages with at most %d JSON values",
                         MAX_TREE_VALUES);
    }
    buffer_append_text(out, ",\"messages\":[");
    struct excerpt_cursor item = {.container = input};
    while (excerpt_next(&item)) {
        buffer_append_text(out, item.count > 1 ? "," : "");
        if (!append_item(out, &item.value, error)) {
            return error_prefix(error, "input[%zu]", item.count - 1);
        }
    }
    buffer_append_text(out, "]");
    return true;
}

/* Checks a member by the rule of the job's field that it becomes, so that an error has the client's name. */
static bool rename_member(struct inquiry *inquiry, const char *name, enum field_id id, struct error *error) {
    struct excerpt value = job_json_member(&inquiry->body, name);
    struct field field = JOB_FIELDS[id];
    field.name = name;
    inquiry_append_member(&inquiry->shared, JOB_FIELDS[id].name, &value);
    return !value.text || field_check(&field, &value, error);
}

static void lift_member(struct inquiry *inquiry, const char *group, const char *name, const char *job_name) {
    struct excerpt object = job_json_member(&inquiry->body, group);
    struct excerpt value = job_json_member(&object, name);
    inquiry_append_member(&inquiry->shared, job_name, &value);
}

static bool includes_logprobs(const struct inquiry *inquiry) {
    struct excerpt include = job_json_member(&inquiry->body, "include");
    struct excerpt_cursor cursor = {.container = &include};
    while (excerpt_type(&include) == JSON_ARRAY && cursor.count < MAX_MEMBERS && excerpt_next(&cursor)) {
        if (job_json_is_word(&cursor.value, "message.output_text.logprobs")) {
            return true;
        }
    }
    return false;
}

bool inquiry_read_response(struct inquiry *inquiry, struct error *error) {
    inquiry_share_members(inquiry, RESPELT);
    lift_member(inquiry, "text", "format", "response_format");
    lift_member(inquiry, "text", "verbosity", "verbosity");
    lift_member(inquiry, "reasoning", "effort", "reasoning_effort");
    buffer_append_text(&inquiry->shared, includes_logprobs(inquiry) ? ",\"logprobs\":true" : "");
    for (size_t i = 0; i < COUNT_OF(ECHOED); i++) {
        struct excerpt value = job_json_member(&inquiry->body, ECHOED[i]);
        inquiry_append_member(&inquiry->echoed, ECHOED[i], &value);
    }
    struct excerpt input = job_json_member(&inquiry->body, "input");
    return check_stateless(inquiry, error) && append_input(&inquiry->shared, &input, error) &&
           rename_member(inquiry, "instructions", FIELD_SYSTEM, error) &&
           rename_member(inquiry, "max_output_tokens", FIELD_MAX_TOKENS, error);
}
