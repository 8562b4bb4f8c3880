#include "producer-tools/shared/request_scan.h"

#include "base/memory.h"
#include "producer-tools/shared/bootstrap.h"

struct scan {
    rd_kafka_t *client;
    rd_kafka_topic_t *topic;
    rd_kafka_queue_t *queue;
    void (*visit)(void *context, const rd_kafka_message_t *message);
    void *context;
};

/* A partition whose end has been reached once is stopped, so that others' new jobs cannot prolong this. */
static rd_kafka_resp_err_t read_to_ends(const struct scan *scan, int open_count) {
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    while (open_count > 0 && !code) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(scan->queue, REQUEST_MS);
        if (!message) {
            return RD_KAFKA_RESP_ERR__TIMED_OUT;
        }
        if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            rd_kafka_consume_stop(scan->topic, message->partition);
            open_count--;
        } else if (message->err) {
            code = message->err;
        } else {
            scan->visit(scan->context, message);
        }
        rd_kafka_message_destroy(message);
    }
    return code;
}

static rd_kafka_resp_err_t read_since(const struct scan *scan, int64_t since_ms) {
    const char *name = rd_kafka_topic_name(scan->topic);
    int count = topic_partition_count(scan->client, name, REQUEST_MS);
    if (count <= 0) {
        return RD_KAFKA_RESP_ERR__TIMED_OUT;
    }
    int64_t *starts = memory_new(count, sizeof *starts);
    rd_kafka_resp_err_t code = topic_find_offsets(starts, scan->client, name, 0, count, since_ms, REQUEST_MS);
    int started = 0;
    for (; !code && started < count; started++) {
        if (rd_kafka_consume_start_queue(scan->topic, started, starts[started], scan->queue)) {
            code = rd_kafka_last_error();
        }
    }
    code = code ? code : read_to_ends(scan, count);
    for (int i = 0; code && i < started; i++) {
        rd_kafka_consume_stop(scan->topic, i);
    }
    free(starts);
    return code;
}

bool request_scan(const struct kafka_settings *settings, const char *topic, int64_t since_ms,
                  void (*visit)(void *context, const rd_kafka_message_t *message), void *context,
                  struct error *error) {
    static const char *const defaults[] = {"enable.partition.eof", "true", NULL};
    rd_kafka_t *client = kafka_client_new(settings, RD_KAFKA_CONSUMER, defaults, 0, error);
    if (!client) {
        return false;
    }
    struct scan scan = {client, rd_kafka_topic_new(client, topic, NULL), rd_kafka_queue_new(client), visit,
                        context};
    rd_kafka_resp_err_t code = read_since(&scan, since_ms);
    rd_kafka_topic_destroy(scan.topic);
    rd_kafka_queue_destroy(scan.queue);
    kafka_client_free(client);
    return !code || error_set(error, ERROR_SETUP, "cannot read %s: %s", topic, rd_kafka_err2str(code));
}
