#include "kafka/topics_plan.h"

#include <threads.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    LEADERS_MS = 30000,
    ABSENCE_MS = 5000,
    RETRY_MS = 10
};

struct topic_facts {
    int partition_count; /* or TOPIC_MISSING, or TOPIC_UNREACHABLE */
    int broker_count;
    rd_kafka_resp_err_t code;
    bool lacks_replicas; /* it is on one broker of several */
};

static struct topic_facts describe(rd_kafka_t *client, const char *topic, int timeout_ms) {
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic, NULL);
    if (!handle) {
        return (struct topic_facts){TOPIC_MISSING, .code = rd_kafka_last_error()};
    }
    struct topic_facts info = {TOPIC_UNREACHABLE};
    const rd_kafka_metadata_t *metadata;
    info.code = rd_kafka_metadata(client, 0, handle, &metadata, timeout_ms);
    if (!info.code) {
        const rd_kafka_metadata_topic_t *found = metadata->topics;
        info.code = metadata->topic_cnt == 1 ? found->err : RD_KAFKA_RESP_ERR__PARTIAL;
        if (metadata->topic_cnt == 1 && found->err != RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) {
            info.partition_count = found->err ? TOPIC_MISSING : found->partition_cnt;
            info.broker_count = metadata->broker_cnt;
            info.lacks_replicas =
                info.partition_count > 0 && metadata->broker_cnt > 1 && found->partitions[0].replica_cnt == 1;
        }
        rd_kafka_metadata_destroy(metadata);
    }
    rd_kafka_topic_destroy(handle);
    return info;
}

int topic_partition_count(rd_kafka_t *client, const char *topic, int timeout_ms) {
    return describe(client, topic, timeout_ms).partition_count;
}

rd_kafka_resp_err_t topic_describe(int *partition_count, rd_kafka_t *client, const char *topic,
                                   int timeout_ms) {
    struct topic_facts info = describe(client, topic, timeout_ms);
    *partition_count = info.partition_count;
    return !info.code && info.partition_count == 0 ? RD_KAFKA_RESP_ERR__PARTIAL : info.code;
}

bool topic_absence_is_overdue(struct topic_absence *absence, const char *topic, int partition_count) {
    if (partition_count > 0) {
        *absence = (struct topic_absence){0};
    }
    if (partition_count != TOPIC_MISSING || absence->was_overdue) {
        return false;
    }
    if (absence->since_ms == 0) {
        log_warning("the topic %s has been deleted; waiting for it", topic);
        absence->since_ms = clock_monotonic_ms();
    }
    absence->was_overdue = clock_monotonic_ms() - absence->since_ms > ABSENCE_MS;
    return absence->was_overdue;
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

/* A new topic is in the metadata before its leaders answer for it, and a client that asks them too early
 * backs off for longer than this takes. */
static bool is_served(rd_kafka_t *client, const char *topic) {
    int count = topic_partition_count(client, topic, TOPIC_REQUEST_MS);
    if (count <= 0) {
        return false;
    }
    int64_t *ends = memory_new(count, sizeof *ends);
    bool served = !topic_find_offsets(ends, client, topic, 0, count, RD_KAFKA_OFFSET_END, TOPIC_REQUEST_MS);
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
    return true;
}

static struct topic_facts describe_patiently(rd_kafka_t *client, const char *topic) {
    int64_t deadline_ms = clock_monotonic_ms() + LEADERS_MS;
    struct topic_facts info = describe(client, topic, TOPIC_REQUEST_MS);
    while (info.partition_count == TOPIC_UNREACHABLE && clock_monotonic_ms() < deadline_ms) {
        pause_briefly();
        info = describe(client, topic, TOPIC_REQUEST_MS);
    }
    return info;
}

struct survey {
    struct topic_plan missing[MAX_TOPIC_PLANS];
    size_t missing_count;
    int broker_count;
};

static bool find_missing(struct survey *survey, rd_kafka_t *client, const struct topic_plan *plans,
                         size_t count, struct error *error) {
    *survey = (struct survey){0};
    for (size_t i = 0; i < count; i++) {
        struct topic_facts info = describe_patiently(client, plans[i].name);
        if (info.partition_count == TOPIC_UNREACHABLE) {
            return error_set(error, ERROR_SETUP,
                             "Kafka has not described the topic %s in %d s: check the brokers", plans[i].name,
                             LEADERS_MS / 1000);
        }
        if (info.code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
            return kafka_client_lacks_right(error, "Read or Write", "topic", plans[i].name);
        }
        if (info.partition_count == TOPIC_MISSING) {
            survey->missing[survey->missing_count++] = plans[i];
        }
        survey->broker_count = info.broker_count;
    }
    return true;
}

bool topic_plans_check(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                       struct error *error) {
    struct survey survey;
    return find_missing(&survey, client, plans, count, error) &&
           topic_plans_check_cleanup(client, plans, count, error) &&
           (survey.missing_count == 0 ||
            topic_plans_may_create(client, survey.missing, survey.missing_count, survey.broker_count, error));
}

bool topic_plans_carry_out(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                           struct error *error) {
    struct survey survey;
    bool done = find_missing(&survey, client, plans, count, error) &&
                (survey.missing_count == 0 || topic_plans_create(client, survey.missing, survey.missing_count,
                                                                 survey.broker_count, error));
    int64_t deadline_ms = clock_monotonic_ms() + LEADERS_MS;
    for (size_t i = 0; done && i < survey.missing_count; i++) {
        done = await_leaders(client, survey.missing[i].name, deadline_ms, error);
    }
    return done;
}

void topic_plans_warn_of_replicas(rd_kafka_t *client, const struct topic_plan *plans, size_t count) {
    struct buffer names = {0};
    for (size_t i = 0; i < count; i++) {
        if (describe(client, plans[i].name, TOPIC_REQUEST_MS).lacks_replicas) {
            buffer_format(&names, " %s", plans[i].name);
        }
    }
    if (names.length > 0) {
        log_warning("these topics have one replica, so they depend on one broker:%s; add replicas with "
                    "kafka-reassign-partitions.sh",
                    names.data);
    }
    buffer_free(&names);
}
