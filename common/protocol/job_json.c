#include "protocol/job_json.h"

const char *const JOB_ADDRESS_FIELDS[] = {"id", "custom_id", "reply_topic", "reply_partition", NULL};

struct json_slice job_json_member(const struct json_slice *object, const char *name) {
    struct json_slice_cursor cursor = {.container = object};
    while (json_slice_type(object) == JSON_OBJECT && json_slice_next(&cursor)) {
        if (json_slice_is_word(&cursor.key, name) && json_slice_type(&cursor.value) != JSON_NULL) {
            return cursor.value;
        }
    }
    return (struct json_slice){0};
}
