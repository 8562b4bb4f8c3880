#include "producer-tools/shared/read_position.h"

#include "producer-tools/shared/bootstrap.h"

/* The end first: a record that comes between the two lookups is then not passed over. */
enum position_check read_position_check(struct read_position position, rd_kafka_t *client, const char *topic,
                                        int32_t partition) {
    if (position.offset <= 0) {
        return POSITION_HOLDS;
    }
    int64_t end;
    int64_t later;
    if (topic_find_offsets(&end, client, topic, partition, 1, RD_KAFKA_OFFSET_END, PROBE_MS) ||
        topic_find_offsets(&later, client, topic, partition, 1, position.latest_ms + 1, PROBE_MS)) {
        return POSITION_UNCHECKED;
    }
    return (later < 0 ? end : later) < position.offset ? POSITION_IS_VOID : POSITION_HOLDS;
}
