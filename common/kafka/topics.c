#include "kafka/topics.h"

#include <string.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "kafka/topics_plan.h"

enum {
    MAX_NAMESPACE_BYTES = 100,
    MAX_SLUG_BYTES = 48,
    LARGEST_STATE_BYTES = 1000000 /* a record of the commits or of the journal */
};

/* Retention, timeouts and cancels go by when a record arrived, whatever its producer's clock said. */
const struct topic_setting TOPIC_DATED_ON_ARRIVAL = {"message.timestamp.type", "LogAppendTime",
                                                     .is_portable = true};
const struct topic_setting TOPIC_COMPACTED = {"cleanup.policy", "compact", .is_portable = true,
                                              .is_needed = true};
const struct topic_setting TOPIC_UNCOMPACTED = {"cleanup.policy", "delete", .is_portable = true};

/* Room for the largest job with its headers. */
static const struct topic_setting ROOMY = {"max.message.bytes", "12582912", "8388608", .is_portable = true};
/* For the topics that users write, the broker then holds a batch to its limit as it is when decompressed. */
static const struct topic_setting UNCOMPRESSED = {"compression.type", "uncompressed"};
/* The newest segment is never compacted, and these topics are read whole. */
static const struct topic_setting BRIEF_SEGMENTS = {"segment.ms", "3600000", "14400000"};
static const struct topic_setting SMALL_SEGMENTS = {"segment.bytes", "8388608", "52428800"};

#define KEEPS_ALL &TOPIC_DATED_ON_ARRIVAL, &TOPIC_UNCOMPACTED
#define KEEPS_LATEST &TOPIC_DATED_ON_ARRIVAL, &TOPIC_COMPACTED, &BRIEF_SEGMENTS

/* Writing costs more with each partition written, so the streams have few. */
static const struct topic_plan PLANS[TOPIC_KIND_COUNT] = {
    [TOPIC_REQUESTS] = {"requests", 8, 0, {KEEPS_ALL, &ROOMY, &UNCOMPRESSED}},
    [TOPIC_TOKENS] = {"tokens", 4, KAFKA_BATCH_BYTES, {KEEPS_ALL}},
    [TOPIC_KV_EVENTS] = {"kv-events", 4, KAFKA_BATCH_BYTES, {&TOPIC_DATED_ON_ARRIVAL}},
    [TOPIC_CONTROL] = {"control", 1, 0, {KEEPS_ALL, &UNCOMPRESSED}},
    [TOPIC_DEAD_LETTERS] = {"dead-letters", 1, KAFKA_BATCH_BYTES, {KEEPS_ALL, &ROOMY}},
    [TOPIC_MODELS] = {"models", 1, KAFKA_BATCH_BYTES, {KEEPS_LATEST}},
    [TOPIC_COMMITS] = {"commits", 1, LARGEST_STATE_BYTES, {KEEPS_LATEST, &SMALL_SEGMENTS}},
    [TOPIC_JOURNAL] = {"journal", 1, LARGEST_STATE_BYTES, {KEEPS_ALL}},
};

bool topics_check_namespace(const char *namespace, struct error *error) {
    size_t length = strlen(namespace);
    if (length == 0 || length > MAX_NAMESPACE_BYTES || strspn(namespace, TOPIC_CHARACTERS) != length) {
        return error_set(error, ERROR_SETUP, "--namespace must be 1 to %d letters, digits, '.', '_' or '-'",
                         MAX_NAMESPACE_BYTES);
    }
    return true;
}

char *topic_name(const char *namespace, enum topic_kind kind) {
    return memory_format("%s.%s", namespace, PLANS[kind].name);
}

char *topics_intake_group(const char *namespace) {
    return memory_format("%s.intake", namespace);
}

/* The end of the model's name is for people; the digest tells models apart. */
struct work_topics work_topics_of(const char *namespace, const char *model) {
    size_t length = strlen(model);
    char *slug = memory_copy_text(model + length - MIN(length, MAX_SLUG_BYTES));
    for (char *at = slug; *at; at++) {
        if (!strchr(TOPIC_CHARACTERS, *at)) {
            *at = '-';
        }
    }
    struct digester *digester = digester_new();
    digester_add(digester, model, length);
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    char suffix[DIGEST_TEXT_SIZE];
    digest_format(suffix, &digest);
    struct work_topics topics = {{
        [PRIORITY_INTERACTIVE] = memory_format("%s.work.%s-%s", namespace, slug, suffix),
        [PRIORITY_BATCH] = memory_format("%s.batch.%s-%s", namespace, slug, suffix),
    }};
    free(slug);
    return topics;
}

void work_topics_free(struct work_topics *topics) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        free(topics->names[priority]);
    }
}

enum {
    WORK_TOPIC = TOPIC_KIND_COUNT,
    OTHER_TOPIC
};

/* A topic_kind, or one of the two above. */
static int kind_of(const char *namespace, const char *topic) {
    size_t length = strlen(namespace);
    if (strncmp(topic, namespace, length) != 0 || topic[length] != '.') {
        return OTHER_TOPIC;
    }
    const char *rest = topic + length + 1;
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        if (strcmp(rest, PLANS[kind].name) == 0) {
            return kind;
        }
    }
    bool is_work =
        strncmp(rest, "work.", strlen("work.")) == 0 || strncmp(rest, "batch.", strlen("batch.")) == 0;
    return is_work ? WORK_TOPIC : OTHER_TOPIC;
}

/* The digest at the end tells it from the topics of a namespace such as NS.batch. */
char *topics_work_group(const char *namespace, const char *topic) {
    const char *digest = strrchr(topic, '-');
    if (kind_of(namespace, topic) != WORK_TOPIC || !digest || strlen(digest) != DIGEST_TEXT_SIZE) {
        return NULL;
    }
    return memory_format("%s.work%s", namespace, strchr(topic + strlen(namespace) + 1, '.'));
}

bool topic_carries_jobs(const char *namespace, const char *topic) {
    int kind = kind_of(namespace, topic);
    return kind != OTHER_TOPIC && kind != TOPIC_KV_EVENTS && kind != TOPIC_DEAD_LETTERS;
}

bool topic_is_reserved(const char *namespace, const char *topic) {
    int kind = kind_of(namespace, topic);
    return kind != OTHER_TOPIC && kind != TOPIC_TOKENS;
}

struct plans {
    struct topic_plan items[MAX_TOPIC_PLANS]; /* which own their names */
    size_t count;
};

static void add_plan(struct plans *plans, const char *namespace, enum topic_kind kind) {
    plans->items[plans->count] = PLANS[kind];
    plans->items[plans->count++].name = topic_name(namespace, kind);
}

static struct plans plan_all(const char *namespace, const struct work_topics *work, int work_partitions) {
    struct plans plans = {0};
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        add_plan(&plans, namespace, kind);
    }
    for (int priority = 0; work && priority < PRIORITY_COUNT; priority++) {
        plans.items[plans.count++] = (struct topic_plan){
            memory_copy_text(work->names[priority]), work_partitions, KAFKA_BATCH_BYTES, {KEEPS_ALL, &ROOMY}};
    }
    return plans;
}

static void free_plans(struct plans *plans) {
    for (size_t i = 0; i < plans->count; i++) {
        free((char *)plans->items[i].name);
    }
}

bool topics_ensure(rd_kafka_t *client, const char *namespace, const enum topic_kind *kinds, size_t count,
                   struct error *error) {
    struct plans plans = {0};
    for (size_t i = 0; i < count; i++) {
        add_plan(&plans, namespace, kinds[i]);
    }
    bool ensured = topic_plans_carry_out(client, plans.items, plans.count, error);
    free_plans(&plans);
    return ensured;
}

bool topics_check_all(rd_kafka_t *client, const char *namespace, const struct work_topics *work,
                      int work_partitions, struct error *error) {
    struct plans plans = plan_all(namespace, work, work_partitions);
    bool passed = topic_plans_check(client, plans.items, plans.count, error);
    free_plans(&plans);
    return passed;
}

bool topics_ensure_all(rd_kafka_t *client, const char *namespace, const struct work_topics *work,
                       int work_partitions, struct error *error) {
    struct plans plans = plan_all(namespace, work, work_partitions);
    const char *unread = NULL;
    bool ensured = topic_plans_carry_out(client, plans.items, plans.count, error) &&
                   topic_plans_mend(client, plans.items, plans.count, &unread, error);
    if (ensured) {
        topic_plans_warn_of_replicas(client, plans.items, plans.count);
    }
    if (unread) {
        log_warning("cannot check the settings of topics such as %s: compare them with docs/fleet.md, or "
                    "grant this user the right to DescribeConfigs",
                    unread);
    }
    free_plans(&plans);
    return ensured;
}

bool topics_ensure_replies(rd_kafka_t *client, const char *topic, int partitions, struct error *error) {
    const struct topic_plan plan = {topic, partitions, KAFKA_BATCH_BYTES, {KEEPS_ALL}};
    return topic_plans_carry_out(client, &plan, 1, error) && topic_plans_mend(client, &plan, 1, NULL, error);
}

int32_t topic_partition_of(const char *key, size_t length, int partition_count) {
    return rd_kafka_msg_partitioner_murmur2(NULL, key, length, partition_count, NULL, NULL);
}
