#include "kafka/feed.h"

#include "base/log.h"
#include "base/memory.h"
#include "kafka/consumer.h"

enum {
    LOOKUP_MS = 10000,
    OUTAGE_MS = 5000
};

struct feed_topic {
    struct feed *feed;
    struct feed_source source;
    struct subscription *subscription;
    bool is_replaced; /* and its source has yet to hear of that */
};

struct feed {
    struct consumer *consumer;
    bool has_caught_up;
    struct feed_topic topics[];
};

static void on_message(void *context, const struct kafka_message *message) {
    struct feed_topic *topic = context;
    const struct feed_source *source = &topic->source;
    if (!source->on_record) {
        subscription_close(topic->subscription);
    } else if (message->record.value) {
        source->on_record(source->context, message->record.value, message->record.value_length,
                          message->timestamp_ms);
    } else if (message->is_end && message->partition == 0 && topic->is_replaced) {
        topic->is_replaced = false;
        source->on_replaced(source->context);
    }
    topic->feed->has_caught_up = topic->feed->has_caught_up || consumer_has_ended(topic->feed->consumer);
}

static void on_change(void *context, int partition_count, bool is_replaced) {
    (void)partition_count;
    struct feed_topic *topic = context;
    if (is_replaced) {
        log_info("the topic %s has been made anew, so it is read from its beginning", topic->source.topic);
        topic->is_replaced = topic->source.on_replaced != NULL;
    }
}

static bool subscribe(struct feed_topic *topic, struct error *error) {
    struct consumer *consumer = topic->feed->consumer;
    const struct subscription_spec spec = {
        .topic = topic->source.topic,
        .partition_count = topic_partition_count(consumer_client(consumer), topic->source.topic, LOOKUP_MS),
        .is_whole = topic->source.on_record != NULL,
        .on_message = on_message,
        .on_change = on_change,
        .context = topic,
    };
    if (spec.partition_count <= 0) {
        return error_set(error, ERROR_SETUP,
                         "cannot read the topic %s: check the broker and our rights to it", spec.topic);
    }
    topic->subscription = consumer_subscribe(consumer, &spec);
    for (int partition = 0; partition < (spec.is_whole ? spec.partition_count : 1); partition++) {
        subscription_add(topic->subscription, partition,
                         spec.is_whole ? RD_KAFKA_OFFSET_BEGINNING : RD_KAFKA_OFFSET_END);
    }
    return true;
}

struct feed *feed_new(const struct kafka_link *link, const struct feed_source *sources, size_t count,
                      struct error *error) {
    static const char *const properties[] = {"fetch.wait.max.ms", "500", NULL};
    struct feed *feed = memory_new(1, sizeof *feed + count * sizeof *feed->topics);
    feed->consumer = consumer_new(link, properties, true, error);
    bool found = feed->consumer;
    for (size_t i = 0; found && i < count; i++) {
        feed->topics[i] = (struct feed_topic){.feed = feed, .source = sources[i]};
        found = subscribe(&feed->topics[i], error);
    }
    if (!found) {
        feed_free(feed);
        return NULL;
    }
    consumer_start(feed->consumer);
    return feed;
}

void feed_free(struct feed *feed) {
    consumer_free(feed->consumer);
    free(feed);
}

bool feed_has_caught_up(const struct feed *feed) {
    return feed->has_caught_up;
}

bool feed_is_connected(const struct feed *feed) {
    return consumer_outage_ms(feed->consumer) < OUTAGE_MS;
}
