/* Reads the commits of groups without joining them. The calls block, and belong to one thread. */
#pragma once

#include "base/map.h"
#include "kafka/client.h"

/* Zeroed but for `settings`. */
struct group_readers {
    const struct kafka_settings *settings;
    struct map consumers; /* by group */
};

/* Fills in the offset and the metadata of each partition in the list. Returns the first error. */
rd_kafka_resp_err_t group_readers_read(struct group_readers *readers, const char *group,
                                       rd_kafka_topic_partition_list_t *list, int timeout_ms);

void group_readers_free(struct group_readers *readers);
