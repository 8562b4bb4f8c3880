#include "producer-tools/gateway/mailslot.h"

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "kafka/wakeup.h"
#include "producer-tools/connection.h"
#include "producer-tools/read_position.h"

enum {
    PARTITIONS = 32,
    MARK_INTERVAL_MS = 5000,
    MARK_LIFE_MS = 3 * MARK_INTERVAL_MS,
    RECOUNT_MS = 1000,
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
    struct mailslot *mailslot = context;
    if (!mailslot->is_absent && outbox_unacknowledged(mailslot->marks).records == 0) {
        /* A reader that stays a whole interval behind would never reach the latest mark. */
        mailslot->is_timing_mark = mailslot->position > mailslot->mark_offset;
        if (mailslot->is_timing_mark) {
            mailslot->mark_sent_ms = clock_monotonic_ms();
            mailslot->mark_offset = -1;
        }
        outbox_send(mailslot->marks, mailslot->name, mailslot->partition, &(struct kafka_record){0});
    }
}

static void recount(void *context) {
    struct mailslot *mailslot = context;
    mailslot->partition_count = topic_partition_count(mailslot->client, mailslot->name, PROBE_MS);
    struct error error;
    if (absence_is_overdue(&mailslot->absence, mailslot->name, mailslot->partition_count) &&
        !topics_ensure_replies(mailslot->client, mailslot->name, PARTITIONS, &error)) {
        log_error("%s", error.message);
    }
    mailslot->check = POSITION_UNCHECKED;
    if (kafka_client_is_stale(mailslot->client)) {
        mailslot->check = read_position_check(mailslot->recounted_at, mailslot->client, mailslot->name,
                                              mailslot->partition);
    }
}

static void lose_partition(struct mailslot *mailslot) {
    rd_kafka_consume_stop(mailslot->topic, mailslot->partition);
    mailslot->is_absent = true;
    mailslot->position = 0;
    mailslot->mark_offset = -1;
}

static void take_new_partition(struct mailslot *mailslot) {
    mailslot->is_absent = false;
    mailslot->partition %= mailslot->partition_count;
    rd_kafka_consume_start_queue(mailslot->topic, mailslot->partition, RD_KAFKA_OFFSET_BEGINNING,
                                 mailslot->queue);
    log_info("the topic %s was made again; reading its partition %d", mailslot->name, mailslot->partition);
    mark(mailslot);
}

static void close_client(struct mailslot *mailslot) {
    if (mailslot->topic && !mailslot->is_absent) {
        rd_kafka_consume_stop(mailslot->topic, mailslot->partition);
    }
    if (mailslot->topic) {
        rd_kafka_topic_destroy(mailslot->topic);
    }
    wakeup_release(mailslot->queue);
    kafka_client_free(mailslot->client);
}

static void replace_client(struct mailslot *mailslot) {
    struct error error;
    rd_kafka_t *client = kafka_client_new(mailslot->link->settings, RD_KAFKA_CONSUMER, NULL, 0, &error);
    if (!client) {
        kafka_link_fail(mailslot->link, &error);
        return;
    }
    close_client(mailslot);
    mailslot->client = client;
    mailslot->topic = rd_kafka_topic_new(client, mailslot->name, NULL);
    mailslot->queue = rd_kafka_queue_new(client);
    wakeup_watch(mailslot->wakeup, mailslot->queue);
    if (!mailslot->is_absent) {
        rd_kafka_consume_start_queue(mailslot->topic, mailslot->partition, mailslot->position,
                                     mailslot->queue);
    }
}

static void finish_recount(void *context, bool abandoned) {
    struct mailslot *mailslot = context;
    if (abandoned) {
        return;
    }
    int count = mailslot->partition_count;
    bool is_gone = count != TOPIC_UNREACHABLE && mailslot->partition >= count;
    if (!mailslot->is_absent && (is_gone || mailslot->check == POSITION_IS_VOID)) {
        lose_partition(mailslot);
    }
    if (mailslot->check != POSITION_UNCHECKED) {
        replace_client(mailslot);
    }
    if (mailslot->is_absent && count > 0) {
        take_new_partition(mailslot);
    }
    watch_schedule(mailslot->recount_timer, RECOUNT_MS);
}

static void start_recount(void *context) {
    struct mailslot *mailslot = context;
    mailslot->recounted_at = (struct read_position){mailslot->position, mailslot->latest_ms};
    background_submit(mailslot->background, recount, finish_recount, mailslot);
}

static void check_mark(struct mailslot *mailslot) {
    if (mailslot->mark_offset >= 0 && mailslot->position > mailslot->mark_offset) {
        mailslot->read_until_ms = mailslot->mark_sent_ms;
    }
}

static void take_message(struct mailslot *mailslot, const rd_kafka_message_t *message) {
    struct error error;
    if (message->err && !kafka_client_note_fetch_error(message, &error)) {
        kafka_link_fail(mailslot->link, &error);
    }
    if (message->err) {
        return;
    }
    if (message->offset < mailslot->position) { /* librdkafka has gone back to the start of another log */
        mailslot->mark_offset = -1;
    }
    mailslot->position = message->offset + 1;
    mailslot->latest_ms = rd_kafka_message_timestamp(message, NULL);
    check_mark(mailslot);
    if (message->len == 0) {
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

/* A partition that is gone is left to the next recount. */
static void on_marked(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct mailslot *mailslot = context;
    if (refusal && !refusal_is_for_missing_partition(refusal)) {
        kafka_link_fail_write(mailslot->link, mailslot->name, refusal);
    }
    if (mailslot->is_timing_mark && !refusal) {
        mailslot->mark_offset = offset;
    }
    check_mark(mailslot);
}

/* The first of those without a recent record, from a random one on; or that one. */
static int32_t choose_partition(const struct mailslot *mailslot, int count) {
    int64_t *recent = memory_new(count, sizeof *recent);
    topic_find_offsets(recent, mailslot->client, mailslot->name, 0, count,
                       producer_now_ms(mailslot->link->producer) - MARK_LIFE_MS, REQUEST_MS);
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
        found = connection_find_offsets(&end, mailslot->client, mailslot->name, mailslot->partition, 1,
                                        RD_KAFKA_OFFSET_END, error);
    } else {
        error_set(error, ERROR_SETUP, "Kafka does not answer about %s", mailslot->name);
    }
    if (!found) {
        rd_kafka_topic_destroy(topic);
        return false;
    }
    mailslot->topic = topic;
    mailslot->position = end;
    mailslot->latest_ms = producer_now_ms(mailslot->link->producer);
    mailslot->mark_offset = -1;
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
    mailslot->background = background_new(link->loop, "mailslot");
    mailslot->recount_timer = watch_timer(link->loop, start_recount, mailslot);
    wakeup_watch(mailslot->wakeup, mailslot->queue);
    if (!topics_ensure_replies(producer_client(link->producer), mailslot->name, PARTITIONS, error) ||
        !start_reading(mailslot, error)) {
        mailslot_free(mailslot);
        return NULL;
    }
    mailslot->marks = outbox_new(link->producer, on_marked, mailslot);
    mailslot->marking = watch_interval(link->loop, MARK_INTERVAL_MS, mark, mailslot);
    mark(mailslot);
    watch_schedule(mailslot->recount_timer, RECOUNT_MS);
    return mailslot;
}

const char *mailslot_topic(const struct mailslot *mailslot) {
    return mailslot->name;
}

int32_t mailslot_partition(const struct mailslot *mailslot) {
    return mailslot->partition;
}

bool mailslot_is_working(const struct mailslot *mailslot) {
    return !mailslot->is_absent && clock_monotonic_ms() < mailslot->marked_until_ms;
}

bool mailslot_is_absent(const struct mailslot *mailslot) {
    return mailslot->is_absent;
}

bool mailslot_has_read_until(struct mailslot *mailslot, int64_t when_ms) {
    if (mailslot->mark_sent_ms <= when_ms && mailslot->position > mailslot->mark_offset) {
        mark(mailslot);
    }
    return mailslot->read_until_ms > when_ms;
}

void mailslot_free(struct mailslot *mailslot) {
    if (!mailslot) {
        return;
    }
    background_free(mailslot->background);
    watch_free(mailslot->recount_timer);
    watch_free(mailslot->marking);
    outbox_close(mailslot->marks);
    close_client(mailslot);
    wakeup_free(mailslot->wakeup);
    free(mailslot->name);
    free(mailslot);
}
