#include "service/upgrade.h"

#include <string.h>

#include "base/text.h"
#include "protocol/job_body.h"
#include "protocol/json_slice.h"

static bool may_go_beyond_ascii(const char *body, size_t length) {
    return !text_is_ascii(body, length) || memmem(body, length, "\\u", strlen("\\u"));
}

static bool may_change_messages(const struct json_slice *values) {
    struct json_slice_cursor cursor = {.container = &values[FIELD_MESSAGES]};
    while (json_slice_type(cursor.container) == JSON_ARRAY && json_slice_next(&cursor)) {
        struct json_slice role = json_slice_member(&cursor.value, "role");
        bool is_system = json_slice_is_word(&role, "system") || json_slice_is_word(&role, "developer");
        bool is_first = cursor.count == 1 && !values[FIELD_SYSTEM].text;
        if ((is_system && !is_first) || json_slice_member(&cursor.value, "refusal").text) {
            return true;
        }
    }
    return false;
}

bool upgrade_may_change_prompt(const char *body, size_t length) {
    struct json_slice job;
    struct members members = {.field_count = FIELD_COUNT};
    struct error error;
    return may_go_beyond_ascii(body, length) || !members_scan_job(&job, body, length, &error) ||
           !members_find(&members, &job, &error) || may_change_messages(members.values);
}
