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

/* Overwrites the position of each partition that has a record as late as `when`, a time or the end. */
static bool find_offsets(const struct lookout *lookout, int64_t *positions, int count, int64_t when) {
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(count);
    for (int i = 0; i < count; i++) {
        rd_kafka_topic_partition_list_add(list, lookout->name, i)->offset = when;
    }
    bool found = !rd_kafka_offsets_for_times(lookout->client, list, LOOKUP_MS);
    for (int i = 0; found && i < count; i++) {
        found = !list->elems[i].err;
        if (list->elems[i].offset >= 0) {
            positions[list->elems[i].partition] = list->elems[i].offset;
        }
    }
    rd_kafka_topic_partition_list_destroy(list);
    return found;
}

/* The ends first: a record that comes between the two lookups is then not passed over. */
static bool find_positions(struct lookout *lookout) {
    int count = topic_partition_count(lookout->client, lookout->name, LOOKUP_MS);
    if (count <= 0) {
        return false;
    }
    int64_t *positions = memory_new(count, sizeof *positions);
    if (!find_offsets(lookout, positions, count, RD_KAFKA_OFFSET_END) ||
        !find_offsets(lookout, positions, count, lookout->since_ms)) {
        free(positions);
        return false;
    }
    lookout->positions = positions;
    lookout->partition_count = count;
    return true;
}

rd_kafka_message_t *lookout_next(struct lookout *lookout) {
    if (lookout->is_denied || (!lookout->positions && !find_positions(lookout))) {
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
