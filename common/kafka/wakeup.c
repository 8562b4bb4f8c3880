#include "kafka/wakeup.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    POLL_INTERVAL_MS = 1000
};

struct wakeup {
    int descriptor;
    struct watch *readable;
    struct watch *interval;
    void (*serve)(void *context);
    void *context;
};

static void on_readable(void *argument) {
    struct wakeup *wakeup = argument;
    eventfd_t count;
    eventfd_read(wakeup->descriptor, &count);
    wakeup->serve(wakeup->context);
}

struct wakeup *wakeup_new(struct event_base *loop, void (*serve)(void *context), void *context) {
    struct wakeup *wakeup = memory_new(1, sizeof *wakeup);
    wakeup->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    wakeup->readable = watch_readable(loop, wakeup->descriptor, on_readable, wakeup);
    wakeup->interval = watch_interval(loop, POLL_INTERVAL_MS, serve, context);
    wakeup->serve = serve;
    wakeup->context = context;
    return wakeup;
}

void wakeup_watch(struct wakeup *wakeup, rd_kafka_queue_t *queue) {
    eventfd_t one = 1;
    rd_kafka_queue_io_event_enable(queue, wakeup->descriptor, &one, sizeof one);
    wakeup_ring(wakeup); /* for what the queue holds now */
}

void wakeup_release(rd_kafka_queue_t *queue) {
    rd_kafka_queue_io_event_enable(queue, -1, NULL, 0);
    rd_kafka_queue_destroy(queue);
}

void wakeup_ring(struct wakeup *wakeup) {
    eventfd_write(wakeup->descriptor, 1);
}

void wakeup_free(struct wakeup *wakeup) {
    watch_free(wakeup->readable);
    watch_free(wakeup->interval);
    close(wakeup->descriptor);
    free(wakeup);
}
