#include "kafka/feed_check.h"

static bool is_another_log(const struct feed_check *check, rd_kafka_t *client, int32_t partition,
                           int timeout_ms) {
    const struct feed_anchor *anchor = &check->anchors[partition];
    int64_t later;
    return anchor->is_set &&
           !topic_find_offsets(&later, client, check->topic, partition, 1, anchor->timestamp_ms + 1,
                               timeout_ms) &&
           later >= 0 && later <= anchor->offset;
}

void feed_check_run(struct feed_check *check, rd_kafka_t *client, int timeout_ms) {
    check->partition_count = topic_partition_count(client, check->topic, timeout_ms);
    if (check->partition_count <= 0) {
        return;
    }
    check->is_another_log = check->partition_count < check->known_count;
    for (int i = 0; i < check->known_count && !check->is_another_log; i++) {
        check->is_another_log = is_another_log(check, client, i, timeout_ms);
    }
}
