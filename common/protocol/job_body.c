#include "protocol/job_body.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "protocol/envelope.h"

enum {
    MAX_KEY_BYTES = 6 * MAX_NAME_BYTES /* the longest name, all in escapes */
};

static const char *const GROUPS[] = {"body", "stop_conditions", "sampling_options", "output_options"};

struct search {
    struct members *members;
    size_t member_count;
    struct buffer name;
    struct error first_error;
};

bool members_scan_job(struct json_slice *job, const char *body, size_t length, struct error *error) {
    if (length > MAX_JOB_BYTES) {
        return error_set(error, ERROR_INVALID_REQUEST, "the job has %zu bytes; the limit is %d", length,
                         MAX_JOB_BYTES);
    }
    size_t frame = envelope_frame_length(body, length);
    return json_slice_scan_object(job, body + frame, length - frame, error) ||
           error_prefix(error, "the job is not a JSON object%s",
                        frame > 0 ? " after Schema Registry's five bytes" : "");
}

bool members_is_group(const char *name) {
    for (size_t i = 0; i < COUNT_OF(GROUPS); i++) {
        if (strcmp(name, GROUPS[i]) == 0) {
            return true;
        }
    }
    return false;
}

static const char *read_name(struct buffer *name, const struct json_slice *key) {
    struct buffer raw = {0};
    if (key->length > MAX_KEY_BYTES || !json_slice_append_string(&raw, key)) {
        buffer_append(&raw, key->text + 1, text_cut(key->text + 1, key->length - 2, MAX_NAME_BYTES));
    }
    buffer_truncate(name, 0);
    text_append_printable(name, raw.data, raw.length, false);
    buffer_truncate(name, text_cut(buffer_text(name), name->length, MAX_NAME_BYTES));
    buffer_free(&raw);
    return buffer_text(name);
}

static bool take_member(struct members *members, const char *name, const struct json_slice *value,
                        struct error *error) {
    for (int id = 0; id < members->field_count; id++) {
        if (strcmp(name, JOB_FIELDS[id].name) != 0) {
            continue;
        }
        struct json_slice *known = &members->values[id];
        if (!known->text) {
            *known = *value;
        } else if (known->length != value->length || memcmp(known->text, value->text, value->length) != 0) {
            return error_set(error, ERROR_INVALID_REQUEST, "%s is given twice, with different values", name);
        }
        return true;
    }
    return !members->on_other || members->on_other(members->context, name, value, error);
}

static void search_object(struct search *search, const struct json_slice *object, bool is_group) {
    struct json_slice_cursor cursor = {.container = object};
    search->member_count += object->entries;
    while (cursor.count < MAX_MEMBERS && json_slice_next(&cursor)) {
        const char *name = read_name(&search->name, &cursor.key);
        json_type type = json_slice_type(&cursor.value);
        struct error error;
        if (type == JSON_OBJECT && !is_group && members_is_group(name)) {
            if (search->member_count <= MAX_MEMBERS) {
                search_object(search, &cursor.value, true);
            }
        } else if (type != JSON_NULL && !take_member(search->members, name, &cursor.value, &error) &&
                   search->first_error.code == ERROR_NONE) {
            search->first_error = error;
        }
    }
}

bool members_find(struct members *members, const struct json_slice *job, struct error *error) {
    struct search search = {.members = members};
    search_object(&search, job, false);
    buffer_free(&search.name);
    if (search.member_count > MAX_MEMBERS) {
        return error_set(error, ERROR_INVALID_REQUEST, "the job has more than %d fields", MAX_MEMBERS);
    }
    if (search.first_error.code != ERROR_NONE) {
        *error = search.first_error;
        return false;
    }
    return true;
}
