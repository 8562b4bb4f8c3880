#include "request/truncation.h"

#include "protocol/json_tree.h"

static bool has_role(const json_t *messages, size_t index, const char *role) {
    return json_tree_is_word(json_object_get(json_array_get(messages, index), "role"), role);
}

json_t *truncation_keep_from(const json_t *messages, size_t first) {
    while (first > 0 && !has_role(messages, first, "user") && !has_role(messages, first, "assistant")) {
        first--;
    }
    size_t question = first;
    while (question > 0 && !has_role(messages, question, "user")) {
        question--;
    }
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (i >= first || has_role(messages, i, "system") ||
            (i == question && has_role(messages, i, "user"))) {
            json_array_append(kept, json_array_get(messages, i));
        }
    }
    return kept;
}
