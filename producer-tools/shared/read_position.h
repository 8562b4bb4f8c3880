/* How far a partition has been read, for a client that takes over from a stale one. */
#pragma once

#include "kafka/client.h"

struct read_position {
    int64_t offset;    /* the next to read, or RD_KAFKA_OFFSET_BEGINNING */
    int64_t latest_ms; /* no record below `offset` is dated later */
};

enum position_check {
    POSITION_HOLDS,
    POSITION_IS_VOID, /* the topic was made again, so it must be read from its beginning */
    POSITION_UNCHECKED,
};

/* Blocks for up to two seconds. */
enum position_check read_position_check(struct read_position position, rd_kafka_t *client, const char *topic,
                                        int32_t partition);
