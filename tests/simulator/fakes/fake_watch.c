#include "base/watch.h"

#include "base/memory.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/timeline.h"

struct watch {
    struct timer timer;
    int64_t interval_us; /* 0 for one that runs once */
    void (*run)(void *);
    void *context;
};

static void on_due(void *argument) {
    struct watch *watch = argument;
    if (watch->interval_us > 0) {
        timer_set(&watch->timer, watch->interval_us);
    }
    watch->run(watch->context);
}

struct watch *watch_timer(struct event_base *loop, void (*run)(void *), void *context) {
    (void)loop;
    struct watch *watch = memory_new(1, sizeof *watch);
    watch->timer = (struct timer){.process = process_running(), .run = on_due, .context = watch};
    watch->run = run;
    watch->context = context;
    return watch;
}

struct watch *watch_interval(struct event_base *loop, int64_t interval_ms, void (*run)(void *),
                             void *context) {
    struct watch *watch = watch_timer(loop, run, context);
    watch->interval_us = interval_ms * MS;
    timer_set(&watch->timer, watch->interval_us);
    return watch;
}

/* A turn of the loop takes a moment, in which anything else may come first. */
void watch_schedule(struct watch *watch, int64_t delay_ms) {
    timer_set(&watch->timer, MAX(delay_ms, 0) * MS + random_between(10, 200));
}

void watch_free(struct watch *watch) {
    if (watch) {
        timer_cancel(&watch->timer);
        free(watch);
    }
}
