#include "transport/kafka/topics_plan.h"

#include <threads.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    REQUEST_MS = 10000,
    LEADERS_MS = 30000,
    RETRY_MS = 10
};

struct topic_facts {
    int partition_count; /* or TOPIC_MISSING, or TOPIC_UNREACHABLE */
    bool is_denied;
    bool lacks_replicas; /* it is on one broker of several */
};

static struct topic_facts describe(rd_kafka_t *client, const char *topic, int timeout_ms) {
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic, NULL);
    if (!handle) {
        return (struct topic_facts){TOPIC_MISSING};
    }
    struct topic_facts facts = {TOPIC_UNREACHABLE};
    const rd_kafka_metadata_t *metadata;
    if (!rd_kafka_metadata(client, 0, handle, &metadata, timeout_ms)) {
        const rd_kafka_metadata_topic_t *found = metadata->topics;
        if (metadata->topic_cnt == 1 && found->err != RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) {
            facts.partition_count = found->err ? TOPIC_MISSING : found->partition_cnt;
            facts.is_denied = found->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
            facts.lacks_replicas = facts.partition_count > 0 && metadata->broker_cnt > 1 &&
                                   found->partitions[0].replica_cnt == 1;
        }
        rd_kafka_metadata_destroy(metadata);
    }
    rd_kafka_topic_destroy(handle);
    return facts;
}

int topic_partition_count(rd_kafka_t *client, const char *topic, int timeout_ms) {
    return describe(client, topic, timeout_ms).partition_count;
}

rd_kafka_resp_err_t topic_find_offsets(int64_t *offsets, rd_kafka_t *client, const char *topic, int32_t first,
                                       int count, int64_t when, int timeout_ms) {
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(count);
    for (int i = 0; i < count; i++) {
        rd_kafka_topic_partition_list_add(list, topic, first + i)->offset = when;
    }
    rd_kafka_resp_err_t code = rd_kafka_offsets_for_times(client, list, timeout_ms);
    for (int i = 0; i < count && !code; i++) {
        code = list->elems[i].err;
        offsets[list->elems[i].partition - first] = list->elems[i].offset;
    }
    rd_kafka_topic_partition_list_destroy(list);
    return code;
}

static void log_command(const struct topic_plan *plan) {
    struct buffer flags = {0};
    for (const char *const *pair = plan->config; pair && *pair; pair += 2) {
        buffer_format(&flags, " --config %s=%s", pair[0], pair[1]);
    }
    log_error(
        "a topic is missing: kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions %d%s",
        plan->name, plan->partitions, buffer_text(&flags));
    buffer_free(&flags);
}

/* Why the broker's answer leaves the plan at `index` undone, or NULL. */
static const char *refusal_of(rd_kafka_event_t *answer, size_t index) {
    if (rd_kafka_event_error(answer)) {
        return rd_kafka_event_error_string(answer);
    }
    size_t count;
    const rd_kafka_topic_result_t **results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &count);
    rd_kafka_resp_err_t code = index < count ? rd_kafka_topic_result_error(results[index]) : 0;
    return code && code != RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS
               ? rd_kafka_topic_result_error_string(results[index])
               : NULL;
}

static bool check_created(rd_kafka_event_t *answer, const struct topic_plan *plans, size_t count,
                          struct error *error) {
    bool created = true;
    for (size_t i = 0; i < count; i++) {
        const char *refusal = refusal_of(answer, i);
        if (refusal) {
            log_command(&plans[i]);
            created =
                error_set(error, ERROR_SETUP,
                          "cannot create the missing topics (%s): run the commands above, or grant this "
                          "user the right to Create them",
                          refusal);
        } else {
            log_debug("created the topic %s", plans[i].name);
        }
    }
    return created;
}

static bool create(rd_kafka_t *client, const struct topic_plan *plans, size_t count, struct error *error) {
    rd_kafka_NewTopic_t *topics[MAX_TOPIC_PLANS];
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
    int64_t *ends = memory_new(count, sizeof *ends);
    bool served = !topic_find_offsets(ends, client, topic, 0, count, RD_KAFKA_OFFSET_END, REQUEST_MS);
    free(ends);
    return served;
}

static void pause_briefly(void) {
    thrd_sleep(&(struct timespec){.tv_nsec = RETRY_MS * 1000000}, NULL);
}

static bool await_leaders(rd_kafka_t *client, const char *topic, int64_t deadline_ms, struct error *error) {
    while (!is_served(client, topic)) {
        if (clock_monotonic_ms() > deadline_ms) {
            return error_set(error, ERROR_SETUP, "the topic %s has no leader after %d s: check the brokers",
                             topic, LEADERS_MS / 1000);
        }
        pause_briefly();
    }
    if (describe(client, topic, REQUEST_MS).lacks_replicas) {
        log_warning(
            "the new topic %s has one replica, so it depends on one broker: add replicas, and raise the "
            "brokers' default.replication.factor",
            topic);
    }
    return true;
}

static struct topic_facts describe_patiently(rd_kafka_t *client, const char *topic) {
    int64_t deadline_ms = clock_monotonic_ms() + LEADERS_MS;
    struct topic_facts facts = describe(client, topic, REQUEST_MS);
    while (facts.partition_count == TOPIC_UNREACHABLE && clock_monotonic_ms() < deadline_ms) {
        pause_briefly();
        facts = describe(client, topic, REQUEST_MS);
    }
    return facts;
}

bool topic_plans_carry_out(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                           struct error *error) {
    struct topic_plan missing[MAX_TOPIC_PLANS];
    size_t missing_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct topic_facts facts = describe_patiently(client, plans[i].name);
        if (facts.partition_count == TOPIC_UNREACHABLE) {
            return error_set(error, ERROR_SETUP,
                             "Kafka has not described the topic %s in %d s: check the brokers", plans[i].name,
                             LEADERS_MS / 1000);
        }
        if (facts.is_denied) {
            return kafka_client_lacks_right(error, "Read or Write", "topic", plans[i].name);
        }
        if (facts.partition_count == TOPIC_MISSING) {
            missing[missing_count++] = plans[i];
        }
    }
    bool done = missing_count == 0 || create(client, missing, missing_count, error);
    int64_t deadline_ms = clock_monotonic_ms() + LEADERS_MS;
    for (size_t i = 0; done && i < missing_count; i++) {
        done = await_leaders(client, missing[i].name, deadline_ms, error);
    }
    return done;
}
