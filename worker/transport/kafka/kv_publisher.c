#include "transport/kafka/kv_publisher.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer.h"

/* Together these keep a record under the brokers' default limit of 1 MB. */
enum {
    LINGER_MS = 100,
    FULL_BYTES = 256 << 10,
    EVENTS_AT_ONCE = 256
};

struct kv_publisher {
    const struct kafka_link *link;
    struct kv_event_source source;
    struct outbox *outbox;
    struct watch *timer;
    struct buffer pending;
    int64_t next_seq;
    bool failing;
};

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct kv_publisher *publisher = context;
    if (refusal && !publisher->failing) {
        log_warning("cannot write to %s: %s", publisher->link->topics[TOPIC_KV_EVENTS],
                    rd_kafka_err2str(refusal));
    }
    publisher->failing = refusal != RD_KAFKA_RESP_ERR_NO_ERROR;
}

static void flush(void *argument) {
    struct kv_publisher *publisher = argument;
    if (publisher->pending.length == 0) {
        return;
    }
    struct buffer text = {0};
    kv_events_write_record(&text, &publisher->source, publisher->next_seq++, clock_unix_ms(),
                           &publisher->pending);
    const char *worker = publisher->source.worker;
    struct kafka_record record = {worker, strlen(worker), text.data, text.length, NULL};
    outbox_send(publisher->outbox, publisher->link->topics[TOPIC_KV_EVENTS], RD_KAFKA_PARTITION_UA, &record);
    buffer_free(&text);
    buffer_truncate(&publisher->pending, 0);
}

struct kv_publisher *kv_publisher_new(const struct kafka_link *link, const struct kv_event_source *source) {
    struct kv_publisher *publisher = memory_new(1, sizeof *publisher);
    publisher->link = link;
    publisher->source = *source;
    publisher->outbox = outbox_new(link->producer, on_delivery, publisher);
    publisher->timer = watch_timer(link->loop, flush, publisher);
    kv_events_add_cleared(&publisher->pending);
    flush(publisher);
    return publisher;
}

void kv_publisher_add(struct kv_publisher *publisher, const struct cache_event *events, size_t count) {
    for (size_t at = 0; at < count; at += EVENTS_AT_ONCE) {
        kv_events_add(&publisher->pending, &publisher->source, events + at, MIN(count - at, EVENTS_AT_ONCE));
        if (publisher->pending.length >= FULL_BYTES) {
            flush(publisher);
        }
    }
    watch_schedule(publisher->timer, LINGER_MS);
}

void kv_publisher_close(struct kv_publisher *publisher) {
    kv_events_add_cleared(&publisher->pending);
    flush(publisher);
    outbox_close(publisher->outbox);
    watch_free(publisher->timer);
    buffer_free(&publisher->pending);
    free(publisher);
}
