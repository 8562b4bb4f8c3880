#include "template/joining.h"

#include <string.h>

#include "base/buffer.h"

static bool has_role(const json_t *message, const char *wanted) {
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, wanted) == 0;
}

static bool is_system(const json_t *message) {
    return has_role(message, "system");
}

static void add_turn(json_t *trial, const char *role) {
    json_t *content = json_sprintf("trial_turn_%zu", json_array_size(trial));
    json_array_append_new(trial, json_pack("{ssso}", "role", role, "content", content));
}

json_t *joining_trial(const json_t *messages) {
    size_t leading = 0;
    while (is_system(json_array_get(messages, leading))) {
        leading++;
    }
    bool has_later = false;
    for (size_t i = leading; i < json_array_size(messages); i++) {
        has_later |= is_system(json_array_get(messages, i));
    }
    if (leading < 2 && !has_later) {
        return NULL;
    }
    json_t *trial = json_array();
    for (size_t i = 0; i < leading && i < 2; i++) {
        add_turn(trial, "system");
    }
    if (has_later) {
        add_turn(trial, "user");
        add_turn(trial, "assistant");
        add_turn(trial, "system");
    }
    add_turn(trial, "user");
    return trial;
}

bool joining_is_needless(const json_t *trial, const char *prompt) {
    for (size_t i = 0; i < json_array_size(trial); i++) {
        const json_t *message = json_array_get(trial, i);
        if (is_system(message) && !strstr(prompt, json_string_value(json_object_get(message, "content")))) {
            return false;
        }
    }
    return true;
}

static void append_content(struct buffer *text, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    if (json_string_length(content) > 0) {
        buffer_append_text(text, text->length > 0 ? "\n\n" : "");
        buffer_append(text, json_string_value(content), json_string_length(content));
    }
}

/* A copy of the message at `first`, with the text of those before `end` that have its role. */
static json_t *join(const json_t *messages, size_t first, size_t end, const char *role) {
    json_t *joined = json_copy(json_array_get(messages, first));
    struct buffer text = {0};
    for (size_t i = first; i < end; i++) {
        if (has_role(json_array_get(messages, i), role)) {
            append_content(&text, json_array_get(messages, i));
        }
    }
    json_object_set_new(joined, "content", json_stringn_nocheck(buffer_text(&text), text.length));
    buffer_free(&text);
    return joined;
}

json_t *joining_system_messages(const json_t *messages) {
    json_t *joined = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!is_system(json_array_get(messages, i))) {
            json_array_append(joined, json_array_get(messages, i));
        } else if (!is_system(json_array_get(joined, 0))) {
            json_array_insert_new(joined, 0, join(messages, i, json_array_size(messages), "system"));
        }
    }
    return joined;
}

json_t *joining_user_messages(const json_t *messages) {
    json_t *joined = json_array();
    for (size_t first = 0, end; first < json_array_size(messages); first = end) {
        end = first + 1;
        while (has_role(json_array_get(messages, first), "user") &&
               has_role(json_array_get(messages, end), "user")) {
            end++;
        }
        json_array_append_new(joined, end - first > 1 ? join(messages, first, end, "user")
                                                      : json_incref(json_array_get(messages, first)));
    }
    return joined;
}
