/* Asking the brokers whether a topic that a feed follows has changed under it. */
#pragma once

#include "kafka/topics.h"

/* The first record that was read of a partition. No record of the same log that is dated later can have so
 * low an offset, which tells a log from one that has taken its name. */
struct feed_anchor {
    bool is_set;
    int64_t offset;
    int64_t timestamp_ms;
};

struct feed_check {
    const char *topic;
    int known_count;
    struct feed_anchor *anchors; /* [known_count] */

    int partition_count; /* or TOPIC_MISSING, or TOPIC_UNREACHABLE */
    bool is_another_log;
};

/* Blocks, and fills in the last two fields. */
void feed_check_run(struct feed_check *check, rd_kafka_t *client, int timeout_ms);
