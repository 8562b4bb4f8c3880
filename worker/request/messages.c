#include "request/messages.h"

#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "protocol/json_tree.h"
#include "protocol/tool_calls.h"
#include "request/toolset.h"

static const struct {
    const char *given;
    const char *templated;
} ROLES[] = {
    {"system", "system"},       {"developer", "system"}, {"user", "user"},
    {"assistant", "assistant"}, {"tool", "tool"},        {"function", "tool"},
};

static bool resolve_role(json_t *message, struct error *error) {
    json_t *role = json_object_get(message, "role");
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
        if (json_tree_is_word(role, ROLES[i].given)) {
            json_string_set_nocheck(role, ROLES[i].templated);
            return true;
        }
    }
    return error_set(error, ERROR_INVALID_REQUEST,
                     "role must be system, developer, user, assistant, tool or function");
}

/* Some clients send an empty list where they mean nothing. */
static json_t *given_member(const json_t *message, const char *name) {
    json_t *value = json_object_get(message, name);
    return json_is_array(value) && json_array_size(value) == 0 ? NULL : value;
}

/* With a newline between parts, as vLLM does. */
static void append_part(struct buffer *out, const json_t *text, bool is_first) {
    buffer_append_text(out, is_first ? "" : "\n");
    buffer_append(out, json_string_value(text), json_string_length(text));
}

static bool join_parts(struct buffer *out, const json_t *parts, struct error *error) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *type = json_object_get(part, "type");
        if (json_is_string(type) && !json_tree_is_word(type, "text") && !json_tree_is_word(type, "refusal")) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "content[%zu] has the type \"%.40s\", which is not supported; only \"text\" and "
                             "\"refusal\" are",
                             i, json_string_value(type));
        }
        const char *name = json_is_string(type) ? json_string_value(type) : "text";
        const json_t *text = json_object_get(part, name);
        if (!json_is_string(type) || !json_is_string(text)) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "content[%zu] must be {\"type\": \"%s\", \"%s\": STRING}", i, name, name);
        }
        append_part(out, text, i == 0);
    }
    return true;
}

static void set_content(json_t *message, const struct buffer *text) {
    json_object_set_new(message, "content", json_stringn_nocheck(buffer_text(text), text->length));
}

static bool resolve_content(json_t *message, struct error *error) {
    const json_t *content = json_object_get(message, "content");
    const json_t *refusal = json_object_get(message, "refusal");
    if (json_is_string(content) && json_string_length(refusal) == 0) {
        return true;
    }
    const json_t *role = json_object_get(message, "role");
    bool may_be_empty = json_tree_is_word(role, "assistant") || json_tree_is_word(role, "tool");
    if (content ? !json_is_array(content) && !json_is_string(content) : !may_be_empty) {
        return error_set(error, ERROR_INVALID_REQUEST, "content must be a string or an array of text parts");
    }
    struct buffer text = {0};
    bool joined = join_parts(&text, content, error);
    if (json_is_string(content)) {
        append_part(&text, content, true);
    }
    /* It is what the assistant said, and no template knows the key. */
    if (json_string_length(refusal) > 0) {
        append_part(&text, refusal, text.length == 0);
        json_object_del(message, "refusal");
    }
    set_content(message, &text);
    buffer_free(&text);
    return joined;
}

static json_t *arguments_text(json_t *arguments) {
    if (json_is_object(arguments)) {
        struct buffer text = {0};
        wide_json_dump(&text, arguments, 0);
        json_t *string = json_stringn_nocheck(text.data, text.length);
        buffer_free(&text);
        return string;
    }
    if (!arguments || json_tree_is_word(arguments, "")) {
        return json_string("{}");
    }
    return json_is_string(arguments) ? json_incref(arguments) : NULL;
}

/* Templates know only functions, so a custom tool's text becomes a function's one argument. */
static void recast_custom_call(json_t *call) {
    const json_t *custom = json_tree_member(call, "custom");
    if (json_tree_is_word(json_tree_member(call, "type"), "custom") && custom) {
        json_object_set_new(call, "function",
                            json_pack("{sO*s{sO*}}", "name", json_tree_member(custom, "name"), "arguments",
                                      "input", json_tree_member(custom, "input")));
    }
}

/* It is made anew, since clients add keys of their own and some templates print a call whole. */
static bool resolve_call(json_t *calls, size_t index, struct error *error) {
    json_t *call = json_array_get(calls, index);
    recast_custom_call(call);
    const json_t *function = json_tree_member(call, "function");
    json_t *name = json_tree_member(function, "name");
    json_t *id = json_tree_member(call, "id");
    if (!tool_check_name(name, error)) {
        return false;
    }
    if (id && !json_is_string(id)) {
        return error_set(error, ERROR_INVALID_REQUEST, "id must be a string");
    }
    json_t *arguments = arguments_text(json_tree_member(function, "arguments"));
    if (!arguments) {
        return error_set(error, ERROR_INVALID_REQUEST, "function.arguments must be a string or an object");
    }
    json_array_set_new(calls, index,
                       json_pack("{sO*sss{sOso}}", "id", id, "type", "function", "function", "name", name,
                                 "arguments", arguments));
    return true;
}

static bool resolve_calls(json_t *message, struct error *error) {
    json_t *calls = given_member(message, "tool_calls");
    if (!calls) {
        /* Some templates ask only whether the key is there. */
        json_object_del(message, "tool_calls");
        return true;
    }
    if (!json_is_array(calls) || !json_tree_is_word(json_object_get(message, "role"), "assistant")) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "tool_calls must be an array in an assistant's message");
    }
    for (size_t i = 0; i < json_array_size(calls); i++) {
        if (!resolve_call(calls, i, error)) {
            return error_prefix(error, "tool_calls[%zu]", i);
        }
    }
    return true;
}

/* OpenAI's older form has one call a message, and no ids. `id` is that of the latest such call. */
static bool recast_function_call(json_t *message, size_t index, char id[CALL_ID_LENGTH + 1],
                                 struct error *error) {
    json_t *function = given_member(message, "function_call");
    if (function && given_member(message, "tool_calls")) {
        return error_set(error, ERROR_INVALID_REQUEST, "give function_call or tool_calls, not both");
    }
    if (function) {
        tool_calls_make_id(id, &index, sizeof index);
        json_object_set_new(message, "tool_calls", json_pack("[{sssO}]", "id", id, "function", function));
        json_object_del(message, "function_call");
    } else if (*id && json_tree_is_word(json_object_get(message, "role"), "function")) {
        json_object_set_new(message, "tool_call_id", json_string(id));
    }
    return true;
}

static bool resolve_message(json_t *message, size_t index, char *function_id, struct error *error) {
    if (!json_is_object(message)) {
        return error_set(error, ERROR_INVALID_REQUEST, "a message must be an object with role and content");
    }
    json_tree_drop_nulls(message);
    static const char *const media[] = {"audio", "audios", "images", "videos"};
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        if (given_member(message, media[i])) {
            return error_set(error, ERROR_INVALID_REQUEST, "%s is not supported; only text is", media[i]);
        }
    }
    return recast_function_call(message, index, function_id, error) && resolve_role(message, error) &&
           resolve_calls(message, error) && resolve_content(message, error);
}

bool messages_read(void *out, const struct field *field, const struct json_slice *value,
                   struct error *error) {
    json_t **messages = out;
    if (!field_read_tree(messages, field, value, error)) {
        return false;
    }
    char function_id[CALL_ID_LENGTH + 1] = "";
    for (size_t i = 0; i < json_array_size(*messages); i++) {
        if (!resolve_message(json_array_get(*messages, i), i, function_id, error)) {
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
static void parse_arguments(json_t *function, const struct call_style *style, size_t *room) {
    json_t *text = json_object_get(function, "arguments");
    struct json_slice object;
    struct error error;
    json_t *tree = NULL;
    if (json_slice_scan_object(&object, json_string_value(text), json_string_length(text), &error) &&
        object.values <= *room && field_read_tree(&tree, &JOB_FIELDS[FIELD_MESSAGES], &object, &error)) {
        json_object_set_new(function, "arguments", tree);
        *room -= object.values;
    } else if (style->only_objects) {
        json_object_set_new(function, "arguments", json_pack("{sO}", "arguments", text));
    }
}

/* `ids` has the new id of each call so far, by its old one. */
static void name_id(json_t *call, json_t *ids, size_t number) {
    const char *name = json_string_value(json_object_get(json_object_get(call, "function"), "name"));
    json_t *id = json_sprintf("functions.%s:%zu", name, number);
    const json_t *old = json_object_get(call, "id");
    json_object_setn(ids, json_string_value(old), json_string_length(old), id);
    json_object_set_new(call, "id", id);
}

static const char *message_reasoning_key(const json_t *message) {
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (json_string_length(json_object_get(message, keys[i])) > 0) {
            return keys[i];
        }
    }
    return NULL;
}

static void join_reasoning(json_t *message) {
    const json_t *content = json_object_get(message, "content");
    const char *key = message_reasoning_key(message);
    if (key && json_string_length(content) > 0) {
        struct buffer text = {0};
        append_part(&text, json_object_get(message, key), true);
        append_part(&text, content, false);
        json_object_set_new(message, key, json_stringn_nocheck(text.data, text.length));
        json_object_set_new(message, "content", json_string(""));
        buffer_free(&text);
    }
}

void messages_restyle_calls(json_t *messages, const struct call_style *style) {
    size_t room = MAX_TREE_VALUES;
    size_t count = 0;
    json_t *ids = json_object();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const json_t *calls = json_object_get(message, "tool_calls");
        if (calls && style->joins_reasoning) {
            join_reasoning(message);
        }
        if (calls && style->null_content && json_tree_is_word(json_object_get(message, "content"), "")) {
            json_object_set_new(message, "content", json_null());
        }
        const json_t *answered = json_object_get(message, "tool_call_id");
        json_t *renamed = json_object_getn(ids, json_string_value(answered), json_string_length(answered));
        if (renamed) {
            json_object_set(message, "tool_call_id", renamed);
        } else if (style->ids == IDS_SHORT) {
            shorten_id(message, "tool_call_id");
        }
        for (size_t j = 0; j < json_array_size(calls); j++) {
            json_t *call = json_array_get(calls, j);
            if (style->ids == IDS_SHORT) {
                shorten_id(call, "id");
            } else if (style->ids == IDS_NAMED) {
                name_id(call, ids, count++);
            }
            if (!style->arguments_as_text) {
                parse_arguments(json_object_get(call, "function"), style, &room);
            }
        }
    }
    json_decref(ids);
}

bool messages_have_calls(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (json_object_get(json_array_get(messages, i), "tool_calls")) {
            return true;
        }
    }
    return false;
}
