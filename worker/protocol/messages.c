#include "protocol/messages.h"

#include <string.h>

#include "base/memory.h"
#include "job/tool_calls.h"
#include "protocol/tools.h"
#include "protocol/tree.h"

static const struct {
    const char *given;
    const char *templated;
} ROLES[] = {
    {"system", "system"},       {"developer", "system"}, {"user", "user"},
    {"assistant", "assistant"}, {"tool", "tool"},
};

/* A template that does not know these would drop them without a word. */
static const char *const UNSUPPORTED_KEYS[] = {"function_call", "audio"};

static bool settle_role(json_t *message, struct error *error) {
    json_t *role = json_object_get(message, "role");
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
        if (tree_is_word(role, ROLES[i].given)) {
            json_string_set_nocheck(role, ROLES[i].templated);
            return true;
        }
    }
    return error_set(error, ERROR_INVALID_REQUEST, "role must be system, developer, user, assistant or tool");
}

static bool check_supported(const json_t *message, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(UNSUPPORTED_KEYS); i++) {
        const json_t *value = json_object_get(message, UNSUPPORTED_KEYS[i]);
        if (value && !(json_is_array(value) && json_array_size(value) == 0)) {
            return error_set(error, ERROR_INVALID_REQUEST, "%s is not supported", UNSUPPORTED_KEYS[i]);
        }
    }
    return true;
}

/* With a newline between parts, as vLLM does. */
static bool join_parts(struct buffer *out, const json_t *parts, struct error *error) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *type = json_object_get(json_array_get(parts, i), "type");
        const json_t *text = json_object_get(json_array_get(parts, i), "text");
        if (json_is_string(type) && !tree_is_word(type, "text")) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "content[%zu] has the type \"%.40s\", which is not supported; only \"text\" is",
                             i, json_string_value(type));
        }
        if (!json_is_string(type) || !json_is_string(text)) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "content[%zu] must be {\"type\": \"text\", \"text\": STRING}", i);
        }
        buffer_append_text(out, i > 0 ? "\n" : "");
        buffer_append(out, json_string_value(text), json_string_length(text));
    }
    return true;
}

static void set_content(json_t *message, const struct buffer *text) {
    json_object_set_new(message, "content", json_stringn_nocheck(buffer_text(text), text->length));
}

static bool settle_content(json_t *message, struct error *error) {
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) {
        return true;
    }
    const json_t *role = json_object_get(message, "role");
    bool may_be_empty = tree_is_word(role, "assistant") || tree_is_word(role, "tool");
    if (content ? !json_is_array(content) : !may_be_empty) {
        return error_set(error, ERROR_INVALID_REQUEST, "content must be a string or an array of text parts");
    }
    struct buffer text = {0};
    bool joined = join_parts(&text, content, error);
    set_content(message, &text);
    buffer_free(&text);
    return joined;
}

static json_t *arguments_text(json_t *arguments) {
    if (json_is_object(arguments)) {
        char *text = json_dumps(arguments, 0);
        json_t *string = json_string(text);
        free(text);
        return string;
    }
    if (!arguments || tree_is_word(arguments, "")) {
        return json_string("{}");
    }
    return json_is_string(arguments) ? json_incref(arguments) : NULL;
}

/* It is made anew, since clients add keys of their own and some templates print a call whole. */
static bool settle_call(json_t *calls, size_t index, struct error *error) {
    const json_t *call = json_array_get(calls, index);
    const json_t *function = tree_member(call, "function");
    json_t *name = tree_member(function, "name");
    json_t *id = tree_member(call, "id");
    if (!toolbox_check_name(name, error)) {
        return false;
    }
    if (id && !json_is_string(id)) {
        return error_set(error, ERROR_INVALID_REQUEST, "id must be a string");
    }
    json_t *arguments = arguments_text(tree_member(function, "arguments"));
    if (!arguments) {
        return error_set(error, ERROR_INVALID_REQUEST, "function.arguments must be a string or an object");
    }
    json_array_set_new(calls, index,
                       json_pack("{sO*sss{sOso}}", "id", id, "type", "function", "function", "name", name,
                                 "arguments", arguments));
    return true;
}

static bool settle_calls(json_t *message, struct error *error) {
    json_t *calls = json_object_get(message, "tool_calls");
    if (!calls || (json_is_array(calls) && json_array_size(calls) == 0)) {
        /* Some templates ask only whether the key is there. */
        json_object_del(message, "tool_calls");
        return true;
    }
    if (!json_is_array(calls) || !tree_is_word(json_object_get(message, "role"), "assistant")) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "tool_calls must be an array in an assistant's message");
    }
    for (size_t i = 0; i < json_array_size(calls); i++) {
        if (!settle_call(calls, i, error)) {
            return error_prefix(error, "tool_calls[%zu]", i);
        }
    }
    return true;
}

static bool settle_message(json_t *message, struct error *error) {
    if (!json_is_object(message)) {
        return error_set(error, ERROR_INVALID_REQUEST, "a message must be an object with role and content");
    }
    tree_drop_nulls(message);
    return settle_role(message, error) && check_supported(message, error) && settle_calls(message, error) &&
           settle_content(message, error);
}

bool messages_read(void *out, const struct field *field, const struct excerpt *value, struct error *error) {
    json_t **messages = out;
    if (!field_read_tree(messages, field, value, error)) {
        return false;
    }
    for (size_t i = 0; i < json_array_size(*messages); i++) {
        if (!settle_message(json_array_get(*messages, i), error)) {
            return error_prefix(error, "%s[%zu]", field->name, i);
        }
    }
    return true;
}

void messages_prepend_system(json_t *messages, const struct buffer *text) {
    json_t *message = json_pack("{ss}", "role", "system");
    set_content(message, text);
    json_array_insert_new(messages, 0, message);
}

static void shorten_id(json_t *object, const char *key) {
    const json_t *given = json_object_get(object, key);
    if (json_is_string(given) && json_string_length(given) != CALL_ID_LENGTH) {
        char id[CALL_ID_LENGTH + 1];
        tool_calls_make_id(id, json_string_value(given), json_string_length(given));
        json_object_set_new(object, key, json_string(id));
    }
}

/* Arguments that a model got wrong stay text, so that it can be told so. So do those past `*room`
 * values. */
static void parse_arguments(json_t *function, size_t *room) {
    const json_t *text = json_object_get(function, "arguments");
    struct excerpt object;
    struct error error;
    json_t *tree = NULL;
    if (excerpt_scan_object(&object, json_string_value(text), json_string_length(text), &error) &&
        object.values <= *room && field_read_tree(&tree, &JOB_FIELDS[FIELD_MESSAGES], &object, &error)) {
        json_object_set_new(function, "arguments", tree);
        *room -= object.values;
    }
}

void messages_restyle_calls(json_t *messages, const struct call_style *style) {
    size_t room = MAX_TREE_VALUES;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const json_t *calls = json_object_get(message, "tool_calls");
        if (calls && style->null_content && tree_is_word(json_object_get(message, "content"), "")) {
            json_object_set_new(message, "content", json_null());
        }
        if (style->short_ids) {
            shorten_id(message, "tool_call_id");
        }
        for (size_t j = 0; j < json_array_size(calls); j++) {
            json_t *call = json_array_get(calls, j);
            if (style->short_ids) {
                shorten_id(call, "id");
            }
            if (!style->arguments_as_text) {
                parse_arguments(json_object_get(call, "function"), &room);
            }
        }
    }
}

bool messages_have_calls(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (json_object_get(json_array_get(messages, i), "tool_calls")) {
            return true;
        }
    }
    return false;
}
