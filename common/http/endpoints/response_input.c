#include "http/endpoints/response_input.h"

#include "base/memory.h"
#include "http/endpoints/response_tools.h"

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
    bool is_added = response_tools_read_name(&name, item, error) &&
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
    return response_tools_read(writer, &tools, error);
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

bool response_input_read(struct chat_writer *writer, const struct json_slice *input, struct error *error) {
    chat_writer_set_role(writer, "user");
    if (!input->text || (json_slice_type(input) == JSON_ARRAY && input->entries == 0)) {
        return error_set(error, ERROR_INVALID_REQUEST, "input is required: a string, or an array of items");
    }
    return chat_writer_read_content(writer, "input", input, ITEMS, error);
}
