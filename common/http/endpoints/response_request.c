/* A body of OpenAI's Responses API, respelt as a chat job. */
#include "base/memory.h"
#include "http/endpoints/api_fields.h"
#include "http/endpoints/response_input.h"
#include "http/endpoints/response_tools.h"

static const char NOTHING_IS_STORED[] = "nothing is stored, so send the whole conversation as input";
static const char FOR_COMPLETIONS[] = "use /v1/completions";

enum {
    INPUT,
    INSTRUCTIONS,
    MAX_OUTPUT_TOKENS,
    TEXT,
    INCLUDE,
    REASONING,
    TOOLS,
    TOOL_CHOICE,
    PROMPT_CACHE_OPTIONS,
};

static const struct api_field FIELDS[] = {
    [INPUT] = {"input", KIND_TEXT, KIND_ARRAY},
    [INSTRUCTIONS] = {"instructions", KIND_TEXT},
    [MAX_OUTPUT_TOKENS] = {"max_output_tokens"},
    [TEXT] = {"text", KIND_OBJECT},
    [INCLUDE] = {"include", KIND_ARRAY},
    [REASONING] = {"reasoning", KIND_OBJECT},
    [TOOLS] = {"tools", KIND_ARRAY},
    [TOOL_CHOICE] = {"tool_choice", KIND_TEXT, KIND_OBJECT},
    [PROMPT_CACHE_OPTIONS] = {"prompt_cache_options", KIND_OBJECT},

    {"access_programs"},
    {"background_options"},
    {"client_metadata"},
    {"image"},
    {"max_tool_calls"}, /* of built-in tools */
    {"prompt_cache_retention"},
    {"storage_routing"},

    {"context_management", .use = API_FIELD_DROPPED, .reason = "this server does not compact conversations"},

    {"background", .use = API_FIELD_REFUSED, .reason = "nothing is stored, so wait for the response"},
    {"conversation", .use = API_FIELD_REFUSED, .reason = NOTHING_IS_STORED},
    {"previous_response_id", .use = API_FIELD_REFUSED, .reason = NOTHING_IS_STORED},
    {"prompt", .use = API_FIELD_REFUSED, .reason = NOTHING_IS_STORED},
    {"moderation", .use = API_FIELD_REFUSED, .reason = "this server moderates nothing"},
    {"echo", .use = API_FIELD_REFUSED, .reason = FOR_COMPLETIONS},
    {"prompt_logprobs", .use = API_FIELD_REFUSED, .reason = FOR_COMPLETIONS},
};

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
    {"reasoning"},
    {"truncation"},
    {"tools", "[]"},
    {"tool_choice", "\"auto\""},
    {"parallel_tool_calls", "true"},
};

static void echo_members(struct parsed_request *parsed) {
    struct json_slice values[COUNT_OF(ECHOED)] = {0};
    struct json_slice_cursor member = {.container = &parsed->body};
    while (json_slice_next(&member)) {
        for (size_t i = 0; i < COUNT_OF(ECHOED); i++) {
            values[i] = json_slice_is_word(&member.key, ECHOED[i].name) ? member.value : values[i];
        }
    }
    for (size_t i = 0; i < COUNT_OF(ECHOED); i++) {
        if (json_slice_type(&values[i]) != JSON_NULL) {
            parsed_request_append_member(&parsed->echoed, ECHOED[i].name, &values[i]);
        } else if (ECHOED[i].otherwise) {
            buffer_format(&parsed->echoed, ",\"%s\":%s", ECHOED[i].name, ECHOED[i].otherwise);
        }
    }
}

static bool includes_logprobs(const struct json_slice *include) {
    struct json_slice_cursor cursor = {.container = include};
    while (json_slice_next(&cursor)) {
        if (json_slice_is_word(&cursor.value, "message.output_text.logprobs")) {
            return true;
        }
    }
    return false;
}

static bool read_settings(struct parsed_request *parsed, const struct json_slice *values,
                          struct error *error) {
    struct json_slice format = json_slice_member(&values[TEXT], "format");
    struct json_slice verbosity = json_slice_member(&values[TEXT], "verbosity");
    struct json_slice effort = json_slice_member(&values[REASONING], "effort");
    struct json_slice prewarm = json_slice_member(&values[PROMPT_CACHE_OPTIONS], "prewarm");
    if (json_slice_type(&prewarm) == JSON_TRUE) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "prompt_cache_options.prewarm is not supported: ask for one token instead");
    }
    api_fields_set_format(parsed, &format);
    parsed_request_append_member(&parsed->shared, "verbosity", &verbosity);
    buffer_append_text(&parsed->shared, includes_logprobs(&values[INCLUDE]) ? ",\"logprobs\":true" : "");
    return response_tools_choose(parsed, &values[TOOL_CHOICE], error) &&
           api_fields_rename(parsed, FIELD_REASONING_EFFORT, "reasoning.effort", &effort, error) &&
           api_fields_rename(parsed, FIELD_SYSTEM, "instructions", &values[INSTRUCTIONS], error) &&
           api_fields_rename(parsed, FIELD_MAX_COMPLETION_TOKENS, "max_output_tokens",
                             &values[MAX_OUTPUT_TOKENS], error);
}

bool parsed_request_read_response(struct parsed_request *parsed, struct error *error) {
    struct json_slice values[COUNT_OF(FIELDS)];
    struct chat_writer writer = {parsed};
    bool valid = api_fields_read(values, parsed, FIELDS, COUNT_OF(FIELDS), error) &&
                 read_settings(parsed, values, error) &&
                 response_tools_read(&writer, &values[TOOLS], error) &&
                 response_input_read(&writer, &values[INPUT], error);
    chat_writer_finish(&writer);
    echo_members(parsed);
    return valid;
}
