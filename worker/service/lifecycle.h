/* A job whose client waits on a connection, and may fall behind. While it is paused it holds no place in the
 * engine; its tokens so far are all that it needs to go on exactly. */
#pragma once

#include "base/buffer.h"
#include "service/service.h"

struct pausable;

/* As service_submit, with a random default seed. The listener hears on_accepted only once, and may pause or
 * free the job. */
struct pausable *pausable_start(struct service *service, struct job_body *body, enum priority priority,
                                int adapter, const struct job_callbacks *callbacks, void *context);

/* For a job that has not ended. Does nothing if it is in that state. */
void pausable_set_paused(struct pausable *job, bool paused);

/* Stops the job, unless it has ended. */
void pausable_free(struct pausable *job);
