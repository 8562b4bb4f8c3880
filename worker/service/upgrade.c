#include "service/upgrade.h"

#include <string.h>

#include "base/text.h"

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

bool upgrade_may_change_prompt(const struct job_body *body) {
    struct members members = {.field_count = FIELD_COUNT};
    bool is_ascii =
        text_is_ascii(body->text, body->length) && !memmem(body->text, body->length, "\\u", strlen("\\u"));
    return !is_ascii || !members_find(&members, body, &(struct error){0}) ||
           may_change_messages(members.values);
}
