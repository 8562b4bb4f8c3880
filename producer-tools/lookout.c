#include "producer-tools/lookout.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/topics.h"

enum {
    LOOKUP_MS = 1000,
    RECOUNT_MS = 5000
};

struct lookout {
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

struct lookout *lookout_new(rd_kafka_t *client, const char *topic, int64_t since_ms) {
    struct lookout *lookout = memory_new(1, sizeof *lookout);
    *lookout = (struct lookout){client, topic, since_ms, rd_kafka_topic_new(client, topic, NULL),
                                rd_kafka_queue_new(client)};
    return lookout;
}

void lookout_skip_to(struct lookout *lookout, int64_t since_ms) {
    lookout->since_ms = since_ms;
}

void lookout_rest(struct lookout *lookout) {
    for (int i = 0; lookout->is_fetching && i < lookout->partition_count; i++) {
        rd_kafka_consume_stop(lookout->topic, i);
    }
    lookout->is_fetching = false;
}

void lookout_move(struct lookout *lookout, rd_kafka_t *client) {
    lookout_rest(lookout);
    rd_kafka_queue_destroy(lookout->queue);
    rd_kafka_topic_destroy(lookout->topic);
    lookout->client = client;
    lookout->topic = rd_kafka_topic_new(client, lookout->name, NULL);
    lookout->queue = rd_kafka_queue_new(client);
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
static bool find_positions(struct lookout *lookout, int count) {
    int64_t *ends = memory_new(count, sizeof *ends);
    int64_t *positions = memory_new(count, sizeof *positions);
    bool found = find_offsets(ends, lookout, count, RD_KAFKA_OFFSET_END) &&
                 find_offsets(positions, lookout, count, lookout->since_ms);
    for (int i = 0; i < count; i++) {
        positions[i] = positions[i] < 0 ? ends[i] : positions[i];
        if (i < lookout->partition_count && lookout->positions[i] <= ends[i]) { /* else it is another log */
            positions[i] = MAX(positions[i], lookout->positions[i]);
        }
    }
    free(ends);
    if (!found) {
        free(positions);
        return false;
    }
    free(lookout->positions);
    lookout->positions = positions;
    lookout->partition_count = count;
    return true;
}

static void fetch_every_partition(struct lookout *lookout) {
    int count = topic_partition_count(lookout->client, lookout->name, LOOKUP_MS);
    lookout->counted_ms = clock_monotonic_ms();
    if (count == TOPIC_MISSING) {
        lookout_rest(lookout);
        lookout->partition_count = 0;
    }
    if (count <= 0 || (lookout->is_fetching && count == lookout->partition_count)) {
        return;
    }
    lookout_rest(lookout);
    lookout->is_fetching = find_positions(lookout, count);
    for (int i = 0; lookout->is_fetching && i < count; i++) {
        rd_kafka_consume_start_queue(lookout->topic, i, lookout->positions[i], lookout->queue);
    }
}

rd_kafka_message_t *lookout_next(struct lookout *lookout) {
    if (lookout->is_denied) {
        return NULL;
    }
    if (!lookout->is_fetching || clock_monotonic_ms() - lookout->counted_ms > RECOUNT_MS) {
        fetch_every_partition(lookout);
    }
    rd_kafka_message_t *message;
    while (lookout->is_fetching && (message = rd_kafka_consume_queue(lookout->queue, 0))) {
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
