#include "producer-tools/gateway/reply_consumer.h"

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "kafka/wakeup.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/read_position.h"

enum {
    PARTITIONS = 32,
    MARK_INTERVAL_MS = 5000,
    MARK_LIFE_MS = 3 * MARK_INTERVAL_MS,
    RECOUNT_MS = 1000,
    RECORDS_PER_TURN = 256
};

struct reply_consumer {
    const struct kafka_link *link;
    reply_consumer_handler *on_record;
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

    int64_t position;     /* the next offset to read */
    int64_t latest_ms;    /* of the records before it, by the brokers' clock */
    bool is_timing_mark;  /* the one that is being written */
    int64_t mark_sent_ms; /* of the latest mark that is timed; these times are monotonic */
    int64_t mark_offset;  /* negative until it is known */
    int64_t read_until_ms;

    /* librdkafka does not tell a reader that its partition is gone, so a background thread asks. */
    bool is_absent;
    struct background *background;
    struct watch *recount_timer;
    struct absence absence;
    int partition_count;
    struct read_position recounted_at;
    enum position_check check; /* of that, which is made only if the client is stale */
};

static void mark(void *context) {
    struct reply_consumer *reply_consumer = context;
    if (!reply_consumer->is_absent && outbox_unacknowledged(reply_consumer->marks).records == 0) {
        /* A reader that stays a whole interval behind would never reach the latest mark. */
        reply_consumer->is_timing_mark = reply_consumer->position > reply_consumer->mark_offset;
        if (reply_consumer->is_timing_mark) {
            reply_consumer->mark_sent_ms = clock_monotonic_ms();
            reply_consumer->mark_offset = -1;
        }
        outbox_send(reply_consumer->marks, reply_consumer->name, reply_consumer->partition,
                    &(struct kafka_record){0});
    }
}

static void recount(void *context) {
    struct reply_consumer *reply_consumer = context;
    reply_consumer->partition_count =
        topic_partition_count(reply_consumer->client, reply_consumer->name, PROBE_MS);
    struct error error;
    if (absence_is_overdue(&reply_consumer->absence, reply_consumer->name, reply_consumer->partition_count) &&
        !topics_ensure_replies(reply_consumer->client, reply_consumer->name, PARTITIONS, &error)) {
        log_error("%s", error.message);
    }
    reply_consumer->check = POSITION_UNCHECKED;
    if (kafka_client_is_stale(reply_consumer->client)) {
        reply_consumer->check = read_position_check(reply_consumer->recounted_at, reply_consumer->client,
                                                    reply_consumer->name, reply_consumer->partition);
    }
}

static void lose_partition(struct reply_consumer *reply_consumer) {
    rd_kafka_consume_stop(reply_consumer->topic, reply_consumer->partition);
    reply_consumer->is_absent = true;
    reply_consumer->position = 0;
    reply_consumer->mark_offset = -1;
}

static void take_new_partition(struct reply_consumer *reply_consumer) {
    reply_consumer->is_absent = false;
    reply_consumer->partition %= reply_consumer->partition_count;
    rd_kafka_consume_start_queue(reply_consumer->topic, reply_consumer->partition, RD_KAFKA_OFFSET_BEGINNING,
                                 reply_consumer->queue);
    log_info("the topic %s was made again; reading its partition %d", reply_consumer->name,
             reply_consumer->partition);
    mark(reply_consumer);
}

static void close_client(struct reply_consumer *reply_consumer) {
    if (reply_consumer->topic && !reply_consumer->is_absent) {
        rd_kafka_consume_stop(reply_consumer->topic, reply_consumer->partition);
    }
    if (reply_consumer->topic) {
        rd_kafka_topic_destroy(reply_consumer->topic);
    }
    wakeup_release(reply_consumer->queue);
    kafka_client_free(reply_consumer->client);
}

static void replace_client(struct reply_consumer *reply_consumer) {
    struct error error;
    rd_kafka_t *client = kafka_client_new(reply_consumer->link->settings, RD_KAFKA_CONSUMER, NULL, 0, &error);
    if (!client) {
        kafka_link_fail(reply_consumer->link, &error);
        return;
    }
    close_client(reply_consumer);
    reply_consumer->client = client;
    reply_consumer->topic = rd_kafka_topic_new(client, reply_consumer->name, NULL);
    reply_consumer->queue = rd_kafka_queue_new(client);
    wakeup_watch(reply_consumer->wakeup, reply_consumer->queue);
    if (!reply_consumer->is_absent) {
        rd_kafka_consume_start_queue(reply_consumer->topic, reply_consumer->partition,
                                     reply_consumer->position, reply_consumer->queue);
    }
}

static void finish_recount(void *context, bool abandoned) {
    struct reply_consumer *reply_consumer = context;
    if (abandoned) {
        return;
    }
    int count = reply_consumer->partition_count;
    bool is_gone = count != TOPIC_UNREACHABLE && reply_consumer->partition >= count;
    if (!reply_consumer->is_absent && (is_gone || reply_consumer->check == POSITION_IS_VOID)) {
        lose_partition(reply_consumer);
    }
    if (reply_consumer->check != POSITION_UNCHECKED) {
        replace_client(reply_consumer);
    }
    if (reply_consumer->is_absent && count > 0) {
        take_new_partition(reply_consumer);
    }
    watch_schedule(reply_consumer->recount_timer, RECOUNT_MS);
}

static void start_recount(void *context) {
    struct reply_consumer *reply_consumer = context;
    reply_consumer->recounted_at =
        (struct read_position){reply_consumer->position, reply_consumer->latest_ms};
    background_submit(reply_consumer->background, recount, finish_recount, reply_consumer);
}

static void check_mark(struct reply_consumer *reply_consumer) {
    if (reply_consumer->mark_offset >= 0 && reply_consumer->position > reply_consumer->mark_offset) {
        reply_consumer->read_until_ms = reply_consumer->mark_sent_ms;
    }
}

static void take_message(struct reply_consumer *reply_consumer, const rd_kafka_message_t *message) {
    struct error error;
    if (message->err && !kafka_client_note_fetch_error(message, &error)) {
        kafka_link_fail(reply_consumer->link, &error);
    }
    if (message->err) {
        return;
    }
    if (message->offset <
        reply_consumer->position) { /* librdkafka has gone back to the start of another log */
        reply_consumer->mark_offset = -1;
    }
    reply_consumer->position = message->offset + 1;
    reply_consumer->latest_ms = rd_kafka_message_timestamp(message, NULL);
    check_mark(reply_consumer);
    if (message->len == 0) {
        reply_consumer->marked_until_ms = clock_monotonic_ms() + MARK_LIFE_MS;
    } else {
        reply_consumer->on_record(reply_consumer->context, message);
    }
}

static void serve(void *context) {
    struct reply_consumer *reply_consumer = context;
    kafka_client_discard_errors(reply_consumer->client);
    for (int i = 0; i < RECORDS_PER_TURN; i++) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(reply_consumer->queue, 0);
        if (!message) {
            return;
        }
        take_message(reply_consumer, message);
        rd_kafka_message_destroy(message);
    }
    wakeup_ring(reply_consumer->wakeup);
}

/* A partition that is gone is left to the next recount. */
static void on_marked(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct reply_consumer *reply_consumer = context;
    if (refusal && !refusal_is_for_missing_partition(refusal)) {
        kafka_link_fail_write(reply_consumer->link, reply_consumer->name, refusal);
    }
    if (reply_consumer->is_timing_mark && !refusal) {
        reply_consumer->mark_offset = offset;
    }
    check_mark(reply_consumer);
}

/* The first of those without a recent record, from a random one on; or that one. */
static int32_t choose_partition(const struct reply_consumer *reply_consumer, int count) {
    int64_t *recent = memory_new(count, sizeof *recent);
    topic_find_offsets(recent, reply_consumer->client, reply_consumer->name, 0, count,
                       producer_now_ms(reply_consumer->link->producer) - MARK_LIFE_MS, REQUEST_MS);
    uint16_t first;
    evutil_secure_rng_get_bytes(&first, sizeof first);
    int step = 0;
    while (step < count && recent[(first + step) % count] >= 0) {
        step++;
    }
    free(recent);
    return (first + step) % count;
}

static bool start_reading(struct reply_consumer *reply_consumer, struct error *error) {
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reply_consumer->client, reply_consumer->name, NULL);
    int count = topic_partition_count(reply_consumer->client, reply_consumer->name, REQUEST_MS);
    int64_t end;
    bool found = false;
    if (count > 0) {
        reply_consumer->partition = choose_partition(reply_consumer, count);
        found = connection_find_offsets(&end, reply_consumer->client, reply_consumer->name,
                                        reply_consumer->partition, 1, RD_KAFKA_OFFSET_END, error);
    } else {
        error_set(error, ERROR_SETUP, "Kafka does not answer about %s", reply_consumer->name);
    }
    if (!found) {
        rd_kafka_topic_destroy(topic);
        return false;
    }
    reply_consumer->topic = topic;
    reply_consumer->position = end;
    reply_consumer->latest_ms = producer_now_ms(reply_consumer->link->producer);
    reply_consumer->mark_offset = -1;
    rd_kafka_consume_start_queue(topic, reply_consumer->partition, end, reply_consumer->queue);
    return true;
}

struct reply_consumer *reply_consumer_new(const struct kafka_link *link, reply_consumer_handler *on_record,
                                          void *context, struct error *error) {
    rd_kafka_t *client = kafka_client_new(link->settings, RD_KAFKA_CONSUMER, NULL, 0, error);
    if (!client) {
        return NULL;
    }
    struct reply_consumer *reply_consumer = memory_new(1, sizeof *reply_consumer);
    *reply_consumer = (struct reply_consumer){link, on_record, context, .client = client,
                                              .queue = rd_kafka_queue_new(client)};
    reply_consumer->name = memory_format("%s.gateways", link->topics[TOPIC_TOKENS]);
    reply_consumer->wakeup = wakeup_new(link->loop, serve, reply_consumer);
    reply_consumer->background = background_new(link->loop, "mailslot");
    reply_consumer->recount_timer = watch_timer(link->loop, start_recount, reply_consumer);
    wakeup_watch(reply_consumer->wakeup, reply_consumer->queue);
    if (!topics_ensure_replies(producer_client(link->producer), reply_consumer->name, PARTITIONS, error) ||
        !start_reading(reply_consumer, error)) {
        reply_consumer_free(reply_consumer);
        return NULL;
    }
    reply_consumer->marks = outbox_new(link->producer, on_marked, reply_consumer);
    reply_consumer->marking = watch_interval(link->loop, MARK_INTERVAL_MS, mark, reply_consumer);
    mark(reply_consumer);
    watch_schedule(reply_consumer->recount_timer, RECOUNT_MS);
    return reply_consumer;
}

const char *reply_consumer_topic(const struct reply_consumer *reply_consumer) {
    return reply_consumer->name;
}

int32_t reply_consumer_partition(const struct reply_consumer *reply_consumer) {
    return reply_consumer->partition;
}

bool reply_consumer_is_working(const struct reply_consumer *reply_consumer) {
    return !reply_consumer->is_absent && clock_monotonic_ms() < reply_consumer->marked_until_ms;
}

bool reply_consumer_is_absent(const struct reply_consumer *reply_consumer) {
    return reply_consumer->is_absent;
}

bool reply_consumer_has_read_until(struct reply_consumer *reply_consumer, int64_t when_ms) {
    if (reply_consumer->mark_sent_ms <= when_ms && reply_consumer->position > reply_consumer->mark_offset) {
        mark(reply_consumer);
    }
    return reply_consumer->read_until_ms > when_ms;
}

void reply_consumer_free(struct reply_consumer *reply_consumer) {
    if (!reply_consumer) {
        return;
    }
    background_free(reply_consumer->background);
    watch_free(reply_consumer->recount_timer);
    watch_free(reply_consumer->marking);
    outbox_close(reply_consumer->marks);
    close_client(reply_consumer);
    wakeup_free(reply_consumer->wakeup);
    free(reply_consumer->name);
    free(reply_consumer);
}
