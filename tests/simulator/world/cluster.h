/* The model of Kafka's brokers and their logs. Nothing that was appended is ever freed. */
#pragma once

#include <sys/queue.h>

#include "kafka/kafka_message.h"
#include "kafka/topics.h"
#include "tests/simulator/world/timeline.h"

#define NAMESPACE "llm"
#define MODEL_NAME "m"

enum {
    REPLY_BROKER = 2, /* it leads the reply topic and nothing else */
    BROKER_COUNT
};

/* They follow the namespace's own kinds. */
enum {
    TOPIC_WORK = TOPIC_KIND_COUNT, /* and one more for each further priority */
    TOPIC_REPLIES = TOPIC_WORK + PRIORITY_COUNT,
    TOPIC_COUNT
};

struct entry {
    struct kafka_record record;
    int64_t timestamp_ms;
    bool is_hidden; /* a transaction's marker or aborted record, or one that compaction took */

    /* For the checker: */
    const struct process *writer; /* NULL for a client */
    int64_t sent_us;
    int64_t appended_us;
    bool is_duplicate;
};

/* Whoever waits for a log to grow. */
struct follower {
    LIST_ENTRY(follower) in_log;
    struct timer timer;
};

/* A partition. It is the same object after its topic has been made again. */
struct log {
    struct topic *topic;
    int32_t partition;
    int leader;
    struct entry *entries; /* [end] by offset */
    size_t capacity;
    int64_t start;
    int64_t end;
    bool was_read;      /* by a member, who so came to know its start */
    int64_t deleted_us; /* when its topic last was; 0 if never */
    LIST_HEAD(, follower) followers;

    /* What its group has stored. */
    int64_t committed; /* negative for nothing */
    char *metadata;
    int64_t commit_times_us[4];
};

struct topic {
    int kind;
    char *name;
    int partition_count;         /* 0 while it is deleted */
    int deleted_partition_count; /* what it had when it was last deleted; 0 if it never was */
    bool has_shrunk;
    struct log **logs; /* [log_count] */
    size_t log_count;
    size_t log_capacity;
    bool has_broker_time;
    size_t max_record_bytes;
};

struct cluster_observer {
    void (*on_appended)(const struct log *log, int64_t offset);
    /* Before retention removes the records below `offset`, or the topic goes with all of them. */
    void (*on_removing)(const struct log *log, int64_t offset, bool with_topic);
};

/* Makes the scenario's topics. */
void cluster_reset(const struct cluster_observer *observer);

struct topic *cluster_topic(int kind);

/* NULL for a name that was never a topic's. */
struct topic *cluster_find(const char *name);

/* It need not exist yet. */
struct log *topic_log(struct topic *topic, int32_t partition);

bool topic_is_work(const struct topic *topic);

/* Adds partitions, or makes a deleted topic again. */
void topic_grow(struct topic *topic, int partition_count);
void topic_delete(struct topic *topic);

void broker_set_down(int broker, int64_t until_us);
bool broker_is_up(int broker);
bool broker_is_reachable(int broker, const struct process *from);
bool cluster_is_reachable(const struct process *from);

bool log_exists(const struct log *log);
bool log_is_reachable(const struct log *log, const struct process *from);

/* Takes ownership of the entry's record, and returns its offset. */
int64_t log_append(struct log *log, struct entry entry);

void log_remove_before(struct log *log, int64_t offset);

/* Below `offset`, hides each record whose key comes again. */
void log_compact(struct log *log, int64_t offset);

/* Of the first record as late as that, or RD_KAFKA_OFFSET_END. */
int64_t log_find_time(const struct log *log, int64_t timestamp_ms);

/* A view of the first record from `*position` on and before `end`; moves the position past it. */
bool log_read(const struct log *log, int64_t *position, int64_t end, struct kafka_message *message);
