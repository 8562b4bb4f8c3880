#include "producer-tools/gateway/mailslot.h"

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/connection.h"
#include "transport/kafka/producer.h"
#include "transport/kafka/wakeup.h"

enum {
    PARTITIONS = 32,
    MARK_INTERVAL_MS = 5000,
    MARK_LIFE_MS = 3 * MARK_INTERVAL_MS,
    RECORDS_PER_TURN = 256
};

struct mailslot {
    const struct kafka_link *link;
    mailslot_handler *on_record;
    void *context;
    char *name;
    int32_t partition;
    rd_kafka_t *client;
    rd_kafka_topic_t *topic; /* NULL until it is being read */
    rd_kafka_queue_t *queue;
    struct wakeup *wakeup;
    struct outbox *marks;
    struct watch *marking;
    int64_t marked_until_ms;
};

static void take_message(struct mailslot *mailslot, const rd_kafka_message_t *message) {
    if (message->err) {
        struct error error;
        if (!kafka_client_note_fetch_error(message, &error)) {
            kafka_link_fail(mailslot->link, &error);
        }
    } else if (message->len == 0) {
        mailslot->marked_until_ms = clock_monotonic_ms() + MARK_LIFE_MS;
    } else {
        mailslot->on_record(mailslot->context, message);
    }
}

static void serve(void *context) {
    struct mailslot *mailslot = context;
    kafka_client_discard_errors(mailslot->client);
    for (int i = 0; i < RECORDS_PER_TURN; i++) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(mailslot->queue, 0);
        if (!message) {
            return;
        }
        take_message(mailslot, message);
        rd_kafka_message_destroy(message);
    }
    wakeup_ring(mailslot->wakeup);
}

static void on_marked(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    const struct mailslot *mailslot = context;
    if (refusal) {
        kafka_link_fail_write(mailslot->link, mailslot->name, refusal);
    }
}

static void mark(void *context) {
    struct mailslot *mailslot = context;
    if (outbox_unacknowledged(mailslot->marks).records == 0) {
        outbox_send(mailslot->marks, mailslot->name, mailslot->partition, &(struct kafka_record){0});
    }
}

/* The first of those without a recent record, from a random one on; or that one. */
static int32_t choose_partition(const struct mailslot *mailslot, int count) {
    int64_t *recent = memory_new(count, sizeof *recent);
    topic_find_offsets(recent, mailslot->client, mailslot->name, 0, count, clock_unix_ms() - MARK_LIFE_MS,
                       REQUEST_MS);
    uint16_t first;
    evutil_secure_rng_get_bytes(&first, sizeof first);
    int step = 0;
    while (step < count && recent[(first + step) % count] >= 0) {
        step++;
    }
    free(recent);
    return (first + step) % count;
}

static bool start_reading(struct mailslot *mailslot, struct error *error) {
    rd_kafka_topic_t *topic = rd_kafka_topic_new(mailslot->client, mailslot->name, NULL);
    int count = topic_partition_count(mailslot->client, mailslot->name, REQUEST_MS);
    int64_t end;
    bool found = false;
    if (count > 0) {
        mailslot->partition = choose_partition(mailslot, count);
        found = connection_find_span(&(int64_t){0}, &end, mailslot->client, mailslot->name,
                                     mailslot->partition, error);
    } else {
        error_set(error, ERROR_SETUP, "Kafka does not answer about %s", mailslot->name);
    }
    if (!found) {
        rd_kafka_topic_destroy(topic);
        return false;
    }
    mailslot->topic = topic;
    rd_kafka_consume_start_queue(topic, mailslot->partition, end, mailslot->queue);
    return true;
}

struct mailslot *mailslot_new(const struct kafka_link *link, mailslot_handler *on_record, void *context,
                              struct error *error) {
    rd_kafka_t *client = kafka_client_new(link->settings, RD_KAFKA_CONSUMER, NULL, 0, error);
    if (!client) {
        return NULL;
    }
    struct mailslot *mailslot = memory_new(1, sizeof *mailslot);
    *mailslot =
        (struct mailslot){link, on_record, context, .client = client, .queue = rd_kafka_queue_new(client)};
    mailslot->name = memory_format("%s.gateways", link->topics[TOPIC_TOKENS]);
    mailslot->wakeup = wakeup_new(link->loop, serve, mailslot);
    wakeup_watch(mailslot->wakeup, mailslot->queue);
    if (!topics_ensure_replies(producer_client(link->producer), mailslot->name, PARTITIONS, error) ||
        !start_reading(mailslot, error)) {
        mailslot_free(mailslot);
        return NULL;
    }
    mailslot->marks = outbox_new(link->producer, on_marked, mailslot);
    mailslot->marking = watch_interval(link->loop, MARK_INTERVAL_MS, mark, mailslot);
    mark(mailslot);
    return mailslot;
}

const char *mailslot_topic(const struct mailslot *mailslot) {
    return mailslot->name;
}

int32_t mailslot_partition(const struct mailslot *mailslot) {
    return mailslot->partition;
}

bool mailslot_is_working(const struct mailslot *mailslot) {
    return clock_monotonic_ms() < mailslot->marked_until_ms;
}

void mailslot_free(struct mailslot *mailslot) {
    if (!mailslot) {
        return;
    }
    watch_free(mailslot->marking);
    outbox_close(mailslot->marks);
    if (mailslot->topic) {
        rd_kafka_consume_stop(mailslot->topic, mailslot->partition);
        rd_kafka_topic_destroy(mailslot->topic);
    }
    wakeup_release(mailslot->queue);
    wakeup_free(mailslot->wakeup);
    rd_kafka_destroy(mailslot->client);
    free(mailslot->name);
    free(mailslot);
}
