#include "kafka/feed.h"

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/feed_check.h"
#include "kafka/producer.h"
#include "kafka/wakeup.h"

enum {
    LOOKUP_MS = 10000,
    CHECK_EVERY_MS = 2000,
    CHECK_MS = 1000,
    OUTAGE_MS = 5000,
    RECORDS_PER_TURN = 4096
};

struct feed_topic {
    struct feed_source source;
    rd_kafka_topic_t *handle;
    int partition_count;
    bool is_replaced;            /* and its source has yet to hear of that */
    bool *caught_up;             /* [partition_count] */
    struct feed_anchor *anchors; /* [partition_count] */
    int64_t *positions;          /* [partition_count] the next offsets to read */
    struct feed_check check;     /* the background's, while it has the task */
};

struct feed {
    const struct kafka_link *link;
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    struct wakeup *wakeup;
    struct feed_topic *topics;
    size_t topic_count;
    int partitions_behind;
    struct background *background; /* these two are NULL without a producer */
    struct watch *check_timer;
    int64_t silent_since_ms; /* 0 while the brokers answer */
};

static const char *const PROPERTIES[] = {"enable.partition.eof", "true", "fetch.wait.max.ms", "500", NULL};

static void note_error(const struct feed *feed, const rd_kafka_message_t *message) {
    struct error error;
    if (kafka_client_note_fetch_error(message, &error)) {
        return;
    }
    if (feed->link->on_failure) {
        kafka_link_fail(feed->link, &error);
    } else {
        log_debug("%s", error.message);
    }
}

static void stop_reading(struct feed *feed, struct feed_topic *topic) {
    for (int partition = 0; partition < topic->partition_count; partition++) {
        rd_kafka_consume_stop(topic->handle, partition);
        feed->partitions_behind -= !topic->caught_up[partition];
    }
    topic->partition_count = 0;
}

/* Starts on those that are not being read yet. */
static void read_partitions(struct feed *feed, struct feed_topic *topic, int count, bool is_awaited) {
    int known = topic->partition_count;
    topic->caught_up = memory_grow(topic->caught_up, &(size_t){known}, count, sizeof *topic->caught_up);
    topic->anchors = memory_grow(topic->anchors, &(size_t){known}, count, sizeof *topic->anchors);
    topic->positions = memory_grow(topic->positions, &(size_t){known}, count, sizeof *topic->positions);
    topic->partition_count = count;
    int64_t start = topic->source.on_record ? RD_KAFKA_OFFSET_BEGINNING : RD_KAFKA_OFFSET_END;
    for (int partition = known; partition < count; partition++) {
        topic->caught_up[partition] = !is_awaited;
        topic->anchors[partition] = (struct feed_anchor){0};
        topic->positions[partition] = start;
        feed->partitions_behind += is_awaited;
        rd_kafka_consume_start_queue(topic->handle, partition, start, feed->queue);
    }
}

static void take_record(struct feed_topic *topic, const rd_kafka_message_t *message) {
    int64_t timestamp_ms = rd_kafka_message_timestamp(message, NULL);
    struct feed_anchor *anchor = &topic->anchors[message->partition];
    if (!anchor->is_set) {
        *anchor = (struct feed_anchor){true, message->offset, timestamp_ms};
    }
    topic->positions[message->partition] = message->offset + 1;
    if (message->payload) {
        topic->source.on_record(topic->source.context, message->payload, message->len, timestamp_ms);
    }
}

static void take_end(struct feed *feed, struct feed_topic *topic, const rd_kafka_message_t *message) {
    struct feed_anchor *anchor = &topic->anchors[message->partition];
    if (!anchor->is_set && message->offset > 0) { /* retention has emptied the log */
        *anchor = (struct feed_anchor){true, message->offset - 1, clock_unix_ms()};
    }
    feed->partitions_behind -= !topic->caught_up[message->partition];
    topic->caught_up[message->partition] = true;
    if (topic->is_replaced && message->partition == 0) {
        topic->is_replaced = false;
        topic->source.on_replaced(topic->source.context);
    }
}

static void handle_message(struct feed *feed, const rd_kafka_message_t *message) {
    if (message->err && message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        note_error(feed, message);
        return;
    }
    struct feed_topic *topic = feed->topics;
    while (topic->handle != message->rkt) {
        topic++;
    }
    if (!topic->source.on_record) {
        stop_reading(feed, topic);
    } else if (!message->err) {
        take_record(topic, message);
    } else {
        take_end(feed, topic, message);
    }
}

static void serve(void *argument) {
    struct feed *feed = argument;
    kafka_client_discard_errors(feed->client);
    for (int i = 0; i < RECORDS_PER_TURN; i++) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(feed->queue, 0);
        if (!message) {
            return;
        }
        handle_message(feed, message);
        rd_kafka_message_destroy(message);
    }
    wakeup_ring(feed->wakeup);
}

static bool has_changed(const struct feed_topic *topic) {
    const struct feed_check *check = &topic->check;
    return check->partition_count > 0 &&
           (check->is_another_log || check->partition_count > check->known_count);
}

/* Through the producer's client, since on ours each request would wait behind a fetch. */
static void run_checks(void *argument) {
    struct feed *feed = argument;
    for (struct feed_topic *topic = feed->topics; topic < feed->topics + feed->topic_count; topic++) {
        if (!topic->check.topic) {
            continue;
        }
        feed_check_run(&topic->check, producer_client(feed->link->producer), CHECK_MS);
        if (topic->check.partition_count == TOPIC_UNREACHABLE) {
            return;
        }
        if (has_changed(topic)) { /* which our client must learn too */
            topic_partition_count(feed->client, topic->check.topic, 2 * CHECK_MS);
        }
    }
}

static void follow_change(struct feed *feed, struct feed_topic *topic) {
    const struct feed_check *check = &topic->check;
    if (has_changed(topic)) {
        bool is_awaited = !feed_has_caught_up(feed);
        if (check->is_another_log) {
            log_info("the topic %s has been made anew, so it is read from its beginning", check->topic);
            stop_reading(feed, topic);
            topic->is_replaced = topic->source.on_replaced != NULL;
        }
        read_partitions(feed, topic, check->partition_count, is_awaited);
    }
}

static void move_topic(struct feed_topic *topic, rd_kafka_t *client, rd_kafka_queue_t *queue) {
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic->source.topic, NULL);
    for (int partition = 0; partition < topic->partition_count; partition++) {
        rd_kafka_consume_stop(topic->handle, partition);
        rd_kafka_consume_start_queue(handle, partition, topic->positions[partition], queue);
    }
    rd_kafka_topic_destroy(topic->handle);
    topic->handle = handle;
}

/* Only between checks, which use the client. */
static void replace_client(struct feed *feed) {
    struct error error;
    rd_kafka_t *client = kafka_client_new(feed->link->settings, RD_KAFKA_CONSUMER, PROPERTIES, 0, &error);
    if (!client) {
        log_warning("%s", error.message);
        return;
    }
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    for (size_t i = 0; i < feed->topic_count; i++) {
        move_topic(&feed->topics[i], client, queue);
    }
    wakeup_release(feed->queue);
    kafka_client_free(feed->client);
    feed->client = client;
    feed->queue = queue;
    wakeup_watch(feed->wakeup, queue);
}

static void finish_checks(void *argument, bool abandoned) {
    struct feed *feed = argument;
    bool is_answered = false;
    for (struct feed_topic *topic = feed->topics; topic < feed->topics + feed->topic_count; topic++) {
        if (topic->check.topic && !abandoned) {
            is_answered |= topic->check.partition_count != TOPIC_UNREACHABLE;
            follow_change(feed, topic);
        }
        free(topic->check.anchors);
    }
    if (!abandoned && kafka_client_is_stale(feed->client)) {
        replace_client(feed);
    }
    if (is_answered) {
        feed->silent_since_ms = 0;
    } else if (feed->silent_since_ms == 0) {
        feed->silent_since_ms = clock_monotonic_ms();
    }
    watch_schedule(feed->check_timer, is_answered ? CHECK_EVERY_MS : CHECK_MS);
}

static void start_checks(void *argument) {
    struct feed *feed = argument;
    for (struct feed_topic *topic = feed->topics; topic < feed->topics + feed->topic_count; topic++) {
        if (topic->source.on_record) {
            topic->check = (struct feed_check){
                .topic = topic->source.topic,
                .known_count = topic->partition_count,
                .anchors = memory_copy(topic->anchors, topic->partition_count * sizeof *topic->anchors),
                .partition_count = TOPIC_UNREACHABLE,
            };
        }
    }
    background_submit(feed->background, run_checks, finish_checks, feed);
}

/* All are looked up before any is read, or each lookup would wait behind a fetch. */
static bool follow(struct feed *feed, const struct feed_source *sources, size_t count, struct error *error) {
    int *partition_counts = memory_new(count, sizeof *partition_counts);
    bool found = true;
    for (size_t i = 0; found && i < count; i++) {
        struct feed_topic *topic = &feed->topics[feed->topic_count++];
        topic->source = sources[i];
        topic->handle = rd_kafka_topic_new(feed->client, sources[i].topic, NULL);
        partition_counts[i] = topic_partition_count(feed->client, sources[i].topic, LOOKUP_MS);
        found =
            partition_counts[i] > 0 ||
            error_set(error, ERROR_SETUP, "cannot read the topic %s: check the broker and our rights to it",
                      sources[i].topic);
    }
    for (size_t i = 0; found && i < count; i++) {
        read_partitions(feed, &feed->topics[i], sources[i].on_record ? partition_counts[i] : 1, true);
    }
    free(partition_counts);
    return found;
}

struct feed *feed_new(const struct kafka_link *link, const struct feed_source *sources, size_t count,
                      struct error *error) {
    rd_kafka_t *client = kafka_client_new(link->settings, RD_KAFKA_CONSUMER, PROPERTIES, 0, error);
    if (!client) {
        return NULL;
    }
    struct feed *feed = memory_new(1, sizeof *feed);
    feed->link = link;
    feed->client = client;
    feed->queue = rd_kafka_queue_new(client);
    feed->wakeup = wakeup_new(link->loop, serve, feed);
    feed->topics = memory_new(count, sizeof *feed->topics);
    wakeup_watch(feed->wakeup, feed->queue);
    if (!follow(feed, sources, count, error)) {
        feed_free(feed);
        return NULL;
    }
    if (link->producer) {
        feed->background = background_new(link->loop, "kafka-feed");
        feed->check_timer = watch_timer(link->loop, start_checks, feed);
        watch_schedule(feed->check_timer, CHECK_EVERY_MS);
    }
    return feed;
}

void feed_free(struct feed *feed) {
    if (feed->background) {
        background_free(feed->background);
    }
    watch_free(feed->check_timer);
    for (size_t i = 0; i < feed->topic_count; i++) {
        stop_reading(feed, &feed->topics[i]);
        rd_kafka_topic_destroy(feed->topics[i].handle);
        free(feed->topics[i].caught_up);
        free(feed->topics[i].anchors);
        free(feed->topics[i].positions);
    }
    wakeup_release(feed->queue);
    wakeup_free(feed->wakeup);
    kafka_client_free(feed->client);
    free(feed->topics);
    free(feed);
}

bool feed_has_caught_up(const struct feed *feed) {
    return feed->partitions_behind == 0;
}

bool feed_is_connected(const struct feed *feed) {
    return feed->silent_since_ms == 0 || clock_monotonic_ms() - feed->silent_since_ms < OUTAGE_MS;
}
