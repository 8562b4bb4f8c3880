/* The topics of a namespace: their names, their making, and the partition that a key belongs on. */
#pragma once

#include "kafka/client.h"
#include "protocol/priority.h"

enum topic_kind {
    TOPIC_REQUESTS,
    TOPIC_TOKENS,
    TOPIC_KV_EVENTS,
    TOPIC_CONTROL,
    TOPIC_DEAD_LETTERS,
    TOPIC_MODELS,
    TOPIC_COMMITS,
    TOPIC_JOURNAL,
    TOPIC_KIND_COUNT,
};

enum {
    TOPIC_MISSING = 0,
    TOPIC_UNREACHABLE = -1
};

/* Refuses a namespace that cannot begin a topic's name. */
bool topics_check_namespace(const char *namespace, struct error *error);

/* For the caller to free. */
char *topic_name(const char *namespace, enum topic_kind kind);

/* The consumer group that reads the requests, for the caller to free. */
char *topics_intake_group(const char *namespace);

/* A model has a work topic for each priority. Its workers' group is named as the interactive one. */
struct work_topics {
    char *names[PRIORITY_COUNT];
};

struct work_topics work_topics_of(const char *namespace, const char *model);
void work_topics_free(struct work_topics *topics);

/* The group that reads a work topic, for the caller to free; NULL for any other topic. */
char *topics_work_group(const char *namespace, const char *topic);

/* Whether it is one of the namespace's that no job can do without: not a reply topic, the KV events or the
 * dead letters. */
bool topic_carries_jobs(const char *namespace, const char *topic);

/* Whether the namespace uses it for anything but streams. */
bool topic_is_reserved(const char *namespace, const char *topic);

/* Blocks. The number of partitions, TOPIC_MISSING (also when we may not use it) or TOPIC_UNREACHABLE. */
int topic_partition_count(rd_kafka_t *client, const char *topic, int timeout_ms);

/* Blocks. As that, but it tells why there are none. */
rd_kafka_resp_err_t topic_describe(int *partition_count, rd_kafka_t *client, const char *topic,
                                   int timeout_ms);

/* Of a topic that was deleted while we used it. Zeroed at first. */
struct topic_absence {
    int64_t since_ms;
    bool was_overdue;
};

/* Takes a result of topic_partition_count. True once, when the topic has been missing for so long that
 * whoever deleted it seems not to be making it again. */
bool topic_absence_is_overdue(struct topic_absence *absence, const char *topic, int partition_count);

/* Blocks. For `count` partitions from `first` on, the offset of the first record as late as `when`, or
 * RD_KAFKA_OFFSET_END if none is. `when` is a Unix time, or RD_KAFKA_OFFSET_END for the ends of the logs. */
rd_kafka_resp_err_t topic_find_offsets(int64_t *offsets, rd_kafka_t *client, const char *topic, int32_t first,
                                       int count, int64_t when, int timeout_ms);

/* Blocks until the topics exist and have leaders, creating those that are missing, within the brokers'
 * limits. Without the right to, it logs a command that creates each. */
bool topics_ensure(rd_kafka_t *client, const char *namespace, const enum topic_kind *kinds, size_t count,
                   struct error *error);

/* These also refuse a topic whose settings lose records, and mend or warn of lesser faults. The first is for
 * every kind, and the `work` topics unless that is NULL. */
bool topics_ensure_all(rd_kafka_t *client, const char *namespace, const struct work_topics *work,
                       int work_partitions, struct error *error);
bool topics_ensure_replies(rd_kafka_t *client, const char *topic, int partitions, struct error *error);

/* Blocks, and changes nothing. Fails if topics_ensure_all would for a missing right or a harmful setting. */
bool topics_check_all(rd_kafka_t *client, const char *namespace, const struct work_topics *work,
                      int work_partitions, struct error *error);

/* As the Java client chooses. */
int32_t topic_partition_of(const char *key, size_t length, int partition_count);
