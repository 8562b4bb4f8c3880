#include "service/upgrade.h"

#include <ctype.h>
#include <string.h>

#include "protocol/members.h"
#include "service/job_json.h"

static bool is_ascii(const char *body, size_t length) {
    size_t at = 0;
    while (at < length && isascii(body[at])) {
        at++;
    }
    return at == length && !memmem(body, length, "\\u", strlen("\\u"));
}

static bool may_change_messages(const struct excerpt *values) {
    struct excerpt_cursor cursor = {.container = &values[FIELD_MESSAGES]};
    while (excerpt_type(cursor.container) == JSON_ARRAY && excerpt_next(&cursor)) {
        struct excerpt role = job_json_member(&cursor.value, "role");
        bool is_system = excerpt_is_word(&role, "system") || excerpt_is_word(&role, "developer");
        bool is_first = cursor.count == 1 && !values[FIELD_SYSTEM].text;
        if ((is_system && !is_first) || job_json_member(&cursor.value, "refusal").text) {
            return true;
        }
    }
    return false;
}

bool upgrade_may_change_prompt(const char *body, size_t length) {
    struct excerpt job;
    struct members members = {.field_count = FIELD_COUNT};
    struct error error;
    return !is_ascii(body, length) || !members_scan_job(&job, body, length, &error) ||
           !members_find(&members, &job, &error) || may_change_messages(members.values);
}
