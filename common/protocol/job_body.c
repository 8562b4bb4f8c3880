#include "protocol/job_body.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    FRAME_BYTES = 5,
    MAX_KEY_BYTES = 6 * MAX_NAME_BYTES, /* the longest name, all in escapes */
};

static const char *const GROUPS[] = {"body", "stop_conditions", "sampling_options", "output_options"};

struct search {
    struct members *members;
    size_t member_count;
    struct buffer name;
    struct error first_error;
};

size_t job_body_frame_length(const char *text, size_t length) {
    return length > FRAME_BYTES && text[0] == '\0' ? FRAME_BYTES : 0;
}

static struct job_body *index_text(const char *text, size_t length, char *owned_text,
                                   const struct json_slice *known, size_t known_count) {
    struct job_body *body = memory_new(1, sizeof *body);
    *body = (struct job_body){text ? text : "", length, .owned_text = owned_text, .users = 1};
    size_t frame = job_body_frame_length(body->text, length);
    struct error error;
    if (length > MAX_JOB_BYTES) {
        body->fault = memory_format("the job has %zu bytes; the limit is %d", length, MAX_JOB_BYTES);
    } else if (!json_slice_index_object(&body->object, body->text + frame, length - frame, known, known_count,
                                        &error)) {
        body->object = (struct json_slice){0};
        body->fault = memory_format("the job is not a JSON object%s: %s",
                                    frame > 0 ? " after Schema Registry's five bytes" : "", error.message);
    }
    return body;
}

struct job_body *job_body_new(char *text, size_t length) {
    return index_text(text, length, text, NULL, 0);
}

struct job_body *job_body_borrow(const char *text, size_t length) {
    return index_text(text, length, NULL, NULL, 0);
}

struct job_body *job_body_assemble(struct buffer *text, const struct json_slice *known, size_t known_count) {
    return index_text(text->data, text->length, text->data, known, known_count);
}

struct job_body *job_body_share(struct job_body *body) {
    body->users++;
    return body;
}

void job_body_free(struct job_body *body) {
    if (body && --body->users == 0) {
        free((void *)body->object.index);
        free(body->fault);
        free(body->owned_text);
        free(body);
    }
}

bool job_body_check(const struct job_body *body, struct error *error) {
    return !body->fault || error_set(error, ERROR_INVALID_REQUEST, "%s", body->fault);
}

bool job_body_is_unstreamed(const struct job_body *body) {
    struct members members = {.field_count = FIELD_STREAM + 1};
    members_find(&members, body, &(struct error){0});
    return json_slice_type(&members.values[FIELD_STREAM]) == JSON_FALSE;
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

bool members_find(struct members *members, const struct job_body *body, struct error *error) {
    struct search search = {.members = members};
    search_object(&search, &body->object, false);
    buffer_free(&search.name);
    if (search.member_count > MAX_MEMBERS) {
        return error_set(error, ERROR_INVALID_REQUEST, "the job has more than %d fields", MAX_MEMBERS);
    }
    if (search.first_error.code != ERROR_NONE) {
        *error = search.first_error;
        return false;
    }
    return job_body_check(body, error);
}
