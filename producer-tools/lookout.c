#include "producer-tools/lookout.h"

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/topics.h"

enum {
    LOOKUP_MS = 1000
};

struct lookout {
    rd_kafka_t *client;
    const char *name;
    int64_t since_ms;
    rd_kafka_topic_t *topic;
    rd_kafka_queue_t *queue;
    int64_t *positions; /* [partition_count] NULL until they are known */
    int partition_count;
    bool is_fetching;
    bool is_denied;
};

struct lookout *lookout_new(rd_kafka_t *client, const char *topic, int64_t since_ms) {
    struct lookout *lookout = memory_new(1, sizeof *lookout);
    *lookout = (struct lookout){client, topic, since_ms, rd_kafka_topic_new(client, topic, NULL),
                                rd_kafka_queue_new(client)};
    return lookout;
}

void lookout_rest(struct lookout *lookout) {
    for (int i = 0; lookout->is_fetching && i < lookout->partition_count; i++) {
        rd_kafka_consume_stop(lookout->topic, i);
    }
    lookout->is_fetching = false;
}

void lookout_free(struct lookout *lookout) {
    if (lookout) {
        lookout_rest(lookout);
        rd_kafka_queue_destroy(lookout->queue);
        rd_kafka_topic_destroy(lookout->topic);
        free(lookout->positions);
        free(lookout);
    }
}

static bool find_offsets(int64_t *offsets, const struct lookout *lookout, int count, int64_t when) {
    return !topic_find_offsets(offsets, lookout->client, lookout->name, 0, count, when, LOOKUP_MS);
}

/* The ends first: a record that comes between the two lookups is then not passed over. */
bool lookout_find_start(struct lookout *lookout) {
    int count = topic_partition_count(lookout->client, lookout->name, LOOKUP_MS);
    if (count <= 0) {
        return false;
    }
    int64_t *ends = memory_new(count, sizeof *ends);
    int64_t *positions = memory_new(count, sizeof *positions);
    bool found = find_offsets(ends, lookout, count, RD_KAFKA_OFFSET_END) &&
                 find_offsets(positions, lookout, count, lookout->since_ms);
    for (int i = 0; i < count; i++) {
        positions[i] = positions[i] < 0 ? ends[i] : positions[i];
    }
    free(ends);
    if (!found) {
        free(positions);
        return false;
    }
    lookout->positions = positions;
    lookout->partition_count = count;
    return true;
}

rd_kafka_message_t *lookout_next(struct lookout *lookout) {
    if (lookout->is_denied || (!lookout->positions && !lookout_find_start(lookout))) {
        return NULL;
    }
    for (int i = 0; !lookout->is_fetching && i < lookout->partition_count; i++) {
        rd_kafka_consume_start_queue(lookout->topic, i, lookout->positions[i], lookout->queue);
    }
    lookout->is_fetching = true;
    rd_kafka_message_t *message;
    while (!lookout->is_denied && (message = rd_kafka_consume_queue(lookout->queue, 0))) {
        if (!message->err) {
            lookout->positions[message->partition] = message->offset + 1;
            return message;
        }
        struct error error;
        if (message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF &&
            !kafka_client_note_fetch_error(message, &error)) {
            log_warning("cannot tell whether workers may write the reply topic: %s", error.message);
            lookout->is_denied = true;
            lookout_rest(lookout);
        }
        rd_kafka_message_destroy(message);
    }
    return NULL;
}
