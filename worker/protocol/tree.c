#include "protocol/tree.h"

#include <string.h>

json_t *tree_member(const json_t *object, const char *name) {
    json_t *member = json_object_get(object, name);
    return json_is_null(member) ? NULL : member;
}

bool tree_is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}

void tree_drop_nulls(json_t *object) {
    void *next = json_object_iter(object);
    while (next) {
        void *entry = next;
        next = json_object_iter_next(object, entry);
        if (json_is_null(json_object_iter_value(entry))) {
            json_object_del(object, json_object_iter_key(entry));
        }
    }
}
