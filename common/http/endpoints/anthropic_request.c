/* A body of Anthropic's Messages API, respelt as a chat job. */
#include <string.h>

#include "base/memory.h"
#include "http/endpoints/anthropic_input.h"
#include "http/endpoints/api_fields.h"

static const char FOR_COMPLETIONS[] = "use /v1/completions";

enum {
    MESSAGES,
    SYSTEM,
    STOP_SEQUENCES,
    TOOLS,
    TOOL_CHOICE,
    THINKING,
    CHAT_TEMPLATE_KWARGS,
    OUTPUT_CONFIG,
    OUTPUT_FORMAT,
    CONTEXT_MANAGEMENT,
};

static const struct api_field FIELDS[] = {
    [MESSAGES] = {"messages", KIND_ARRAY},
    [SYSTEM] = {"system", KIND_TEXT, KIND_ARRAY},
    [STOP_SEQUENCES] = {"stop_sequences", KIND_ARRAY},
    [TOOLS] = {"tools", KIND_ARRAY},
    [TOOL_CHOICE] = {"tool_choice", KIND_OBJECT},
    [THINKING] = {"thinking", KIND_OBJECT},
    [CHAT_TEMPLATE_KWARGS] = {"chat_template_kwargs", KIND_OBJECT},
    [OUTPUT_CONFIG] = {"output_config", KIND_OBJECT},
    [OUTPUT_FORMAT] = {"output_format", KIND_OBJECT},
    [CONTEXT_MANAGEMENT] = {"context_management", KIND_OBJECT},

    {"billing_policy"},
    {"cache_control"},
    {"container"}, /* for built-in tools */
    {"diagnostics"},
    {"fallback_credit_token"},
    {"fallbacks"}, /* for when a model refuses */
    {"inference_geo"},
    {"speed"},

    {"mcp_servers", .use = API_FIELD_DROPPED, .reason = "this server calls no tools itself"},
    {"resumption", .use = API_FIELD_DROPPED, .reason = "send a cut-off answer back as the last message"},
    {"server_timeout_minutes", .use = API_FIELD_DROPPED, .reason = "give timeout, in seconds"},

    {"compaction", .use = API_FIELD_REFUSED, .reason = "ask the model for a summary instead"},
    {"thread", .use = API_FIELD_REFUSED, .reason = "nothing is stored, so send the whole conversation"},
    {"echo", .use = API_FIELD_REFUSED, .reason = FOR_COMPLETIONS},
    {"prompt_logprobs", .use = API_FIELD_REFUSED, .reason = FOR_COMPLETIONS},
};

static bool read_tool_choice(struct parsed_request *parsed, const struct json_slice *choice,
                             struct error *error) {
    static const char *const words[][2] = {{"auto", "auto"}, {"any", "required"}, {"none", "none"}};
    struct buffer *out = &parsed->shared;
    struct json_slice type = json_slice_member(choice, "type");
    struct json_slice name = json_slice_member(choice, "name");
    struct json_slice one_call = json_slice_member(choice, "disable_parallel_tool_use");
    buffer_append_text(out, json_slice_type(&one_call) == JSON_TRUE ? ",\"parallel_tool_calls\":false" : "");
    if (json_slice_is_word(&type, "tool") && json_slice_type(&name) == JSON_STRING) {
        buffer_format(out, ",\"tool_choice\":{\"type\":\"function\",\"function\":{\"name\":%.*s}}",
                      (int)name.length, name.text);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (json_slice_is_word(&type, words[i][0])) {
            buffer_format(out, ",\"tool_choice\":\"%s\"", words[i][1]);
            return true;
        }
    }
    return !choice->text || error_set(error, ERROR_INVALID_REQUEST,
                                      "tool_choice.type must be auto, any, none, or tool with a name");
}

/* It is off unless asked for, since clients that do not ask take the first block to be text. */
static bool read_thinking(struct parsed_request *parsed, const struct json_slice *values,
                          struct error *error) {
    struct json_slice type = json_slice_member(&values[THINKING], "type");
    struct json_slice display = json_slice_member(&values[THINKING], "display");
    parsed->omits_thinking = json_slice_is_word(&display, "omitted");
    bool is_forced = json_slice_type(&parsed->members.values[FIELD_FORCE_THINK]) == JSON_TRUE;
    bool is_disabled = json_slice_is_word(&type, "disabled");
    bool thinks = json_slice_is_word(&type, "enabled") || json_slice_is_word(&type, "adaptive") ||
                  json_slice_is_word(&type, "between_tools");
    struct buffer *out = &parsed->shared;
    const struct json_slice *variables = &values[CHAT_TEMPLATE_KWARGS];
    if (json_slice_member(variables, "enable_thinking").text) {
        parsed_request_append_member(out, "chat_template_kwargs", variables);
    } else {
        buffer_format(out, ",\"chat_template_kwargs\":{\"enable_thinking\":%s",
                      thinks || is_forced ? "true" : "false");
        if (variables->entries > 0) {
            buffer_append_text(out, ",");
            buffer_append(out, variables->text + 1, variables->length - 2);
        }
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, is_disabled ? ",\"force_think\":false" : "");
    return thinks || is_disabled || !values[THINKING].text ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "thinking.type must be enabled, adaptive, between_tools or disabled");
}

static void check_context_edits(struct parsed_request *parsed, const struct json_slice *management) {
    struct json_slice edits = json_slice_member(management, "edits");
    struct json_slice_cursor edit = {.container = &edits};
    while (json_slice_next(&edit)) {
        struct json_slice keep = json_slice_member(&edit.value, "keep");
        if (!json_slice_is_word(&keep, "all")) {
            api_fields_warn(parsed, "context_management was ignored: the model gets the whole conversation");
        }
    }
}

static struct json_slice find_format(const struct json_slice *values) {
    struct json_slice format = json_slice_member(&values[OUTPUT_CONFIG], "format");
    return format.text ? format : values[OUTPUT_FORMAT];
}

static bool read_settings(struct parsed_request *parsed, const struct json_slice *values,
                          struct error *error) {
    struct json_slice format = find_format(values);
    struct json_slice effort = json_slice_member(&values[OUTPUT_CONFIG], "effort");
    const struct json_slice *max_tokens = &parsed->members.values[FIELD_MAX_TOKENS];
    parsed->max_tokens = json_slice_type(max_tokens) == JSON_REAL ? (double)json_slice_number(max_tokens) : 0;
    if (max_tokens->text && parsed->max_tokens == 0) { /* only fills the cache; the echo is not shown */
        buffer_append_text(&parsed->shared, ",\"echo\":true");
    }
    buffer_append_text(&parsed->shared, parsed->stream ? ",\"prompt_usage\":true" : "");
    api_fields_set_format(parsed, &format);
    check_context_edits(parsed, &values[CONTEXT_MANAGEMENT]);
    if (json_slice_member(&values[OUTPUT_CONFIG], "task_budget").text) {
        api_fields_warn(parsed, "output_config.task_budget was ignored: only max_tokens limits an answer");
    }
    return read_tool_choice(parsed, &values[TOOL_CHOICE], error) && read_thinking(parsed, values, error) &&
           api_fields_rename(parsed, FIELD_REASONING_EFFORT, "output_config.effort", &effort, error) &&
           api_fields_rename(parsed, FIELD_STOP, "stop_sequences", &values[STOP_SEQUENCES], error);
}

/* The answer goes on from the text of a last message that is the assistant's. A format would begin anew after
 * that text, and the two together would not fit it. */
static bool resolve_prefill(struct chat_writer *writer, const struct json_slice *values,
                            struct error *error) {
    if (strcmp(writer->role, "assistant") != 0 || writer->calls.length > 0) {
        return true;
    }
    if (writer->text.length == 0) {
        writer->text_count = 0;
        buffer_free(&writer->reasoning);
        return true;
    }
    buffer_append_text(&writer->parsed->shared,
                       ",\"continue_final_message\":true,\"add_generation_prompt\":false");
    return !find_format(values).text ||
           error_set(
               error, ERROR_INVALID_REQUEST,
               "an answer with an output format cannot be prefilled; end messages with the user's turn");
}

bool parsed_request_read_anthropic(struct parsed_request *parsed, struct error *error) {
    struct json_slice values[COUNT_OF(FIELDS)];
    struct chat_writer writer = {parsed};
    bool valid = api_fields_read(values, parsed, FIELDS, COUNT_OF(FIELDS), error) &&
                 read_settings(parsed, values, error) &&
                 anthropic_input_read_tools(&writer, &values[TOOLS], error) &&
                 anthropic_input_read_system(&writer, &values[SYSTEM], error) &&
                 anthropic_input_read_messages(&writer, &values[MESSAGES], error) &&
                 resolve_prefill(&writer, values, error);
    chat_writer_finish(&writer);
    return valid;
}
