/* Timers and descriptor events on a libevent loop. A watch is one registered callback. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

struct watch;

/* Calls `run` whenever `descriptor` is readable. */
struct watch *watch_readable(struct event_base *loop, int descriptor, void (*run)(void *), void *context);

/* Calls `run` every `interval_ms`. */
struct watch *watch_interval(struct event_base *loop, int64_t interval_ms, void (*run)(void *),
                             void *context);

/* Calls `run` once after each watch_schedule. */
struct watch *watch_timer(struct event_base *loop, void (*run)(void *), void *context);

/* Makes a timer run in `delay_ms`, unless it is due sooner. With 0 it runs after the present callback. */
void watch_schedule(struct watch *watch, int64_t delay_ms);

/* Takes NULL, and may be called from the watch's own `run`. */
void watch_free(struct watch *watch);

/* Raises RLIMIT_NOFILE, whose usual soft limit of 1,024 only serves programs that use select(). Returns
 * it. */
int watch_raise_descriptor_limit(void);
