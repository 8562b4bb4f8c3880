/* Which records of a topic its consumer group has yet to finish. The calls block. */
#pragma once

#include "kafka/group_readers.h"

/* A zeroed one has no partitions. */
struct queue_offsets {
    int partition_count;
    int64_t *unfinished; /* [partition_count] the first that is not committed; -1 if a job runs that the log
                            lacks */
    int64_t *ends;       /* [partition_count] */
};

/* A missing topic has no partitions. Call queue_offsets_free whatever the result. */
rd_kafka_resp_err_t queue_offsets_read(struct queue_offsets *offsets, rd_kafka_t *client,
                                       struct group_readers *readers, const char *topic, const char *group);

/* Leaves it zeroed. */
void queue_offsets_free(struct queue_offsets *offsets);
