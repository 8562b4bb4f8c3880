#include "producer-tools/shared/fallback_consumer.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/topics.h"

enum {
    LOOKUP_MS = 1000,
    RECOUNT_MS = 5000
};

struct fallback_consumer {
    rd_kafka_t *client;
    const char *name;
    int64_t since_ms;
    rd_kafka_topic_t *topic;
    rd_kafka_queue_t *queue;
    int64_t *positions; /* [partition_count] */
    int partition_count;
    int64_t counted_ms;
    bool is_fetching;
    bool is_denied;
};

struct fallback_consumer *fallback_consumer_new(rd_kafka_t *client, const char *topic, int64_t since_ms) {
    struct fallback_consumer *fallback_consumer = memory_new(1, sizeof *fallback_consumer);
    *fallback_consumer = (struct fallback_consumer){
        client, topic, since_ms, rd_kafka_topic_new(client, topic, NULL), rd_kafka_queue_new(client)};
    return fallback_consumer;
}

void fallback_consumer_skip_to(struct fallback_consumer *fallback_consumer, int64_t since_ms) {
    fallback_consumer->since_ms = since_ms;
}

void fallback_consumer_rest(struct fallback_consumer *fallback_consumer) {
    for (int i = 0; fallback_consumer->is_fetching && i < fallback_consumer->partition_count; i++) {
        rd_kafka_consume_stop(fallback_consumer->topic, i);
    }
    fallback_consumer->is_fetching = false;
}

void fallback_consumer_move(struct fallback_consumer *fallback_consumer, rd_kafka_t *client) {
    fallback_consumer_rest(fallback_consumer);
    rd_kafka_queue_destroy(fallback_consumer->queue);
    rd_kafka_topic_destroy(fallback_consumer->topic);
    fallback_consumer->client = client;
    fallback_consumer->topic = rd_kafka_topic_new(client, fallback_consumer->name, NULL);
    fallback_consumer->queue = rd_kafka_queue_new(client);
}

void fallback_consumer_free(struct fallback_consumer *fallback_consumer) {
    if (fallback_consumer) {
        fallback_consumer_rest(fallback_consumer);
        rd_kafka_queue_destroy(fallback_consumer->queue);
        rd_kafka_topic_destroy(fallback_consumer->topic);
        free(fallback_consumer->positions);
        free(fallback_consumer);
    }
}

static bool find_offsets(int64_t *offsets, const struct fallback_consumer *fallback_consumer, int count,
                         int64_t when) {
    return !topic_find_offsets(offsets, fallback_consumer->client, fallback_consumer->name, 0, count, when,
                               LOOKUP_MS);
}

/* The ends first: a record that comes between the two lookups is then not passed over. */
static bool find_positions(struct fallback_consumer *fallback_consumer, int count) {
    int64_t *ends = memory_new(count, sizeof *ends);
    int64_t *positions = memory_new(count, sizeof *positions);
    bool found = find_offsets(ends, fallback_consumer, count, RD_KAFKA_OFFSET_END) &&
                 find_offsets(positions, fallback_consumer, count, fallback_consumer->since_ms);
    for (int i = 0; i < count; i++) {
        positions[i] = positions[i] < 0 ? ends[i] : positions[i];
        if (i < fallback_consumer->partition_count &&
            fallback_consumer->positions[i] <= ends[i]) { /* else it is another log */
            positions[i] = MAX(positions[i], fallback_consumer->positions[i]);
        }
    }
    free(ends);
    if (!found) {
        free(positions);
        return false;
    }
    free(fallback_consumer->positions);
    fallback_consumer->positions = positions;
    fallback_consumer->partition_count = count;
    return true;
}

static void fetch_every_partition(struct fallback_consumer *fallback_consumer) {
    int count = topic_partition_count(fallback_consumer->client, fallback_consumer->name, LOOKUP_MS);
    fallback_consumer->counted_ms = clock_monotonic_ms();
    if (count == TOPIC_MISSING) {
        fallback_consumer_rest(fallback_consumer);
        fallback_consumer->partition_count = 0;
    }
    if (count <= 0 || (fallback_consumer->is_fetching && count == fallback_consumer->partition_count)) {
        return;
    }
    fallback_consumer_rest(fallback_consumer);
    fallback_consumer->is_fetching = find_positions(fallback_consumer, count);
    for (int i = 0; fallback_consumer->is_fetching && i < count; i++) {
        rd_kafka_consume_start_queue(fallback_consumer->topic, i, fallback_consumer->positions[i],
                                     fallback_consumer->queue);
    }
}

rd_kafka_message_t *fallback_consumer_next(struct fallback_consumer *fallback_consumer) {
    if (fallback_consumer->is_denied) {
        return NULL;
    }
    if (!fallback_consumer->is_fetching ||
        clock_monotonic_ms() - fallback_consumer->counted_ms > RECOUNT_MS) {
        fetch_every_partition(fallback_consumer);
    }
    rd_kafka_message_t *message;
    while (fallback_consumer->is_fetching &&
           (message = rd_kafka_consume_queue(fallback_consumer->queue, 0))) {
        if (!message->err) {
            fallback_consumer->positions[message->partition] = message->offset + 1;
            return message;
        }
        struct error error;
        if (message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF &&
            !kafka_client_note_fetch_error(message, &error)) {
            log_warning("cannot tell whether workers may write the reply topic: %s", error.message);
            fallback_consumer->is_denied = true;
            fallback_consumer_rest(fallback_consumer);
        }
        rd_kafka_message_destroy(message);
    }
    return NULL;
}
