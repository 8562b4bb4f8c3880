#include "template/system_messages.h"

#include <string.h>

#include "base/buffer.h"

static bool is_system(const json_t *message) {
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, "system") == 0;
}

static void add_turn(json_t *trial, const char *role) {
    json_t *content = json_sprintf("trial_turn_%zu", json_array_size(trial));
    json_array_append_new(trial, json_pack("{ssso}", "role", role, "content", content));
}

json_t *system_messages_trial(const json_t *messages) {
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

bool system_messages_are_shown(const json_t *trial, const char *prompt) {
    for (size_t i = 0; i < json_array_size(trial); i++) {
        const json_t *message = json_array_get(trial, i);
        if (is_system(message) && !strstr(prompt, json_string_value(json_object_get(message, "content")))) {
            return false;
        }
    }
    return true;
}

json_t *system_messages_join(const json_t *messages) {
    json_t *joined = json_array();
    json_t *system = NULL;
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const json_t *content = json_object_get(message, "content");
        if (!is_system(message)) {
            json_array_append(joined, message);
            continue;
        }
        system = system ? system : json_copy(message);
        if (json_string_length(content) > 0) {
            buffer_append_text(&text, text.length > 0 ? "\n\n" : "");
            buffer_append(&text, json_string_value(content), json_string_length(content));
        }
    }
    json_object_set_new(system, "content", json_stringn_nocheck(buffer_text(&text), text.length));
    json_array_insert_new(joined, 0, system);
    buffer_free(&text);
    return joined;
}
