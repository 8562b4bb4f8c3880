#include "transport/kafka/feed.h"

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/wakeup.h"

enum {
    LOOKUP_MS = 10000,
    RECORDS_PER_TURN = 4096
};

struct feed_topic {
    struct feed_source source;
    rd_kafka_topic_t *handle;
    int partition_count;
    bool *caught_up; /* [partition_count] */
};

struct feed {
    const struct kafka_link *link;
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    struct wakeup *wakeup;
    struct feed_topic *topics;
    size_t topic_count;
    int partitions_behind;
};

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

static void stop_reading(struct feed_topic *topic) {
    for (int partition = 0; partition < topic->partition_count; partition++) {
        rd_kafka_consume_stop(topic->handle, partition);
    }
    topic->partition_count = 0;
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
        feed->partitions_behind -= topic->partition_count;
        stop_reading(topic);
    } else if (message->payload && !message->err) {
        topic->source.on_record(topic->source.context, message->payload, message->len,
                                rd_kafka_message_timestamp(message, NULL));
    } else if (message->err && !topic->caught_up[message->partition]) {
        topic->caught_up[message->partition] = true;
        feed->partitions_behind--;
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

static bool follow(struct feed *feed, const struct feed_source *source, struct error *error) {
    int partition_count = topic_partition_count(feed->client, source->topic, LOOKUP_MS);
    if (partition_count <= 0) {
        return error_set(error, ERROR_SETUP,
                         "cannot read the topic %s: check the broker and our rights to it", source->topic);
    }
    partition_count = source->on_record ? partition_count : 1;
    int64_t start = source->on_record ? RD_KAFKA_OFFSET_BEGINNING : RD_KAFKA_OFFSET_END;
    struct feed_topic *topic = &feed->topics[feed->topic_count++];
    topic->source = *source;
    topic->handle = rd_kafka_topic_new(feed->client, source->topic, NULL);
    topic->partition_count = partition_count;
    topic->caught_up = memory_new(partition_count, sizeof *topic->caught_up);
    feed->partitions_behind += partition_count;
    for (int i = 0; i < partition_count; i++) {
        rd_kafka_consume_start_queue(topic->handle, i, start, feed->queue);
    }
    return true;
}

struct feed *feed_new(const struct kafka_link *link, const struct feed_source *sources, size_t count,
                      struct error *error) {
    static const char *const properties[] = {"enable.partition.eof", "true", "fetch.wait.max.ms", "500",
                                             NULL};
    rd_kafka_t *client = kafka_client_new(link->settings, RD_KAFKA_CONSUMER, properties, 0, error);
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
    for (size_t i = 0; i < count; i++) {
        if (!follow(feed, &sources[i], error)) {
            feed_free(feed);
            return NULL;
        }
    }
    return feed;
}

void feed_free(struct feed *feed) {
    for (size_t i = 0; i < feed->topic_count; i++) {
        stop_reading(&feed->topics[i]);
        rd_kafka_topic_destroy(feed->topics[i].handle);
        free(feed->topics[i].caught_up);
    }
    wakeup_release(feed->queue);
    wakeup_free(feed->wakeup);
    rd_kafka_destroy(feed->client);
    free(feed->topics);
    free(feed);
}

bool feed_has_caught_up(const struct feed *feed) {
    return feed->partitions_behind == 0;
}
