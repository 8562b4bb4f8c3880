/* How many partitions each topic has, looked up off the loop and remembered. */
#pragma once

#include "kafka/link.h"

enum {
    DIRECTORY_PENDING = -1
};

struct directory;

/* `on_answer` runs after each lookup. */
struct directory *directory_new(const struct kafka_link *link, void (*on_answer)(void *context),
                                void *context);
void directory_free(struct directory *directory);

/* The number of partitions, TOPIC_MISSING, or DIRECTORY_PENDING: ask again after `on_answer`.
 * An answer below `wanted` is given only if its lookup began after the monotonic time `since_us`, so that a
 * topic made just before its job was published is found. */
int directory_partition_count(struct directory *directory, const char *topic, int wanted, int64_t since_us);
