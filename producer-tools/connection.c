#include "producer-tools/connection.h"

#include <threads.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/console.h"

enum {
    RETRY_MS = 10,
    PARTITION_TURN_MS = 100
};

static void note_waiting(const struct error *so_far) {
    console_note("waiting for Kafka: %s", so_far->message);
}

bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error) {
    return kafka_client_connect_aloud(client, settings, 2 * SILENCE_MS, note_waiting, error) &&
           topics_ensure(client, settings->namespace, &kind, 1, error);
}

bool connection_may_retry(int64_t deadline_ms) {
    thrd_sleep(&(struct timespec){.tv_nsec = RETRY_MS * 1000000}, NULL);
    return clock_monotonic_ms() < deadline_ms;
}

bool connection_find_span(int64_t *start, int64_t *end, rd_kafka_t *client, const char *topic,
                          int32_t partition, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    rd_kafka_resp_err_t code;
    while ((code = rd_kafka_query_watermark_offsets(client, topic, partition, start, end, REQUEST_MS))) {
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
