/* The part of a request that asks for scores. */
#pragma once

#include "request/request.h"

/* Whether a member that is none of JOB_FIELDS is a `url` that names SCORE_ROUTE. */
bool score_request_is_route(const char *name, const struct json_slice *value);

/* Reads the texts and what goes with them. Any field that only generation has is an error. */
bool score_request_read(struct request *request, const struct json_slice *values, struct error *error);
