/* A job's JSON, which a process scans once. All that reads it afterwards, such as the envelope, the prefix
 * keys and the request, finds its fields through the index. */
#pragma once

#include "protocol/fields.h"
#include "protocol/json_slice.h"

enum {
    MAX_JOB_BYTES = 8 << 20,
    MAX_MEMBERS = 1000,
    MAX_NAME_BYTES = 64,
};

/* Any thread may read it, and one at a time may share and free it. */
struct job_body {
    const char *text;
    size_t length;
    struct json_slice object; /* absent if there is a fault */
    char *fault;              /* why it is too large, or no JSON object; or NULL */
    char *owned_text;
    int users;
};

/* Takes ownership of `text`, which may be NULL if it is empty. */
struct job_body *job_body_new(char *text, size_t length);

/* `text` outlives the body. */
struct job_body *job_body_borrow(const char *text, size_t length);

/* Takes ownership of JSON that this process wrote. `known` is as in json_slice_index_object. */
struct job_body *job_body_assemble(struct buffer *text, const struct json_slice *known, size_t known_count);

/* Returns the body, which now needs one more job_body_free. */
struct job_body *job_body_share(struct job_body *body);

/* Takes NULL. */
void job_body_free(struct job_body *body);

/* Fails with the fault, if there is one. */
bool job_body_check(const struct job_body *body, struct error *error);

/* Whether the job says `"stream": false`. */
bool job_body_is_unstreamed(const struct job_body *body);

/* The length of what Confluent's serializers put before a record's JSON: a zero, and a schema's id. Or 0. */
size_t job_body_frame_length(const char *text, size_t length);

/* A job's fields. The objects that other formats nest them in, such as a batch line's `body`, count as part
 * of the job itself. */
struct members {
    int field_count;                       /* only this many of JOB_FIELDS are looked for */
    struct json_slice values[FIELD_COUNT]; /* absent when null */

    /* Unless NULL, gets each other member that is not null, its name made printable and short. */
    bool (*on_other)(void *context, const char *name, const struct json_slice *value, struct error *error);
    void *context;
};

/* Reports the body's fault or the first problem, and still finds what values it can. */
bool members_find(struct members *members, const struct job_body *body, struct error *error);

/* Whether a member of this name holds further fields. */
bool members_is_group(const char *name);
