#include "protocol/job_json.h"

const char *const JOB_ADDRESS_FIELDS[] = {"id", "custom_id", "reply_topic", "reply_partition", NULL};

struct excerpt job_json_member(const struct excerpt *object, const char *name) {
    struct excerpt_cursor cursor = {.container = object};
    while (excerpt_type(object) == JSON_OBJECT && excerpt_next(&cursor)) {
        if (excerpt_is_word(&cursor.key, name) && excerpt_type(&cursor.value) != JSON_NULL) {
            return cursor.value;
        }
    }
    return (struct excerpt){0};
}
