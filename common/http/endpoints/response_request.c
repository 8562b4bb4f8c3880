/* Converts a body of OpenAI's Responses API to a chat job. Consecutive items of reasoning, text and calls
 * become one assistant's message. Each tool becomes a function: one in a namespace is called NAMESPACE.NAME,
 * and a custom one has its text as the argument "input". */
#include "base/memory.h"
#include "http/endpoints/api_fields.h"
#include "http/endpoints/chat_writer.h"
#include "http/endpoints/responder.h"

static const char NOTHING_IS_STORED[] = "nothing is stored, so send the whole conversation as input";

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

static const char CUSTOM_PARAMETERS[] =
    "{\"type\":\"object\",\"properties\":{\"input\":{\"type\":\"string\"}},\"required\":[\"input\"]}";

/* Zeroed for a tool that is in none. */
struct namespace {
    struct buffer name;
    struct json_slice description; /* shown with its first tool */
};

static void append_paragraph(struct buffer *out, const char *opening, const struct json_slice *string) {
    if (json_slice_type(string) == JSON_STRING && !json_slice_is_word(string, "")) {
        buffer_format(out, "%s%s", out->length > 0 ? "\\n\\n" : "", opening);
        buffer_append(out, string->text + 1, string->length - 2);
    }
}

/* With the namespace's before it, and a custom tool's grammar after it. */
static void append_description(struct buffer *out, const struct json_slice *tool,
                               const struct namespace *namespace) {
    struct json_slice own = json_slice_member(tool, "description");
    struct json_slice format = json_slice_member(tool, "format");
    struct json_slice grammar = json_slice_member(&format, "definition");
    struct buffer text = {0};
    append_paragraph(&text, "", &namespace->description);
    append_paragraph(&text, "", &own);
    append_paragraph(&text, "The input follows this grammar:\\n", &grammar);
    if (text.length > 0) {
        buffer_format(out, ",\"description\":\"%s\"", text.data);
    }
    buffer_free(&text);
}

/* In the client's order, which a template may show. */
static void append_members(struct buffer *out, const struct json_slice *function) {
    static const char *const kept[] = {"description", "parameters", "strict"};
    struct json_slice_cursor member = {.container = function};
    while (json_slice_next(&member)) {
        for (size_t i = 0; i < COUNT_OF(kept); i++) {
            if (json_slice_is_word(&member.key, kept[i])) {
                parsed_request_append_member(out, kept[i], &member.value);
            }
        }
    }
}

static void append_converted_members(struct buffer *out, const struct json_slice *tool,
                                     const struct namespace *namespace, bool is_custom) {
    struct json_slice parameters = json_slice_member(tool, "parameters");
    struct json_slice strict = json_slice_member(tool, "strict");
    append_description(out, tool, namespace);
    if (is_custom) {
        buffer_format(out, ",\"parameters\":%s", CUSTOM_PARAMETERS);
    } else {
        parsed_request_append_member(out, "parameters", &parameters);
        parsed_request_append_member(out, "strict", &strict);
    }
}

static bool add_tool(struct chat_writer *writer, const struct json_slice *tool, struct namespace *namespace,
                     struct error *error) {
    struct parsed_request *parsed = writer->parsed;
    struct json_slice type = json_slice_member(tool, "type");
    struct json_slice as_in_chat = json_slice_member(tool, "function");
    tool = json_slice_type(&as_in_chat) == JSON_OBJECT ? &as_in_chat : tool;
    bool is_custom = json_slice_is_word(&type, "custom");
    struct buffer name = {0};
    struct buffer members = {0};
    buffer_format(&name, "%s%s", buffer_text(&namespace->name), namespace->name.length > 0 ? "." : "");
    bool is_named = chat_writer_read_name(&name, tool, error);
    if (is_named && (is_custom || namespace->name.length > 0)) {
        append_converted_members(&members, tool, namespace, is_custom);
        response_note_tool(&parsed->converted_tools, name.data, namespace->name.length, is_custom);
    } else if (is_named) {
        append_members(&members, tool);
    }
    struct json_slice format = json_slice_member(tool, "format");
    if (is_named && json_slice_member(&format, "definition").text) {
        api_fields_warn(parsed, "the grammar of the tool \"%s\" is shown to the model, and not enforced",
                        name.data);
    }
    bool is_added = is_named && chat_writer_add_tool(writer, name.data, &members, error);
    namespace->description = (struct json_slice){0};
    buffer_free(&name);
    buffer_free(&members);
    return is_added;
}

static bool read_tool(struct chat_writer *writer, const struct json_slice *tool, struct error *error) {
    return add_tool(writer, tool, &(struct namespace){0}, error);
}

static bool read_namespace(struct chat_writer *writer, const struct json_slice *entry, struct error *error) {
    struct namespace namespace = {.description = json_slice_member(entry, "description")};
    struct json_slice tools = json_slice_member(entry, "tools");
    bool valid = chat_writer_read_name(&namespace.name, entry, error) &&
                 (json_slice_type(&tools) == JSON_ARRAY ||
                  error_set(error, ERROR_INVALID_REQUEST, "a namespace needs an array of tools"));
    struct json_slice_cursor tool = {.container = &tools};
    while (valid && json_slice_next(&tool)) {
        valid = add_tool(writer, &tool.value, &namespace, error) ||
                error_prefix(error, "tools[%zu]", tool.count - 1);
    }
    buffer_free(&namespace.name);
    return valid;
}

static bool read_tools(struct chat_writer *writer, const struct json_slice *tools, struct error *error) {
    static const struct entry_kind kinds[] = {
        {"function", read_tool},
        {"custom", read_tool},
        {"namespace", read_namespace},
        {NULL, chat_writer_drop_tool},
    };
    return chat_writer_read_list(writer, "tools", tools, kinds, error);
}

/* The function that an object with `name`, and perhaps `namespace`, refers to. */
static bool read_tool_name(struct buffer *out, const struct json_slice *reference, struct error *error) {
    struct json_slice namespace = json_slice_member(reference, "namespace");
    if (json_slice_type(&namespace) == JSON_STRING && !json_slice_is_word(&namespace, "")) {
        json_slice_append_text(out, &namespace);
        buffer_append_text(out, ".");
    }
    return chat_writer_read_name(out, reference, error);
}

static bool refers_to_function(const struct json_slice *reference) {
    struct json_slice type = json_slice_member(reference, "type");
    return (json_slice_is_word(&type, "function") || json_slice_is_word(&type, "custom")) &&
           !json_slice_member(reference, "function").text;
}

/* Any other is left for the job to check. */
static bool append_reference(struct buffer *out, const struct json_slice *reference, struct error *error) {
    if (!refers_to_function(reference)) {
        json_slice_append_compact(out, reference);
        return true;
    }
    struct buffer name = {0};
    bool is_named = read_tool_name(&name, reference, error);
    buffer_format(out, "{\"type\":\"function\",\"function\":{\"name\":\"%s\"}}", buffer_text(&name));
    buffer_free(&name);
    return is_named || error_prefix(error, "tool_choice");
}

/* Built-in tools have been dropped, so they are not among the allowed. */
static bool append_allowed(struct buffer *out, const struct json_slice *choice, struct error *error) {
    struct json_slice mode = json_slice_member(choice, "mode");
    struct json_slice tools = json_slice_member(choice, "tools");
    if (json_slice_type(&tools) != JSON_ARRAY) {
        return error_set(error, ERROR_INVALID_REQUEST, "tool_choice.tools must be an array");
    }
    buffer_append_text(out, "{\"type\":\"allowed_tools\",\"allowed_tools\":{\"tools\":[");
    const char *separator = "";
    struct json_slice_cursor tool = {.container = &tools};
    while (json_slice_next(&tool)) {
        if (refers_to_function(&tool.value)) {
            buffer_append_text(out, separator);
            separator = ",";
            if (!append_reference(out, &tool.value, error)) {
                return false;
            }
        }
    }
    buffer_append_text(out, "]");
    parsed_request_append_member(out, "mode", &mode);
    buffer_append_text(out, "}}");
    return true;
}

/* Gives the job its tool_choice. */
static bool read_tool_choice(struct parsed_request *parsed, const struct json_slice *choice,
                             struct error *error) {
    if (!choice->text) {
        return true;
    }
    struct json_slice type = json_slice_member(choice, "type");
    buffer_append_text(&parsed->shared, ",\"tool_choice\":");
    return json_slice_is_word(&type, "allowed_tools") ? append_allowed(&parsed->shared, choice, error)
                                                      : append_reference(&parsed->shared, choice, error);
}

static bool read_refusal(struct chat_writer *writer, const struct json_slice *part, struct error *error) {
    return chat_writer_add_text(writer, part, "refusal", error);
}

static const struct entry_kind PARTS[] = {
    {"input_text", chat_writer_read_text},
    {"output_text", chat_writer_read_text},
    {"text", chat_writer_read_text},
    {"refusal", read_refusal},
    {NULL},
};

static bool read_required_content(struct chat_writer *writer, const struct json_slice *item, const char *name,
                                  struct error *error) {
    struct json_slice content = json_slice_member(item, name);
    if (json_slice_type(&content) == JSON_ARRAY && content.entries == 0) {
        chat_writer_add_line(writer, "");
    }
    return content.text ? chat_writer_read_content(writer, name, &content, PARTS, error)
                        : error_set(error, ERROR_INVALID_REQUEST, "%s is required", name);
}

static bool read_message(struct chat_writer *writer, const struct json_slice *item, struct error *error) {
    static const char *const roles[] = {"user", "assistant", "system", "developer"};
    struct json_slice role = json_slice_member(item, "role");
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (json_slice_is_word(&role, roles[i])) {
            chat_writer_set_role(writer, roles[i]);
            if (writer->text_count > 0) {
                chat_writer_end_message(writer);
            }
            return read_required_content(writer, item, "content", error);
        }
    }
    return error_set(error, ERROR_INVALID_REQUEST,
                     "a message needs a role: user, assistant, system or developer");
}

static bool read_reasoning_text(struct chat_writer *writer, const struct json_slice *part,
                                struct error *error) {
    return chat_writer_add_reasoning(writer, part, "text", error);
}

/* A summary, or what another server has encrypted, is not what the model thought. */
static bool read_reasoning(struct chat_writer *writer, const struct json_slice *item, struct error *error) {
    static const struct entry_kind parts[] = {
        {"reasoning_text", read_reasoning_text}, {"text", read_reasoning_text}, {NULL}};
    struct json_slice content = json_slice_member(item, "content");
    chat_writer_end_message(writer);
    writer->role = "assistant";
    return chat_writer_read_list(writer, "content", &content, parts, error);
}

static bool add_call(struct chat_writer *writer, const struct json_slice *item,
                     const struct json_slice *arguments, struct error *error) {
    struct buffer name = {0};
    bool is_added = read_tool_name(&name, item, error) &&
                    chat_writer_add_call(writer, item, "call_id", name.data, arguments, error);
    buffer_free(&name);
    return is_added;
}

static bool read_call(struct chat_writer *writer, const struct json_slice *item, struct error *error) {
    struct json_slice arguments = json_slice_member(item, "arguments");
    return add_call(writer, item, &arguments, error);
}

static bool read_custom_call(struct chat_writer *writer, const struct json_slice *item, struct error *error) {
    struct json_slice input = json_slice_member(item, "input");
    if (json_slice_type(&input) != JSON_STRING) {
        return error_set(error, ERROR_INVALID_REQUEST, "input must be a string");
    }
    struct buffer object = {0};
    buffer_format(&object, "{\"input\":%.*s}", (int)input.length, input.text);
    bool is_added = add_call(writer, item, &(struct json_slice){object.data, object.length}, error);
    buffer_free(&object);
    return is_added;
}

static bool read_result(struct chat_writer *writer, const struct json_slice *item, struct error *error) {
    return chat_writer_begin_result(writer, item, "call_id", error) &&
           read_required_content(writer, item, "output", error);
}

static bool read_more_tools(struct chat_writer *writer, const struct json_slice *item, struct error *error) {
    struct json_slice tools = json_slice_member(item, "tools");
    return read_tools(writer, &tools, error);
}

static const struct entry_kind ITEMS[] = {
    {"message", read_message},
    {"reasoning", read_reasoning},
    {"function_call", read_call},
    {"function_call_output", read_result},
    {"custom_tool_call", read_custom_call},
    {"custom_tool_call_output", read_result},
    {"additional_tools", read_more_tools},
    {NULL},
};

static bool read_input(struct chat_writer *writer, const struct json_slice *input, struct error *error) {
    chat_writer_set_role(writer, "user");
    if (!input->text || (json_slice_type(input) == JSON_ARRAY && input->entries == 0)) {
        return error_set(error, ERROR_INVALID_REQUEST, "input is required: a string, or an array of items");
    }
    return chat_writer_read_content(writer, "input", input, ITEMS, error);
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
    return read_tool_choice(parsed, &values[TOOL_CHOICE], error) &&
           api_fields_rename(parsed, FIELD_REASONING_EFFORT, "reasoning.effort", &effort, error) &&
           api_fields_rename(parsed, FIELD_SYSTEM, "instructions", &values[INSTRUCTIONS], error) &&
           api_fields_rename(parsed, FIELD_MAX_COMPLETION_TOKENS, "max_output_tokens",
                             &values[MAX_OUTPUT_TOKENS], error);
}

bool parsed_request_read_response(struct parsed_request *parsed, struct error *error) {
    struct json_slice values[COUNT_OF(FIELDS)];
    struct chat_writer writer = {parsed};
    bool valid = api_fields_read(values, parsed, FIELDS, COUNT_OF(FIELDS), error) &&
                 read_settings(parsed, values, error) && read_tools(&writer, &values[TOOLS], error) &&
                 read_input(&writer, &values[INPUT], error);
    chat_writer_finish(&writer);
    echo_members(parsed);
    return valid;
}
