#include "producer-tools/shared/bootstrap.h"

#include <threads.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer_clients.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/namespace.h"

enum {
    RETRY_MS = 10,
    ABSENCE_MS = 5000,
    PARTITION_TURN_MS = 100
};

static void note_waiting(const struct error *so_far) {
    console_note("waiting for Kafka: %s", so_far->message);
}

bool connection_open(rd_kafka_t *client, const struct kafka_settings *settings, struct error *error) {
    return kafka_client_connect_aloud(client, settings, 2 * SILENCE_MS, note_waiting, error);
}

bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error) {
    return connection_open(client, settings, error) &&
           namespace_await(client, settings->namespace, 0, error) &&
           topics_ensure(client, settings->namespace, &kind, 1, error);
}

rd_kafka_resp_err_t connection_describe(int *partition_count, rd_kafka_t *client, const char *topic,
                                        int timeout_ms) {
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic, NULL);
    if (!handle) {
        return rd_kafka_last_error();
    }
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code = rd_kafka_metadata(client, false, handle, &metadata, timeout_ms);
    if (!code) {
        *partition_count = metadata->topic_cnt == 1 ? metadata->topics->partition_cnt : 0;
        code = metadata->topic_cnt == 1 ? metadata->topics->err : RD_KAFKA_RESP_ERR__PARTIAL;
        code = !code && *partition_count == 0 ? RD_KAFKA_RESP_ERR__PARTIAL : code;
        rd_kafka_metadata_destroy(metadata);
    }
    rd_kafka_topic_destroy(handle);
    return code;
}

static rd_kafka_resp_err_t fatal_error_of(rd_kafka_t *producer) {
    char cause[1];
    return rd_kafka_fatal_error(producer, cause, sizeof cause);
}

/* A user who may write no topic at all gets no producer id, which is fatal to the client. */
static bool lacks_right(rd_kafka_t *producer, rd_kafka_resp_err_t refusal) {
    return refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           fatal_error_of(producer) == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
}

bool connection_may_start_again(rd_kafka_t *producer, rd_kafka_resp_err_t refusal) {
    return !lacks_right(producer, refusal) &&
           (fatal_error_of(producer) || producer_error_is_curable(refusal) ||
            refusal_is_for_missing_partition(refusal) || kafka_client_is_stale(producer));
}

bool connection_explain_refusal(rd_kafka_t *producer, const char *topic, rd_kafka_resp_err_t refusal,
                                struct error *error) {
    if (lacks_right(producer, refusal)) {
        return kafka_client_lacks_right(error, "Write", "topic", topic);
    }
    rd_kafka_resp_err_t fatal = fatal_error_of(producer);
    return error_set(error, ERROR_SETUP, "cannot write to %s: %s", topic,
                     rd_kafka_err2str(fatal ? fatal : refusal));
}

bool absence_is_overdue(struct absence *absence, const char *topic, int partition_count) {
    if (partition_count > 0) {
        *absence = (struct absence){0};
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

bool connection_may_retry(int64_t deadline_ms) {
    thrd_sleep(&(struct timespec){.tv_nsec = RETRY_MS * 1000000}, NULL);
    return clock_monotonic_ms() < deadline_ms;
}

bool connection_find_offsets(int64_t *offsets, rd_kafka_t *client, const char *topic, int32_t first,
                             int count, int64_t when, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    rd_kafka_resp_err_t code;
    while ((code = topic_find_offsets(offsets, client, topic, first, count, when, REQUEST_MS))) {
        if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED || !connection_may_retry(deadline_ms)) {
            return error_set(error, ERROR_SETUP, "cannot read %s: %s", topic, rd_kafka_err2str(code));
        }
    }
    return true;
}

static int32_t partition_in_turn(const rd_kafka_topic_t *topic, const void *key, size_t key_length,
                                 int32_t partition_count, void *topic_context, void *record_context) {
    (void)topic;
    (void)key;
    (void)key_length;
    (void)topic_context;
    (void)record_context;
    return (int32_t)(clock_monotonic_ms() / PARTITION_TURN_MS % partition_count);
}

rd_kafka_topic_t *connection_open_requests(rd_kafka_t *producer, const char *namespace) {
    rd_kafka_topic_conf_t *conf = rd_kafka_default_topic_conf_dup(producer);
    rd_kafka_topic_conf_set_partitioner_cb(conf, partition_in_turn);
    char *name = topic_name(namespace, TOPIC_REQUESTS);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(producer, name, conf);
    free(name);
    return topic;
}
