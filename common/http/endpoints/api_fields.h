/* The top-level fields of an API whose body is converted to a job. Any that its table lacks go into the job
 * as they are. */
#pragma once

#include "http/endpoints/parsed_request.h"

enum api_field_use {
    API_FIELD_TAKEN,   /* the API's reader applies it, or it cannot change the answer */
    API_FIELD_DROPPED, /* with a warning */
    API_FIELD_REFUSED, /* unless it is false or empty */
};

struct api_field {
    const char *name;
    enum field_kind kind; /* KIND_NONE leaves the check to whoever reads it */
    enum field_kind other_kind;
    enum api_field_use use;
    const char *reason; /* why it is dropped or refused */
};

/* Finds `values` [count], and shares the body's other members. */
bool api_fields_read(struct json_slice *values, struct parsed_request *parsed, const struct api_field *fields,
                     size_t count, struct error *error);

/* Adds to the warnings of the request's answer, unless it has this one, or enough. */
void api_fields_warn(struct parsed_request *parsed, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Gives the job a value under another name. It is checked by the rule of the job's field, so that an error
 * has the client's name for it. */
bool api_fields_rename(struct parsed_request *parsed, enum field_id id, const char *name,
                       const struct json_slice *value, struct error *error);

/* Gives the job its response_format, from one that has `schema` beside its type. It may be absent. */
void api_fields_set_format(struct parsed_request *parsed, const struct json_slice *format);
