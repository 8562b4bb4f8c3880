/* A thread for work that would block the event loop. Tasks run one at a time, in order.
 * Every call here belongs to the loop's thread. */
#pragma once

#include <stdbool.h>

#include "base/watch.h"

struct background;

/* `name` shows in top; at most 15 bytes. Like running out of memory, a refused thread aborts. */
struct background *background_new(struct event_base *loop, const char *name);

/* Calls `run` on the thread, then `finish` on the loop. Until then `task` belongs to the thread. */
void background_submit(struct background *background, void (*run)(void *task),
                       void (*finish)(void *task, bool abandoned), void *task);

/* Waits for the task that is running. Every task not yet finished is abandoned: it may not have run, and
 * its `finish` should only free it. */
void background_free(struct background *background);
