/* A body of OpenAI's Responses API, respelt as a chat job. */
#include "base/memory.h"
#include "protocol/values.h"
#include "service/job_json.h"
#include "transport/http/inquiry.h"
#include "transport/http/response_input.h"

static const char *const RESPELT[] = {"input",          "instructions", "max_output_tokens", "text",
                                      "include",        "reasoning",    "background",        "truncation",
                                      "max_tool_calls", "tools",        "tool_choice",       NULL};
static const char *const NEED_STORED_STATE[] = {"previous_response_id", "conversation", "prompt"};

static const struct {
    const char *name;
    const char *otherwise; /* JSON, for a member that a response always has */
} ECHOED[] = {
    {"instructions"},
    {"max_output_tokens"},
    {"metadata"},
    {"temperature"},
    {"top_p"},
    {"text"},
    {"tools", "[]"},
    {"tool_choice", "\"auto\""},
    {"parallel_tool_calls", "true"},
};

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
    if (truncation.text && !excerpt_is_word(&truncation, "disabled")) {
        return error_set(error, ERROR_INVALID_REQUEST, "truncation is not supported, except as \"disabled\"");
    }
    if (job_json_member(&inquiry->body, "max_tool_calls").text) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "max_tool_calls is not supported; \"parallel_tool_calls\": false allows one call");
    }
    return inquiry->choice_count == 1 ||
           error_set(error, ERROR_INVALID_REQUEST, "n must be 1 for a response");
}

/* This API has at the top of an object what the chat API has under the name of the object's type. */
static void append_nested(struct buffer *out, const struct excerpt *object, const char *type_name) {
    struct excerpt type = job_json_member(object, "type");
    if (!excerpt_is_word(&type, type_name) || job_json_member(object, type_name).text) {
        excerpt_append_compact(out, object);
        return;
    }
    buffer_format(out, "{\"type\":\"%s\",\"%s\":{", type_name, type_name);
    struct excerpt_cursor member = {.container = object};
    const char *separator = "";
    while (excerpt_next(&member)) {
        if (!excerpt_is_word(&member.key, "type")) {
            buffer_format(out, "%s%.*s:", separator, (int)member.key.length, member.key.text);
            excerpt_append_compact(out, &member.value);
            separator = ",";
        }
    }
    buffer_append_text(out, "}}");
}

static void nest_member(struct buffer *out, const char *name, const struct excerpt *value,
                        const char *type_name) {
    if (!value->text) {
        return;
    }
    buffer_format(out, ",\"%s\":", name);
    if (excerpt_type(value) != JSON_ARRAY || value->values > MAX_TREE_VALUES) {
        append_nested(out, value, type_name);
        return;
    }
    buffer_append_text(out, "[");
    struct excerpt_cursor entry = {.container = value};
    while (excerpt_next(&entry)) {
        buffer_append_text(out, entry.count > 1 ? "," : "");
        append_nested(out, &entry.value, type_name);
    }
    buffer_append_text(out, "]");
}

static void respell_shape(struct inquiry *inquiry) {
    struct excerpt tools = job_json_member(&inquiry->body, "tools");
    struct excerpt choice = job_json_member(&inquiry->body, "tool_choice");
    struct excerpt text = job_json_member(&inquiry->body, "text");
    struct excerpt format = job_json_member(&text, "format");
    nest_member(&inquiry->shared, "tools", &tools, "function");
    nest_member(&inquiry->shared, "tool_choice", &choice, "function");
    nest_member(&inquiry->shared, "response_format", &format, "json_schema");
}

static void echo_members(struct inquiry *inquiry) {
    for (size_t i = 0; i < COUNT_OF(ECHOED); i++) {
        struct excerpt value = job_json_member(&inquiry->body, ECHOED[i].name);
        inquiry_append_member(&inquiry->echoed, ECHOED[i].name, &value);
        if (!value.text && ECHOED[i].otherwise) {
            buffer_format(&inquiry->echoed, ",\"%s\":%s", ECHOED[i].name, ECHOED[i].otherwise);
        }
    }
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
        if (excerpt_is_word(&cursor.value, "message.output_text.logprobs")) {
            return true;
        }
    }
    return false;
}

bool inquiry_read_response(struct inquiry *inquiry, struct error *error) {
    inquiry_share_members(inquiry, RESPELT);
    respell_shape(inquiry);
    lift_member(inquiry, "text", "verbosity", "verbosity");
    lift_member(inquiry, "reasoning", "effort", "reasoning_effort");
    buffer_append_text(&inquiry->shared, includes_logprobs(inquiry) ? ",\"logprobs\":true" : "");
    echo_members(inquiry);
    struct excerpt input = job_json_member(&inquiry->body, "input");
    return check_stateless(inquiry, error) && response_input_append(&inquiry->shared, &input, error) &&
           rename_member(inquiry, "instructions", FIELD_SYSTEM, error) &&
           rename_member(inquiry, "max_output_tokens", FIELD_MAX_TOKENS, error);
}
