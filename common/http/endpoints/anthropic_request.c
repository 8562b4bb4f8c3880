/* Converts a body of Anthropic's Messages API to a chat job. Consecutive turns of one role become one
 * message, and each tool_result a message of its own. */
#include <string.h>

#include "base/memory.h"
#include "http/endpoints/api_fields.h"
#include "http/endpoints/chat_writer.h"
#include "http/endpoints/responder.h"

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

/* Claude Code's note to Anthropic's servers. It differs between requests, so it would spoil the cache. */
static const char BILLING_NOTE[] = "\"x-anthropic-billing-header:";

static const struct entry_kind TEXT_BLOCKS[] = {{"text", chat_writer_read_text}, {NULL}};

static bool begins_with(const struct json_slice *value, const char *opening) {
    return value->length > strlen(opening) && memcmp(value->text, opening, strlen(opening)) == 0;
}

static bool require_object(const struct json_slice *parent, const char *name, struct error *error) {
    struct json_slice value = json_slice_member(parent, name);
    return json_slice_type(&value) == JSON_OBJECT ||
           error_set(error, ERROR_INVALID_REQUEST, "%s must be an object", name);
}

static bool read_content(struct chat_writer *writer, const struct json_slice *object,
                         const struct entry_kind *kinds, struct error *error) {
    struct json_slice content = json_slice_member(object, "content");
    return chat_writer_read_content(writer, "content", &content, kinds, error);
}

static bool read_tool(struct chat_writer *writer, const struct json_slice *tool, struct error *error) {
    static const char *const names[][2] = {
        {"description", "description"},
        {"input_schema", "parameters"},
        {"input_examples", "input_examples"},
        {"strict", "strict"},
    };
    struct buffer name = {0};
    struct buffer members = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct json_slice value = json_slice_member(tool, names[i][0]);
        parsed_request_append_member(&members, names[i][1], &value);
    }
    bool is_added = chat_writer_read_name(&name, tool, error) &&
                    require_object(tool, "input_schema", error) &&
                    chat_writer_add_tool(writer, name.data, &members, error);
    buffer_free(&name);
    buffer_free(&members);
    return is_added;
}

/* It is no built-in tool, so to drop it as one would hide the mistake. */
static bool refuse_function(struct chat_writer *writer, const struct json_slice *tool, struct error *error) {
    (void)writer;
    (void)tool;
    return error_set(error, ERROR_INVALID_REQUEST,
                     "the type \"function\" is OpenAI's; here a tool has name, description and input_schema");
}

static const struct entry_kind TOOL_KINDS[] = {
    {"custom", read_tool}, {"function", refuse_function}, {NULL, chat_writer_drop_tool}};

static bool read_tools(struct chat_writer *writer, const struct json_slice *tools, struct error *error) {
    return chat_writer_read_list(writer, "tools", tools, TOOL_KINDS, error);
}

static bool set_offered(struct chat_writer *writer, const struct json_slice *tool, bool is_offered,
                        struct error *error) {
    struct buffer name = {0};
    bool is_named = chat_writer_read_name(&name, tool, error);
    if (is_named) {
        chat_writer_set_offered(writer, name.data, is_offered);
    }
    buffer_free(&name);
    return is_named;
}

static bool read_tool_removal(struct chat_writer *writer, const struct json_slice *block,
                              struct error *error) {
    struct json_slice tool = json_slice_member(block, "tool");
    return set_offered(writer, &tool, false, error);
}

static bool read_tool_addition(struct chat_writer *writer, const struct json_slice *block,
                               struct error *error) {
    struct json_slice tool = json_slice_member(block, "tool");
    struct json_slice definition = json_slice_member(&tool, "definition");
    if (!definition.text) {
        return set_offered(writer, &tool, true, error);
    }
    return set_offered(writer, &definition, false, error) &&
           chat_writer_read_entry(writer, &definition, TOOL_KINDS, error);
}

static bool read_system_text(struct chat_writer *writer, const struct json_slice *block,
                             struct error *error) {
    struct json_slice text = json_slice_member(block, "text");
    bool is_note = begins_with(&text, BILLING_NOTE) && !memmem(text.text, text.length, "\\n", strlen("\\n"));
    return is_note || chat_writer_read_text(writer, block, error);
}

static const struct entry_kind SYSTEM_BLOCKS[] = {
    {"text", read_system_text},
    {"tool_addition", read_tool_addition},
    {"tool_removal", read_tool_removal},
    {NULL},
};

static bool read_system(struct chat_writer *writer, const struct json_slice *system, struct error *error) {
    chat_writer_set_role(writer, "system");
    return json_slice_is_word(system, "") ||
           chat_writer_read_content(writer, "system", system, SYSTEM_BLOCKS, error);
}

static bool read_plain_source(struct chat_writer *writer, const struct json_slice *source,
                              struct error *error) {
    return chat_writer_add_text(writer, source, "data", error);
}

static bool read_inner_text(struct chat_writer *writer, const struct json_slice *object,
                            struct error *error) {
    return read_content(writer, object, TEXT_BLOCKS, error);
}

static bool read_document(struct chat_writer *writer, const struct json_slice *block, struct error *error) {
    static const struct entry_kind sources[] = {
        {"text", read_plain_source}, {"content", read_inner_text}, {NULL}};
    struct json_slice source = json_slice_member(block, "source");
    chat_writer_add_optional_text(writer, block, "title");
    chat_writer_add_optional_text(writer, block, "context");
    return chat_writer_read_entry(writer, &source, sources, error) || error_prefix(error, "source");
}

static bool read_search_result(struct chat_writer *writer, const struct json_slice *block,
                               struct error *error) {
    chat_writer_add_optional_text(writer, block, "title");
    chat_writer_add_optional_text(writer, block, "source");
    return read_inner_text(writer, block, error);
}

/* The model has been shown the tool itself, deferred or not. */
static bool read_tool_reference(struct chat_writer *writer, const struct json_slice *block,
                                struct error *error) {
    return chat_writer_add_text(writer, block, "tool_name", error);
}

static bool read_result(struct chat_writer *writer, const struct json_slice *block, struct error *error) {
    static const struct entry_kind kinds[] = {
        {"text", chat_writer_read_text},
        {"document", read_document},
        {"search_result", read_search_result},
        {"tool_reference", read_tool_reference},
        {NULL},
    };
    struct json_slice is_error = json_slice_member(block, "is_error");
    if (!chat_writer_begin_result(writer, block, "tool_use_id", error)) {
        return false;
    }
    if (json_slice_type(&is_error) == JSON_TRUE) {
        chat_writer_add_line(writer, "Error:");
    }
    bool is_read = read_content(writer, block, kinds, error);
    chat_writer_set_role(writer, "user");
    return is_read;
}

static const struct entry_kind USER_BLOCKS[] = {
    {"text", chat_writer_read_text},
    {"tool_result", read_result},
    {"document", read_document},
    {"search_result", read_search_result},
    {NULL},
};

static bool read_thinking_block(struct chat_writer *writer, const struct json_slice *block,
                                struct error *error) {
    static const char ours[] = "\"" ANTHROPIC_SIGNATURE;
    struct json_slice signature = json_slice_member(block, "signature");
    if (begins_with(&signature, ours)) {
        buffer_append(&writer->reasoning, signature.text + strlen(ours), signature.length - strlen(ours) - 1);
    }
    return chat_writer_add_reasoning(writer, block, "thinking", error);
}

static bool read_call(struct chat_writer *writer, const struct json_slice *block, struct error *error) {
    struct json_slice input = json_slice_member(block, "input");
    struct buffer name = {0};
    bool is_added = chat_writer_read_name(&name, block, error) && require_object(block, "input", error) &&
                    chat_writer_add_call(writer, block, "id", name.data, &input, error);
    buffer_free(&name);
    return is_added;
}

static const struct entry_kind ASSISTANT_BLOCKS[] = {
    {"text", chat_writer_read_text},
    {"thinking", read_thinking_block},
    {"redacted_thinking", chat_writer_skip},
    {"tool_use", read_call},
    {NULL},
};

static const struct {
    const char *name;
    const struct entry_kind *blocks;
} ROLES[] = {{"user", USER_BLOCKS}, {"assistant", ASSISTANT_BLOCKS}, {"system", SYSTEM_BLOCKS}};

static bool read_message(struct chat_writer *writer, const struct json_slice *message, struct error *error) {
    struct json_slice role = json_slice_member(message, "role");
    struct json_slice content = json_slice_member(message, "content");
    if (json_slice_member(message, "output_config").entries > 0) {
        api_fields_warn(writer->parsed, "a message's output_config was ignored: give it for the request");
    } else if (!content.text) {
        return error_set(error, ERROR_INVALID_REQUEST, "a message needs a role and content");
    }
    if (json_slice_is_word(&role, "user") && json_slice_type(&content) == JSON_ARRAY &&
        content.entries == 0) {
        return error_set(error, ERROR_INVALID_REQUEST, "a user's content needs at least one block");
    }
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
        if (json_slice_is_word(&role, ROLES[i].name)) {
            chat_writer_set_role(writer, ROLES[i].name);
            return chat_writer_read_content(writer, "content", &content, ROLES[i].blocks, error);
        }
    }
    return error_set(error, ERROR_INVALID_REQUEST, "role must be user, assistant or system");
}

static size_t count_to_last_user(const struct json_slice *messages) {
    size_t count = 0;
    struct json_slice_cursor message = {.container = messages};
    while (json_slice_next(&message)) {
        struct json_slice role = json_slice_member(&message.value, "role");
        count = json_slice_is_word(&role, "user") ? message.count : count;
    }
    return count;
}

static bool read_messages(struct chat_writer *writer, const struct json_slice *messages,
                          struct error *error) {
    size_t last_user = count_to_last_user(messages);
    struct json_slice_cursor message = {.container = messages};
    while (json_slice_next(&message)) {
        struct json_slice clear_at = json_slice_member(&message.value, "clear_at");
        bool is_cleared = message.count < last_user && json_slice_is_word(&clear_at, "next_user_message");
        if (!is_cleared && !read_message(writer, &message.value, error)) {
            return error_prefix(error, "messages[%zu]", message.count - 1);
        }
    }
    return messages->entries > 0 || error_set(error, ERROR_INVALID_REQUEST, "messages is required");
}

bool parsed_request_read_anthropic(struct parsed_request *parsed, struct error *error) {
    struct json_slice values[COUNT_OF(FIELDS)];
    struct chat_writer writer = {parsed};
    bool valid = api_fields_read(values, parsed, FIELDS, COUNT_OF(FIELDS), error) &&
                 read_settings(parsed, values, error) && read_tools(&writer, &values[TOOLS], error) &&
                 read_system(&writer, &values[SYSTEM], error) &&
                 read_messages(&writer, &values[MESSAGES], error) && resolve_prefill(&writer, values, error);
    chat_writer_finish(&writer);
    return valid;
}
