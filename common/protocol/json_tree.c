#include "protocol/json_tree.h"

#include <string.h>

json_t *json_tree_member(const json_t *object, const char *name) {
    json_t *member = json_object_get(object, name);
    return json_is_null(member) ? NULL : member;
}

bool json_tree_is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}

void json_tree_drop_nulls(json_t *object) {
    void *next = json_object_iter(object);
    while (next) {
        void *entry = next;
        next = json_object_iter_next(object, entry);
        if (json_is_null(json_object_iter_value(entry))) {
            json_object_del(object, json_object_iter_key(entry));
        }
    }
}

json_t *json_tree_copy_schema(json_t *schema) {
    json_t *given_parts = json_object_get(schema, "allOf");
    if (!(json_is_object(schema) || json_is_true(schema)) || (given_parts && !json_is_array(given_parts))) {
        return NULL;
    }
    json_t *copy = json_is_object(schema) ? json_copy(schema) : json_object();
    json_t *parts = json_array();
    if (json_object_del(copy, "$ref") == 0) {
        json_array_append_new(parts, json_pack("{sO}", "$ref", json_object_get(schema, "$ref")));
    }
    json_array_extend(parts, given_parts);
    json_object_set_new(copy, "allOf", parts);
    return copy;
}
