#include "template/merge_messages.h"

#include <string.h>

static const char MARK[] = "sluice_system_message";

static bool has_role(const json_t *message, const char *wanted) {
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, wanted) == 0;
}

static bool is_system(const json_t *message) {
    return has_role(message, "system");
}

static size_t count_system_messages(const json_t *messages) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        count += is_system(json_array_get(messages, i));
    }
    return count;
}

json_t *merge_messages_mark_system(const json_t *messages) {
    if (count_system_messages(messages) == (size_t)is_system(json_array_get(messages, 0))) {
        return NULL;
    }
    json_t *marked = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_copy(json_array_get(messages, i));
        if (is_system(message)) {
            json_object_set_new(message, "content", json_string(MARK));
        }
        json_array_append_new(marked, message);
    }
    return marked;
}

bool merge_messages_has_every_mark(const struct buffer *prompt, const json_t *marked) {
    const char *end = buffer_text(prompt) + prompt->length;
    size_t count = 0;
    for (const char *at = buffer_text(prompt); (at = memmem(at, end - at, MARK, strlen(MARK))); at++) {
        count++;
    }
    return count >= count_system_messages(marked);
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

json_t *merge_messages_of_system(const json_t *messages) {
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

json_t *merge_messages_of_user(const json_t *messages) {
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
