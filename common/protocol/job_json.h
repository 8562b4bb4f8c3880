/* For those who make jobs out of their users' JSON. */
#pragma once

#include "protocol/json_slice.h"

/* The fields that name a job and say where its stream goes, up to a NULL. Whoever publishes a job for a user
 * sets them, and drops the user's. */
extern const char *const JOB_ADDRESS_FIELDS[];

/* The value of an object's member; absent when it is null, or when `object` is none. */
struct json_slice job_json_member(const struct json_slice *object, const char *name);
