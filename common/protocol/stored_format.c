#include "protocol/stored_format.h"

#include "protocol/json_text.h"

enum stored_status stored_read_up_to(json_t **object, const char *text, size_t length, int latest_version) {
    *object = json_loadb(text, length, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(*object, "v"));
    if (version >= 1 && version <= latest_version) {
        return STORED_READ;
    }
    json_decref(*object);
    *object = NULL;
    return version > latest_version ? STORED_NEWER : STORED_FOREIGN;
}

enum stored_status stored_read(json_t **object, const char *text, size_t length) {
    return stored_read_up_to(object, text, length, STORED_VERSION);
}

void stored_write(struct buffer *out, json_t *object) {
    json_object_set_new(object, "v", json_integer(STORED_VERSION));
    json_text_append(out, object);
    json_decref(object);
}
