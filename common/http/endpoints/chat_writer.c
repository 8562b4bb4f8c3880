#include "http/endpoints/chat_writer.h"

#include <string.h>

#include "base/text.h"
#include "http/endpoints/api_fields.h"
#include "protocol/json_tree.h"
#include "protocol/tool_calls.h"

void chat_writer_end_message(struct chat_writer *writer) {
    struct buffer *out = &writer->messages;
    if (writer->text_count + writer->reasoning.length + writer->calls.length > 0 ||
        (writer->role && strcmp(writer->role, "tool") == 0)) {
        buffer_format(out, "%s{\"role\":\"%s\"", out->length > 0 ? "," : "", writer->role);
        parsed_request_append_member(out, "tool_call_id", &writer->call_id);
        buffer_append_text(out, ",\"content\":\"");
        buffer_append(out, buffer_text(&writer->text), writer->text.length);
        buffer_append_text(out, "\"");
        if (writer->reasoning.length > 0) {
            buffer_format(out, ",\"reasoning_content\":\"%s\"", writer->reasoning.data);
        }
        if (writer->calls.length > 0) {
            buffer_format(out, ",\"tool_calls\":[%s]", writer->calls.data);
        }
        buffer_append_text(out, "}");
    }
    writer->call_id = (struct json_slice){0};
    writer->text_count = 0;
    buffer_free(&writer->text);
    buffer_free(&writer->reasoning);
    buffer_free(&writer->calls);
}

void chat_writer_set_role(struct chat_writer *writer, const char *role) {
    if (writer->role && strcmp(writer->role, role) != 0) {
        chat_writer_end_message(writer);
    }
    writer->role = role;
}

static bool find_string(struct json_slice *string, const struct json_slice *object, const char *name,
                        struct error *error) {
    *string = json_slice_member(object, name);
    return json_slice_type(string) == JSON_STRING ||
           error_set(error, ERROR_INVALID_REQUEST, "%s must be a string", name);
}

/* The job would refuse another type too, but under its own names and places. */
static bool find_optional_string(struct json_slice *string, const struct json_slice *object, const char *name,
                                 struct error *error) {
    return !json_slice_member(object, name).text || find_string(string, object, name, error);
}

bool chat_writer_begin_result(struct chat_writer *writer, const struct json_slice *result,
                              const char *id_name, struct error *error) {
    chat_writer_end_message(writer);
    writer->role = "tool";
    return find_optional_string(&writer->call_id, result, id_name, error);
}

void chat_writer_finish(struct chat_writer *writer) {
    struct buffer *out = &writer->parsed->shared;
    chat_writer_end_message(writer);
    buffer_append_text(out, ",\"messages\":[");
    buffer_append(out, buffer_text(&writer->messages), writer->messages.length);
    buffer_append_text(out, "],\"tools\":[");
    const char *separator = "";
    const char *name;
    const json_t *members;
    json_object_foreach (writer->tools, name, members) {
        if (!json_object_get(writer->withdrawn, name)) {
            buffer_format(out, "%s{\"type\":\"function\",\"function\":{\"name\":\"%s\"%s}}", separator, name,
                          json_string_value(members));
            separator = ",";
        }
    }
    buffer_append_text(out, "]");
    buffer_free(&writer->messages);
    json_decref(writer->tools);
    json_decref(writer->withdrawn);
}

static void append_inside(struct buffer *out, const struct json_slice *string) {
    buffer_append(out, string->text + 1, string->length - 2);
}

void chat_writer_add_line(struct chat_writer *writer, const char *text) {
    buffer_format(&writer->text, "%s%s", writer->text_count++ > 0 ? "\\n" : "", text);
}

static void add_string(struct chat_writer *writer, const struct json_slice *string) {
    chat_writer_add_line(writer, "");
    append_inside(&writer->text, string);
}

bool chat_writer_add_text(struct chat_writer *writer, const struct json_slice *object, const char *name,
                          struct error *error) {
    struct json_slice string;
    bool found = find_string(&string, object, name, error);
    if (found) {
        add_string(writer, &string);
    }
    return found;
}

void chat_writer_add_optional_text(struct chat_writer *writer, const struct json_slice *object,
                                   const char *name) {
    struct error ignored;
    chat_writer_add_text(writer, object, name, &ignored);
}

bool chat_writer_add_reasoning(struct chat_writer *writer, const struct json_slice *object, const char *name,
                               struct error *error) {
    struct json_slice string;
    bool found = find_string(&string, object, name, error);
    if (found) {
        append_inside(&writer->reasoning, &string);
    }
    return found;
}

bool chat_writer_read_name(struct buffer *out, const struct json_slice *object, struct error *error) {
    struct json_slice string;
    if (!find_string(&string, object, "name", error)) {
        return false;
    }
    json_slice_append_text(out, &string);
    json_t *name = json_stringn_nocheck(buffer_text(out), out->length);
    bool is_valid = tool_check_name(name, error);
    json_decref(name);
    return is_valid;
}

bool chat_writer_add_call(struct chat_writer *writer, const struct json_slice *call, const char *id_name,
                          const char *name, const struct json_slice *arguments, struct error *error) {
    struct json_slice id = {0};
    if (!find_optional_string(&id, call, id_name, error)) {
        return false;
    }
    chat_writer_set_role(writer, "assistant");
    struct buffer *out = &writer->calls;
    buffer_format(out, "%s{\"function\":{\"name\":\"%s\"", out->length > 0 ? "," : "", name);
    parsed_request_append_member(out, "arguments", arguments);
    buffer_append_text(out, "}");
    parsed_request_append_member(out, "id", &id);
    buffer_append_text(out, "}");
    return true;
}

void chat_writer_set_offered(struct chat_writer *writer, const char *name, bool is_offered) {
    writer->withdrawn = writer->withdrawn ? writer->withdrawn : json_object();
    if (is_offered) {
        json_object_del(writer->withdrawn, name);
    } else {
        json_object_set_new(writer->withdrawn, name, json_true());
    }
}

bool chat_writer_add_tool(struct chat_writer *writer, const char *name, const struct buffer *members,
                          struct error *error) {
    const json_t *earlier = json_object_get(writer->tools, name);
    if (earlier && !json_object_get(writer->withdrawn, name) &&
        !json_tree_is_word(earlier, buffer_text(members))) {
        return error_set(error, ERROR_INVALID_REQUEST, "an earlier tool is also named \"%s\"", name);
    }
    writer->tools = writer->tools ? writer->tools : json_object();
    json_object_set_new(writer->tools, name, json_stringn_nocheck(buffer_text(members), members->length));
    chat_writer_set_offered(writer, name, true);
    return true;
}

bool chat_writer_read_text(struct chat_writer *writer, const struct json_slice *entry, struct error *error) {
    return chat_writer_add_text(writer, entry, "text", error);
}

bool chat_writer_skip(struct chat_writer *writer, const struct json_slice *entry, struct error *error) {
    (void)writer;
    (void)entry;
    (void)error;
    return true;
}

static int quoted_length(const struct json_slice *value) {
    return (int)text_cut(value->text, value->length, MAX_NAME_BYTES);
}

bool chat_writer_drop_tool(struct chat_writer *writer, const struct json_slice *entry, struct error *error) {
    (void)error;
    struct json_slice type = json_slice_member(entry, "type");
    api_fields_warn(writer->parsed,
                    "the tool of the type %.*s was dropped: this server has no built-in tools",
                    quoted_length(&type), type.text);
    return true;
}

static bool refuse_type(const struct json_slice *type, const struct entry_kind *kinds, struct error *error) {
    struct buffer known = {0};
    for (const struct entry_kind *kind = kinds; kind->type; kind++) {
        buffer_format(&known, "%s%s", kind > kinds ? ", " : "", kind->type);
    }
    error_set(error, ERROR_INVALID_REQUEST, "the type %.*s is not supported; here it may be %s",
              quoted_length(type), type->text, known.data);
    buffer_free(&known);
    return false;
}

bool chat_writer_read_entry(struct chat_writer *writer, const struct json_slice *entry,
                            const struct entry_kind *kinds, struct error *error) {
    struct json_slice type = json_slice_member(entry, "type");
    if (json_slice_type(entry) != JSON_OBJECT || (type.text && json_slice_type(&type) != JSON_STRING)) {
        return error_set(error, ERROR_INVALID_REQUEST, "it must be an object, whose type is a string");
    }
    const struct entry_kind *kind = kinds;
    while (type.text && kind->type && !json_slice_is_word(&type, kind->type)) {
        kind++;
    }
    return kind->read ? kind->read(writer, entry, error) : refuse_type(&type, kinds, error);
}

bool chat_writer_read_list(struct chat_writer *writer, const char *name, const struct json_slice *list,
                           const struct entry_kind *kinds, struct error *error) {
    if (list->text && json_slice_type(list) != JSON_ARRAY) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s must be an array", name);
    }
    struct json_slice_cursor entry = {.container = list};
    while (json_slice_next(&entry)) {
        if (!chat_writer_read_entry(writer, &entry.value, kinds, error)) {
            return error_prefix(error, "%s[%zu]", name, entry.count - 1);
        }
    }
    return true;
}

bool chat_writer_read_content(struct chat_writer *writer, const char *name, const struct json_slice *content,
                              const struct entry_kind *kinds, struct error *error) {
    if (json_slice_type(content) == JSON_STRING) {
        add_string(writer, content);
        return true;
    }
    if (content->text && json_slice_type(content) != JSON_ARRAY) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s must be a string or an array", name);
    }
    return chat_writer_read_list(writer, name, content, kinds, error);
}
