#include "transport/kafka/topics.h"

#include <string.h>
#include <threads.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    MAX_NAMESPACE_BYTES = 100,
    MAX_SLUG_BYTES = 48,
    REQUEST_MS = 10000,
    LEADERS_MS = 30000,
    RETRY_MS = 10
};

/* Room for the largest job with its headers. */
static const char *const HOLDS_JOBS[] = {"max.message.bytes", "12582912", NULL};
/* For the topics that users write, the broker then holds a batch to its limit as it is when decompressed. */
static const char *const TAKES_JOBS[] = {"max.message.bytes", "12582912", "compression.type", "uncompressed",
                                         NULL};
static const char *const TAKES_CANCELS[] = {"compression.type", "uncompressed", NULL};
static const char *const KEEPS_LATEST[] = {"cleanup.policy", "compact", "segment.ms", "3600000", NULL};

struct topic_plan {
    const char *name;
    int partitions;
    const char *const *config; /* KEY, VALUE, ..., NULL */
};

/* Writing costs more with each partition written, so the streams have few. */
static const struct topic_plan PLANS[TOPIC_KIND_COUNT] = {
    [TOPIC_REQUESTS] = {"requests", 8, TAKES_JOBS},
    [TOPIC_TOKENS] = {"tokens", 4, NULL},
    [TOPIC_KV_EVENTS] = {"kv-events", 4, NULL},
    [TOPIC_CONTROL] = {"control", 1, TAKES_CANCELS},
    [TOPIC_DEAD_LETTERS] = {"dead-letters", 1, HOLDS_JOBS},
    [TOPIC_MODELS] = {"models", 1, KEEPS_LATEST},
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

int topic_partition_count(rd_kafka_t *client, const char *topic, int timeout_ms) {
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic, NULL);
    if (!handle) {
        return TOPIC_MISSING;
    }
    int count = TOPIC_UNREACHABLE;
    const rd_kafka_metadata_t *metadata;
    if (!rd_kafka_metadata(client, 0, handle, &metadata, timeout_ms)) {
        if (metadata->topic_cnt == 1 && metadata->topics[0].err != RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) {
            count = metadata->topics[0].err ? TOPIC_MISSING : metadata->topics[0].partition_cnt;
        }
        rd_kafka_metadata_destroy(metadata);
    }
    rd_kafka_topic_destroy(handle);
    return count;
}

static bool cannot_create(const struct topic_plan *plan, const char *cause, struct error *error) {
    struct buffer flags = {0};
    for (const char *const *pair = plan->config; pair && *pair; pair += 2) {
        buffer_format(&flags, " --config %s=%s", pair[0], pair[1]);
    }
    error_set(
        error, ERROR_SETUP,
        "the topic %s is missing or not ours to use, and cannot be created (%s): grant the rights, or run "
        "kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions %d%s",
        plan->name, cause, plan->name, plan->partitions, buffer_text(&flags));
    buffer_free(&flags);
    return false;
}

/* Reads the broker's answer to a request for `plans`. */
static bool check_created(rd_kafka_event_t *answer, const struct topic_plan *plans, size_t count,
                          struct error *error) {
    if (rd_kafka_event_error(answer)) {
        return cannot_create(&plans[0], rd_kafka_event_error_string(answer), error);
    }
    size_t result_count;
    const rd_kafka_topic_result_t **results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &result_count);
    for (size_t i = 0; i < MIN(count, result_count); i++) {
        rd_kafka_resp_err_t code = rd_kafka_topic_result_error(results[i]);
        if (!code) {
            log_debug("created the topic %s", plans[i].name);
        } else if (code != RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS) {
            return cannot_create(&plans[i], rd_kafka_topic_result_error_string(results[i]), error);
        }
    }
    return true;
}

static bool create(rd_kafka_t *client, const struct topic_plan *plans, size_t count, struct error *error) {
    rd_kafka_NewTopic_t *topics[TOPIC_KIND_COUNT];
    for (size_t i = 0; i < count; i++) {
        char problem[128];
        topics[i] = rd_kafka_NewTopic_new(plans[i].name, plans[i].partitions, -1, problem, sizeof problem);
        for (const char *const *pair = plans[i].config; pair && *pair; pair += 2) {
            rd_kafka_NewTopic_set_config(topics[i], pair[0], pair[1]);
        }
    }
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    rd_kafka_CreateTopics(client, topics, count, NULL, queue);
    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, -1); /* the request times out by itself */
    bool created = check_created(answer, plans, count, error);
    rd_kafka_event_destroy(answer);
    rd_kafka_queue_destroy(queue);
    rd_kafka_NewTopic_destroy_array(topics, count);
    return created;
}

/* A new topic is in the metadata before its leaders answer for it, and a client that asks them too early
 * backs off for longer than this takes. */
static bool is_served(rd_kafka_t *client, const char *topic) {
    int count = topic_partition_count(client, topic, REQUEST_MS);
    if (count <= 0) {
        return false;
    }
    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(count);
    for (int i = 0; i < count; i++) {
        rd_kafka_topic_partition_list_add(ends, topic, i)->offset = RD_KAFKA_OFFSET_END;
    }
    bool served = !rd_kafka_offsets_for_times(client, ends, REQUEST_MS);
    for (int i = 0; i < count; i++) {
        served = served && !ends->elems[i].err;
    }
    rd_kafka_topic_partition_list_destroy(ends);
    return served;
}

static bool ensure(rd_kafka_t *client, const struct topic_plan *plans, size_t count, struct error *error) {
    struct topic_plan missing[TOPIC_KIND_COUNT];
    size_t missing_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (topic_partition_count(client, plans[i].name, REQUEST_MS) <= 0) {
            missing[missing_count++] = plans[i];
        }
    }
    if (missing_count > 0 && !create(client, missing, missing_count, error)) {
        return false;
    }
    int64_t deadline_ms = clock_monotonic_ms() + LEADERS_MS;
    for (size_t i = 0; i < missing_count; i++) {
        while (!is_served(client, missing[i].name)) {
            if (clock_monotonic_ms() > deadline_ms) {
                return error_set(error, ERROR_SETUP,
                                 "the topic %s has no leader after %d s: check the brokers", missing[i].name,
                                 LEADERS_MS / 1000);
            }
            thrd_sleep(&(struct timespec){.tv_nsec = RETRY_MS * 1000000}, NULL);
        }
    }
    return true;
}

bool topics_ensure(rd_kafka_t *client, const char *namespace, const enum topic_kind *kinds, size_t count,
                   struct error *error) {
    struct topic_plan plans[TOPIC_KIND_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        plans[i] = PLANS[kinds[i]];
        plans[i].name = topic_name(namespace, kinds[i]);
    }
    bool ensured = ensure(client, plans, count, error);
    for (size_t i = 0; i < count; i++) {
        free((char *)plans[i].name);
    }
    return ensured;
}

bool topics_ensure_work(rd_kafka_t *client, const struct work_topics *topics, int partitions,
                        struct error *error) {
    struct topic_plan plans[PRIORITY_COUNT];
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        plans[priority] = (struct topic_plan){topics->names[priority], partitions, HOLDS_JOBS};
    }
    return ensure(client, plans, PRIORITY_COUNT, error);
}

bool topics_ensure_replies(rd_kafka_t *client, const char *topic, int partitions, struct error *error) {
    return ensure(client, &(struct topic_plan){topic, partitions, NULL}, 1, error);
}

int32_t topic_partition_of(const char *key, size_t length, int partition_count) {
    return rd_kafka_msg_partitioner_murmur2(NULL, key, length, partition_count, NULL, NULL);
}
