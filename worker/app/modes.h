/* The two things that sluice-worker does. Each returns once it has finished and freed what it made. */
#pragma once

#include "app/settings.h"
#include "base/watch.h"

/* --prompt: writes the answer to standard output. */
bool mode_answer_prompt(struct event_base *loop, const struct settings *settings, struct error *error);

/* Takes jobs through its listeners until SIGTERM or SIGINT. */
bool mode_serve(struct event_base *loop, const struct settings *settings, struct error *error);

/* Logs the error and ends the process as a crash would, for when cleaning up could hang or do harm.
 * Kafka keeps all that the next worker needs. */
_Noreturn void main_fail(void *context, const struct error *error);

/* Likewise, with nothing wrong. */
_Noreturn void main_quit(void);
