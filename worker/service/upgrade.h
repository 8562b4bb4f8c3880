/* Streams of format version 1 have no digest of their prompt, so nothing shows whether this build makes the
 * same one. */
#pragma once

#include "protocol/job_body.h"

/* False if it surely does. Their build had the system's Unicode tables, ignored an assistant's `refusal`, and
 * let a template leave out a system message that was not the first message. */
bool upgrade_may_change_prompt(const struct job_body *body);
