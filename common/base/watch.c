#include "base/watch.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/memory.h"

struct watch {
    struct event *event;
    void (*run)(void *);
    void *context;
    int64_t due_ms; /* 0 unless scheduled */
};

static void on_event(evutil_socket_t descriptor, short what, void *argument) {
    (void)descriptor;
    (void)what;
    struct watch *watch = argument;
    watch->due_ms = 0;
    watch->run(watch->context);
}

static struct watch *watch_new(struct event_base *loop, int descriptor, short what, void (*run)(void *),
                               void *context) {
    struct watch *watch = memory_new(1, sizeof *watch);
    watch->event = event_new(loop, descriptor, what, on_event, watch);
    watch->run = run;
    watch->context = context;
    return watch;
}

static void add_after(struct watch *watch, int64_t delay_ms) {
    struct timeval delay = {.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000};
    event_add(watch->event, &delay);
}

struct watch *watch_readable(struct event_base *loop, int descriptor, void (*run)(void *), void *context) {
    struct watch *watch = watch_new(loop, descriptor, EV_READ | EV_PERSIST, run, context);
    event_add(watch->event, NULL);
    return watch;
}

struct watch *watch_interval(struct event_base *loop, int64_t interval_ms, void (*run)(void *),
                             void *context) {
    struct watch *watch = watch_new(loop, -1, EV_PERSIST, run, context);
    add_after(watch, interval_ms);
    return watch;
}

struct watch *watch_timer(struct event_base *loop, void (*run)(void *), void *context) {
    return watch_new(loop, -1, 0, run, context);
}

void watch_schedule(struct watch *watch, int64_t delay_ms) {
    int64_t due_ms = clock_monotonic_ms() + delay_ms;
    if (watch->due_ms == 0 || due_ms < watch->due_ms) {
        watch->due_ms = due_ms;
        add_after(watch, delay_ms);
    }
}

void watch_free(struct watch *watch) {
    if (watch) {
        event_free(watch->event);
        free(watch);
    }
}

int watch_raise_descriptor_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_max, INT32_MAX);
}
