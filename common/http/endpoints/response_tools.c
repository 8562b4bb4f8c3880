#include "http/endpoints/response_tools.h"

#include "base/memory.h"
#include "http/endpoints/api_fields.h"
#include "http/endpoints/response_item.h"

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

bool response_tools_read(struct chat_writer *writer, const struct json_slice *tools, struct error *error) {
    static const struct entry_kind kinds[] = {
        {"function", read_tool},
        {"custom", read_tool},
        {"namespace", read_namespace},
        {NULL, chat_writer_drop_tool},
    };
    return chat_writer_read_list(writer, "tools", tools, kinds, error);
}

bool response_tools_read_name(struct buffer *out, const struct json_slice *reference, struct error *error) {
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

/* Any other is left for the job to judge. */
static bool append_reference(struct buffer *out, const struct json_slice *reference, struct error *error) {
    if (!refers_to_function(reference)) {
        json_slice_append_compact(out, reference);
        return true;
    }
    struct buffer name = {0};
    bool is_named = response_tools_read_name(&name, reference, error);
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

bool response_tools_choose(struct parsed_request *parsed, const struct json_slice *choice,
                           struct error *error) {
    if (!choice->text) {
        return true;
    }
    struct json_slice type = json_slice_member(choice, "type");
    buffer_append_text(&parsed->shared, ",\"tool_choice\":");
    return json_slice_is_word(&type, "allowed_tools") ? append_allowed(&parsed->shared, choice, error)
                                                      : append_reference(&parsed->shared, choice, error);
}
