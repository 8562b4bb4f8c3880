#include "service/job_json.h"

#include <string.h>

enum {
    LONGEST_ESCAPE_BYTES = 6,
    QUOTE_BYTES = 2,
};

const char *const JOB_ADDRESS_FIELDS[] = {"id", "custom_id", "reply_topic", "reply_partition", NULL};

bool job_json_is_word(const struct excerpt *value, const char *word) {
    size_t length = strlen(word);
    if (excerpt_type(value) != JSON_STRING || value->length < length + QUOTE_BYTES ||
        value->length > LONGEST_ESCAPE_BYTES * length + QUOTE_BYTES) {
        return false;
    }
    struct buffer text = {0};
    bool same =
        excerpt_append_string(&text, value) && text.length == length && strcmp(buffer_text(&text), word) == 0;
    buffer_free(&text);
    return same;
}

struct excerpt job_json_member(const struct excerpt *object, const char *name) {
    struct excerpt_cursor cursor = {.container = object};
    while (excerpt_type(object) == JSON_OBJECT && excerpt_next(&cursor)) {
        if (job_json_is_word(&cursor.key, name) && excerpt_type(&cursor.value) != JSON_NULL) {
            return cursor.value;
        }
    }
    return (struct excerpt){0};
}
