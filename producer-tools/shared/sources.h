/* The partitions that a reader follows, through added partitions and topics that are deleted and made again.
 * Whatever appears later is read from its beginning. */
#pragma once

#include "kafka/client.h"

/* Zeroed but for `client` and `queue`. */
struct sources {
    rd_kafka_t *client;
    rd_kafka_queue_t *queue; /* gets their messages */
    struct source *items;
    size_t count;
    size_t capacity;
    int64_t ends_ms; /* monotonic; when their ends were last looked up */
};

void sources_free(struct sources *sources);

/* Adds a partition, to be read from `offset`, unless it has been added. It need not exist yet.
 * With `with_later`, the topic's partitions above it will be added when they are found. */
void sources_add(struct sources *sources, const char *topic, int32_t partition, int64_t offset,
                 bool with_later);

/* Starts those that are not being fetched. Every other request of the client then waits behind a fetch. */
bool sources_fetch(struct sources *sources, struct error *error);

/* Goes back to where each was first read. */
void sources_rewind(struct sources *sources);

/* Takes note of a message from the queue. False for an error that is not about the partition's end or its
 * absence. */
bool sources_note(struct sources *sources, const rd_kafka_message_t *message);

/* Blocks for up to a second a topic, to learn which partitions exist, which librdkafka does not tell. */
void sources_recount(struct sources *sources);

/* Blocks, and goes back to the beginning of those that were made again. False if Kafka did not answer. */
bool sources_check_positions(struct sources *sources);

/* Goes on with another client and a new queue, so that the last client can be destroyed. */
void sources_move(struct sources *sources, rd_kafka_t *client);

/* Whether the partition was absent when that was last seen. */
bool sources_is_absent(const struct sources *sources, const char *topic, int32_t partition);

/* Whether each that exists has been read to its end once. */
bool sources_have_ended(const struct sources *sources);

/* Whether all that was written before a monotonic time has been read. It may block, as sources_recount. */
bool sources_have_read_until(struct sources *sources, int64_t when_ms);
