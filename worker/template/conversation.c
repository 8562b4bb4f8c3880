#include "template/conversation.h"

#include <ctype.h>
#include <string.h>

static const char SYSTEM_MARKER[] = "sluice_system_message";
static const char END_MARKER[] = "SLUICE_END_OF_FINAL_MESSAGE";

bool message_has_role(const json_t *message, const char *role) {
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && strcmp(own, role) == 0;
}

void message_append_content(struct buffer *out, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    buffer_append(out, json_string_value(content), json_string_length(content));
}

/* A copy of the message. Frees `text`. */
static json_t *with_content(json_t *message, struct buffer *text) {
    json_t *copy = json_copy(message);
    json_object_set_new(copy, "content", json_stringn_nocheck(buffer_text(text), text->length));
    buffer_free(text);
    return copy;
}

/* Returns how often the prompt has it, and where the last one begins. */
static size_t find_markers(size_t *last, const struct buffer *prompt, const char *marker) {
    const char *text = buffer_text(prompt);
    size_t count = 0;
    for (const char *at = text; (at = memmem(at, text + prompt->length - at, marker, strlen(marker))); at++) {
        *last = at - text;
        count++;
    }
    return count;
}

/* The space after the marker shows whether the template trims. */
json_t *conversation_mark_end(const json_t *messages) {
    size_t last = json_array_size(messages) - 1;
    struct buffer text = {0};
    message_append_content(&text, json_array_get(messages, last));
    buffer_format(&text, "%s ", END_MARKER);
    json_t *marked = json_copy((json_t *)messages);
    json_array_set_new(marked, last, with_content(json_array_get(messages, last), &text));
    return marked;
}

bool conversation_cut_at_end(struct rendered_prompt *prompt, struct error *error) {
    size_t end = 0;
    if (find_markers(&end, &prompt->text, END_MARKER) == 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "continue_final_message: the chat template leaves the end of that message out");
    }
    bool trims = prompt->text.data[end + strlen(END_MARKER)] != ' ';
    while (trims && end > 0 && isspace((unsigned char)prompt->text.data[end - 1])) {
        end--;
    }
    buffer_truncate(&prompt->from_user, end);
    buffer_truncate(&prompt->text, end);
    return true;
}

static bool is_system(const json_t *message) {
    return message_has_role(message, "system");
}

static size_t count_system_messages(const json_t *messages) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        count += is_system(json_array_get(messages, i));
    }
    return count;
}

json_t *conversation_mark_system(const json_t *messages) {
    if (count_system_messages(messages) == (size_t)is_system(json_array_get(messages, 0))) {
        return NULL;
    }
    json_t *marked = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_copy(json_array_get(messages, i));
        if (is_system(message)) {
            json_object_set_new(message, "content", json_string(SYSTEM_MARKER));
        }
        json_array_append_new(marked, message);
    }
    return marked;
}

bool conversation_has_every_mark(const struct buffer *prompt, const json_t *marked) {
    return find_markers(&(size_t){0}, prompt, SYSTEM_MARKER) >= count_system_messages(marked);
}

/* A copy of the message at `first`, with the text of those before `end` that have its role. */
static json_t *join(const json_t *messages, size_t first, size_t end, const char *role) {
    struct buffer text = {0};
    for (size_t i = first; i < end; i++) {
        const json_t *message = json_array_get(messages, i);
        if (message_has_role(message, role) && json_string_length(json_object_get(message, "content")) > 0) {
            buffer_append_text(&text, text.length > 0 ? "\n\n" : "");
            message_append_content(&text, message);
        }
    }
    return with_content(json_array_get(messages, first), &text);
}

json_t *conversation_merge_system(const json_t *messages) {
    json_t *joined = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!is_system(json_array_get(messages, i))) {
            json_array_append(joined, json_array_get(messages, i));
        } else if (!is_system(json_array_get(joined, 0))) {
            json_array_insert_new(joined, 0, join(messages, i, json_array_size(messages), "system"));
        }
    }
    if (!is_system(json_array_get(joined, 0))) {
        json_array_insert_new(joined, 0, json_pack("{ssss}", "role", "system", "content", ""));
    }
    return joined;
}

json_t *conversation_merge_user(const json_t *messages) {
    json_t *joined = json_array();
    for (size_t first = 0, end; first < json_array_size(messages); first = end) {
        end = first + 1;
        while (message_has_role(json_array_get(messages, first), "user") &&
               message_has_role(json_array_get(messages, end), "user")) {
            end++;
        }
        json_array_append_new(joined, end - first > 1 ? join(messages, first, end, "user")
                                                      : json_incref(json_array_get(messages, first)));
    }
    return joined;
}

json_t *conversation_keep_from(const json_t *messages, size_t first) {
    while (first > 0 && !message_has_role(json_array_get(messages, first), "user") &&
           !message_has_role(json_array_get(messages, first), "assistant")) {
        first--;
    }
    size_t question = first;
    while (question > 0 && !message_has_role(json_array_get(messages, question), "user")) {
        question--;
    }
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (i >= first || message_has_role(json_array_get(messages, i), "system") ||
            (i == question && message_has_role(json_array_get(messages, i), "user"))) {
            json_array_append(kept, json_array_get(messages, i));
        }
    }
    return kept;
}
