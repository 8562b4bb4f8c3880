#include "answer/call_writer.h"

#include <string.h>

#include "base/wide_json.h"

/* An assistant's content may have markers, and a value must not spell one. */
static void write_value(struct buffer *out, const json_t *value) {
    struct buffer json = {0};
    wide_json_dump(&json, value, JSON_ENCODE_ANY);
    bool may_spell = strstr(json.data, "tool_call") || strstr(json.data, "think>");
    for (const char *at = json.data; *at; at++) {
        if (*at == '<' && may_spell) {
            buffer_append_text(out, "\\u003c");
        } else {
            buffer_append(out, at, 1);
        }
    }
    buffer_free(&json);
}

static void write_python(struct buffer *out, json_t *arguments) {
    const char *separator = "";
    const char *key;
    json_t *value;
    buffer_append_text(out, "(");
    json_object_foreach (arguments, key, value) {
        buffer_format(out, "%s%.*s=", separator, (int)strcspn(key, "<"), key);
        if (json_is_boolean(value) || json_is_null(value)) {
            buffer_append_text(out, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
        } else {
            write_value(out, value);
        }
        separator = ", ";
    }
    buffer_append_text(out, ")");
}

static void write_call(struct buffer *out, const struct call_form *form, const json_t *function) {
    json_t *arguments = json_object_get(function, "arguments");
    pattern_write(out, form->members ? form->members->head : "");
    buffer_append_text(out, json_string_value(json_object_get(function, "name")));
    pattern_write(out, form->infix);
    if (form->members) {
        buffer_append_text(out, " ");
        write_value(out, arguments);
        pattern_write(out, form->members->tail);
    } else {
        write_python(out, arguments);
    }
    pattern_write(out, form->closing);
}

static void write_example_arguments(struct buffer *out, const struct call_form *form) {
    const struct argument_tags *tags = &form->tags;
    switch (form->syntax) {
    case ARGUMENTS_JSON:
        buffer_append_text(out, "tool_call_arguments");
        break;
    case ARGUMENTS_TAGGED:
        buffer_format(out, "%skey", tags->opening);
        pattern_write(out, tags->string_infix ? tags->string_infix : tags->infix);
        buffer_format(out, "value%s", tags->closing);
        break;
    case ARGUMENTS_PYTHON:
        buffer_append_text(out, "(key=\"value\")");
        break;
    case ARGUMENTS_QUOTED:
        buffer_format(out, "{key:%svalue%s}", form->quote, form->quote);
        break;
    }
}

void call_writer_example(struct buffer *out, const struct call_form *form) {
    pattern_write(out, form->opening);
    pattern_write(out, form->members ? form->members->head : "");
    pattern_write(out, FORM_NAME);
    pattern_write(out, form->infix);
    write_example_arguments(out, form);
    pattern_write(out, form->members ? form->members->tail : "");
    pattern_write(out, form->closing);
    buffer_append_text(out, form->one_call ? "" : "{additional_tool_calls}");
    pattern_write(out, form->ending);
}

void call_writer_move_to_content(json_t *messages, const struct call_form *form) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const json_t *calls = json_object_get(message, "tool_calls");
        if (!calls) {
            continue;
        }
        const json_t *content = json_object_get(message, "content");
        struct buffer text = {0};
        buffer_append(&text, json_string_value(content), json_string_length(content));
        for (size_t j = 0; j < json_array_size(calls); j++) {
            pattern_write(&text, j == 0 ? form->opening : form->separator);
            write_call(&text, form, json_object_get(json_array_get(calls, j), "function"));
        }
        pattern_write(&text, form->ending);
        json_object_set_new(message, "content", json_stringn_nocheck(text.data, text.length));
        json_object_del(message, "tool_calls");
        buffer_free(&text);
    }
}
