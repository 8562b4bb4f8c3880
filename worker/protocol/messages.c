#include "protocol/messages.h"

#include <string.h>

#include "base/memory.h"

static const struct {
    const char *given;
    const char *templated;
} ROLES[] = {
    {"system", "system"},       {"developer", "system"}, {"user", "user"},
    {"assistant", "assistant"}, {"tool", "tool"},
};

/* A template that does not know these would drop them without a word. */
static const char *const UNSUPPORTED_KEYS[] = {"tool_calls", "function_call", "audio"};

static bool is_word(const json_t *value, const char *word) {
    return json_string_length(value) == strlen(word) && strcmp(json_string_value(value), word) == 0;
}

static void drop_nulls(json_t *message) {
    void *next = json_object_iter(message);
    while (next) {
        void *entry = next;
        next = json_object_iter_next(message, entry);
        if (json_is_null(json_object_iter_value(entry))) {
            json_object_del(message, json_object_iter_key(entry));
        }
    }
}

static bool settle_role(json_t *message, struct error *error) {
    json_t *role = json_object_get(message, "role");
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
        if (is_word(role, ROLES[i].given)) {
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
        if (json_is_string(type) && !is_word(type, "text")) {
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
    if (!json_is_array(content)) {
        return error_set(error, ERROR_INVALID_REQUEST, "content must be a string or an array of text parts");
    }
    struct buffer text = {0};
    bool joined = join_parts(&text, content, error);
    set_content(message, &text);
    buffer_free(&text);
    return joined;
}

static bool settle_message(json_t *message, struct error *error) {
    if (!json_is_object(message)) {
        return error_set(error, ERROR_INVALID_REQUEST, "a message must be an object with role and content");
    }
    drop_nulls(message);
    bool settled =
        settle_role(message, error) && check_supported(message, error) && settle_content(message, error);

    /* Some templates ask only whether the key is there. */
    json_object_del(message, "tool_calls");
    return settled;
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
