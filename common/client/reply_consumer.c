#include "client/reply_consumer.h"

#include <string.h>
#include <threads.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "client/timeouts.h"
#include "kafka/producer.h"

enum {
    RETRY_MS = 10,
    HEARTBEAT_EVERY_MS = 5000,
    HEARTBEAT_LIFE_MS = 3 * HEARTBEAT_EVERY_MS
};

const struct reply_topic BATCH_REPLIES = {.suffix = "batch", .partitions = 8};
const struct reply_topic GATEWAY_REPLIES = {.suffix = "gateways", .partitions = 32, .has_heartbeats = true};

struct log_span {
    bool is_known;
    int64_t oldest;
    int64_t end;
};

static void on_message(void *context, const struct kafka_message *message) {
    struct reply_consumer *replies = context;
    if (message->record.value_length > 0) {
        replies->on_record(replies->context, message, false);
    } else if (!message->is_end) {
        replies->alive_until_ms = clock_monotonic_ms() + HEARTBEAT_LIFE_MS;
    }
}

bool reply_consumer_open(struct reply_consumer *replies, const struct kafka_link *link,
                         const struct reply_topic *shared, reply_handler *on_record, void *context,
                         struct error *error) {
    *replies = (struct reply_consumer){
        .link = link, .shared_topic = shared, .on_record = on_record, .context = context};
    replies->consumer = consumer_new(link, (const char *[]){NULL}, false, error);
    return replies->consumer;
}

void reply_consumer_close(struct reply_consumer *replies) {
    watch_free(replies->heartbeat_timer);
    outbox_close(replies->heartbeats);
    consumer_free(replies->fallback);
    consumer_free(replies->consumer);
    free(replies->topic);
    free(replies->spans);
}

/* It tries again, since a topic that another program has just created has no leader for a moment. */
static bool find_offsets(int64_t *offsets, const struct reply_consumer *replies, const char *topic,
                         int32_t first, int count, int64_t when, struct error *error) {
    rd_kafka_t *client = consumer_client(replies->consumer);
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    rd_kafka_resp_err_t code;
    while ((code = topic_find_offsets(offsets, client, topic, first, count, when, REQUEST_MS))) {
        if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED || clock_monotonic_ms() > deadline_ms) {
            return error_set(error, ERROR_SETUP, "cannot read %s: %s", topic, rd_kafka_err2str(code));
        }
        thrd_sleep(&(struct timespec){.tv_nsec = RETRY_MS * 1000000}, NULL);
    }
    return true;
}

static bool explain_absence(const char *topic, int partition_count, struct error *error) {
    if (partition_count == TOPIC_UNREACHABLE) {
        return error_set(error, ERROR_SETUP, "Kafka does not answer about the topic %s", topic);
    }
    if (partition_count == TOPIC_MISSING) {
        return error_set(error, ERROR_SETUP, "the topic %s is missing, or not ours to read", topic);
    }
    return error_set(error, ERROR_SETUP, "the partitions of %s are 0 to %d", topic, partition_count - 1);
}

bool reply_consumer_follow(struct reply_consumer *replies, struct reply_address address,
                           enum reply_start start, const char *id, struct error *error) {
    const char *topic = address.topic ? address.topic : replies->link->topics[TOPIC_TOKENS];
    int partition_count = topic_partition_count(consumer_client(replies->consumer), topic, REQUEST_MS);
    int32_t first = MAX(address.partition, 0);
    const struct subscription_spec spec = {
        .topic = topic,
        .partition_count = MAX(partition_count, 0),
        .is_whole = address.partition < 0,
        .on_message = on_message,
        .context = replies,
    };
    struct subscription *subscription = consumer_subscribe(replies->consumer, &spec);
    if (first >= partition_count) {
        subscription_add(subscription, first, RD_KAFKA_OFFSET_BEGINNING);
        return start == REPLIES_FROM_NOW_OR_LATER || explain_absence(topic, partition_count, error);
    }
    int count = spec.is_whole ? partition_count : 1;
    int64_t *ends = memory_new(count, sizeof *ends);
    bool found = start == REPLIES_FROM_START ||
                 find_offsets(ends, replies, topic, first, count, RD_KAFKA_OFFSET_END, error);
    /* The others may have to wait behind the first one's fetch. */
    int likeliest = id ? topic_partition_of(id, strlen(id), count) : 0;
    for (int step = 0; found && step < count; step++) {
        int i = (likeliest + step) % count;
        subscription_add(subscription, first + i,
                         start == REPLIES_FROM_START ? RD_KAFKA_OFFSET_BEGINNING : ends[i]);
    }
    free(ends);
    return found;
}

static void send_heartbeat(void *context) {
    struct reply_consumer *replies = context;
    if (!reply_consumer_is_absent(replies) && outbox_unacknowledged(replies->heartbeats).records == 0) {
        outbox_send(replies->heartbeats, replies->topic, replies->partition, &(struct kafka_record){0});
    }
}

/* A partition that is gone is left to the consumer's next check. */
static void on_heartbeat_sent(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct reply_consumer *replies = context;
    if (refusal && !refusal_is_for_missing_partition(refusal)) {
        kafka_link_fail_write(replies->link, replies->topic, refusal);
    }
}

static void on_shared_change(void *context, int partition_count, bool is_replaced) {
    struct reply_consumer *replies = context;
    replies->was_replaced |= is_replaced;
    if (!replies->was_replaced || partition_count == 0) {
        return;
    }
    replies->was_replaced = false;
    replies->partition %= partition_count;
    subscription_add(replies->shared, replies->partition, RD_KAFKA_OFFSET_BEGINNING);
    if (replies->heartbeats) {
        log_info("the topic %s was made again; reading its partition %d", replies->topic, replies->partition);
        send_heartbeat(replies);
    }
}

/* The first of those without a recent record, from a random one on; or that one. */
static int32_t find_unused_partition(const struct reply_consumer *replies, int count) {
    int64_t *recent = memory_new(count, sizeof *recent);
    topic_find_offsets(recent, consumer_client(replies->consumer), replies->topic, 0, count,
                       producer_now_ms(replies->link->producer) - HEARTBEAT_LIFE_MS, REQUEST_MS);
    uint16_t first;
    evutil_secure_rng_get_bytes(&first, sizeof first);
    int step = 0;
    while (step < count && recent[(first + step) % count] >= 0) {
        step++;
    }
    free(recent);
    return (first + step) % count;
}

static bool find_span(struct reply_consumer *replies, int32_t partition, struct error *error) {
    struct log_span *span = &replies->spans[partition];
    span->is_known = span->is_known || (find_offsets(&span->oldest, replies, replies->topic, partition, 1,
                                                     RD_KAFKA_OFFSET_BEGINNING, error) &&
                                        find_offsets(&span->end, replies, replies->topic, partition, 1,
                                                     RD_KAFKA_OFFSET_END, error));
    return span->is_known;
}

bool reply_consumer_share(struct reply_consumer *replies, const char *name, int32_t partition,
                          struct error *error) {
    const struct reply_topic *topic = replies->shared_topic;
    const struct kafka_link *link = replies->link;
    replies->topic = memory_format("%s.%s", link->topics[TOPIC_TOKENS], topic->suffix);
    if (!topics_ensure_replies(producer_client(link->producer), replies->topic, topic->partitions, error)) {
        return false;
    }
    int count = topic_partition_count(consumer_client(replies->consumer), replies->topic, REQUEST_MS);
    if (count <= 0) {
        return error_set(error, ERROR_SETUP, "Kafka does not answer about %s", replies->topic);
    }
    if (partition < 0 || partition >= count) {
        partition = topic->has_heartbeats ? find_unused_partition(replies, count)
                                          : topic_partition_of(name, strlen(name), count);
    }
    replies->partition = partition;
    replies->spans = memory_new(count, sizeof *replies->spans);
    if (!find_span(replies, partition, error)) {
        return false;
    }
    const struct subscription_spec spec = {
        .topic = replies->topic,
        .partition_count = count,
        .remake_partitions = topic->partitions,
        .on_message = on_message,
        .on_change = on_shared_change,
        .context = replies,
    };
    replies->shared = consumer_subscribe(replies->consumer, &spec);
    subscription_add(replies->shared, partition, replies->spans[partition].end);
    if (topic->has_heartbeats) {
        replies->heartbeats = outbox_new(link->producer, on_heartbeat_sent, replies);
        replies->heartbeat_timer = watch_interval(link->loop, HEARTBEAT_EVERY_MS, send_heartbeat, replies);
        send_heartbeat(replies);
    }
    return true;
}

bool reply_consumer_reach_back(struct reply_consumer *replies, int32_t partition, int64_t offset) {
    if (partition < 0 || partition >= subscription_partition_count(replies->shared)) {
        return false;
    }
    struct log_span *span = &replies->spans[partition];
    if (!find_span(replies, partition, &(struct error){0})) {
        *span = (struct log_span){.is_known = true, .end = -1}; /* all of it, once its leader is back */
    }
    bool is_there = offset >= span->oldest && offset <= span->end;
    subscription_add(replies->shared, partition, is_there ? offset : span->oldest);
    return is_there;
}

bool reply_consumer_reach_back_to_time(struct reply_consumer *replies, int64_t since_ms,
                                       struct error *error) {
    int64_t offset;
    bool found = find_offsets(&offset, replies, replies->topic, replies->partition, 1, since_ms, error);
    if (found && offset >= 0) {
        subscription_add(replies->shared, replies->partition, offset);
    }
    return found;
}

int64_t reply_consumer_offset(const struct reply_consumer *replies) {
    return MAX(subscription_position(replies->shared, replies->partition), 0);
}

bool reply_consumer_is_absent(const struct reply_consumer *replies) {
    return replies->partition >= subscription_partition_count(replies->shared);
}

bool reply_consumer_is_connected(const struct reply_consumer *replies) {
    return topic_partition_count(consumer_client(replies->consumer), replies->link->topics[TOPIC_TOKENS],
                                 PROBE_MS) != TOPIC_UNREACHABLE;
}

bool reply_consumer_is_alive(const struct reply_consumer *replies) {
    return !reply_consumer_is_absent(replies) && clock_monotonic_ms() < replies->alive_until_ms;
}

static void on_fallback_message(void *context, const struct kafka_message *message) {
    struct reply_consumer *replies = context;
    if (message->record.value_length > 0) {
        replies->on_record(replies->context, message, true);
    }
}

static void on_fallback_failure(void *context, const struct error *error) {
    struct reply_consumer *replies = context;
    if (!replies->is_fallback_denied) {
        log_warning("cannot tell whether workers may write the reply topic: %s", error->message);
    }
    replies->is_fallback_denied = true;
}

static void open_fallback(struct reply_consumer *replies) {
    static const char *const lazily[] = {"fetch.min.bytes", "524288", "fetch.wait.max.ms", "500", NULL};
    replies->fallback_link = *replies->link;
    replies->fallback_link.on_failure = on_fallback_failure;
    replies->fallback_link.context = replies;
    struct error error;
    replies->fallback = consumer_new(&replies->fallback_link, lazily, false, &error);
    if (!replies->fallback) {
        on_fallback_failure(replies, &error);
        return;
    }
    const struct subscription_spec spec = {
        .topic = replies->link->topics[TOPIC_TOKENS],
        .is_whole = true,
        .on_message = on_fallback_message,
        .context = replies,
    };
    consumer_subscribe(replies->fallback, &spec);
}

void reply_consumer_read_fallback(struct reply_consumer *replies, int64_t since_ms) {
    if (!replies->fallback && !replies->is_fallback_denied) {
        open_fallback(replies);
    }
    if (replies->is_fallback_denied) {
        reply_consumer_stop_fallback(replies);
    } else {
        replies->reads_fallback = true;
        consumer_start_at(replies->fallback, since_ms);
    }
}

void reply_consumer_stop_fallback(struct reply_consumer *replies) {
    if (replies->reads_fallback) {
        replies->reads_fallback = false;
        consumer_stop(replies->fallback);
    }
}

bool reply_consumer_has_read_until(struct reply_consumer *replies, int64_t when_ms) {
    bool has_fallback = !replies->reads_fallback || consumer_has_read_until(replies->fallback, when_ms);
    return consumer_has_read_until(replies->consumer, when_ms) && has_fallback;
}
