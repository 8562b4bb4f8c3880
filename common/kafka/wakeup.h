/* Brings librdkafka's queues onto the event loop. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "base/watch.h"

struct wakeup;

/* `serve` runs when a watched queue stops being empty, and once a second besides, because a consumer that is
 * not polled leaves its group. A queue wakes the loop again only after it has been emptied. */
struct wakeup *wakeup_new(struct event_base *loop, void (*serve)(void *context), void *context);

void wakeup_watch(struct wakeup *wakeup, rd_kafka_queue_t *queue);

/* Stops watching the queue, and gives up the caller's reference to it. */
void wakeup_release(rd_kafka_queue_t *queue);

/* Makes `serve` run soon. */
void wakeup_ring(struct wakeup *wakeup);

/* After every queue has been released. */
void wakeup_free(struct wakeup *wakeup);
