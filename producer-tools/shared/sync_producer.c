#include "producer-tools/shared/sync_producer.h"

#include <string.h>

#include "base/memory.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/cancel_record.h"
#include "producer-tools/shared/loss_watch.h"
#include "protocol/json_text.h"

enum {
    MAX_TRIES = 3
};

struct publisher {
    const struct kafka_settings *settings;
    rd_kafka_t *client;
    rd_kafka_queue_t *events;
};

static void close_client(struct publisher *publisher) {
    if (publisher->client) {
        rd_kafka_queue_destroy(publisher->events);
        kafka_client_free(publisher->client);
    }
}

static bool renew_client(struct publisher *publisher, struct error *error) {
    static const char *const defaults[] = {"message.timeout.ms", "10000", NULL};
    rd_kafka_t *client =
        kafka_client_new(publisher->settings, RD_KAFKA_PRODUCER, defaults, RD_KAFKA_EVENT_DR, error);
    if (client) {
        close_client(publisher);
        publisher->client = client;
        publisher->events = rd_kafka_queue_get_main(client);
    }
    return client;
}

struct publisher *publisher_new(const struct kafka_settings *settings, struct error *error) {
    struct publisher *publisher = memory_new(1, sizeof *publisher);
    publisher->settings = settings;
    if (!renew_client(publisher, error)) {
        free(publisher);
        return NULL;
    }
    return publisher;
}

void publisher_free(struct publisher *publisher) {
    if (publisher) {
        close_client(publisher);
        free(publisher);
    }
}

rd_kafka_t *publisher_client(const struct publisher *publisher) {
    return publisher->client;
}

/* The report always comes: at the latest, when the record times out. */
static rd_kafka_resp_err_t await_delivery(struct publisher *publisher, struct receipt *receipt) {
    rd_kafka_event_t *event = rd_kafka_queue_poll(publisher->events, SILENCE_MS);
    if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_DR) {
        console_note("waiting for Kafka at %s to acknowledge", publisher->settings->brokers);
    }
    while (rd_kafka_event_type(event) != RD_KAFKA_EVENT_DR) {
        rd_kafka_event_destroy(event);
        event = rd_kafka_queue_poll(publisher->events, -1);
    }
    const rd_kafka_message_t *report = rd_kafka_event_message_next(event);
    rd_kafka_resp_err_t code = report->err;
    *receipt = (struct receipt){.partition = report->partition,
                                .offset = report->offset,
                                .timestamp_ms = rd_kafka_message_timestamp(report, NULL),
                                .arrived_ms = loss_watch_arrival_ms(report)};
    rd_kafka_event_destroy(event);
    return code;
}

static bool explain_refusal(const struct publisher *publisher, rd_kafka_resp_err_t code, const char *topic,
                            size_t size, struct error *error) {
    if (code == RD_KAFKA_RESP_ERR__MSG_TIMED_OUT || code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        return error_set(error, ERROR_SETUP, "Kafka did not acknowledge %zu bytes for %s: %s", size, topic,
                         rd_kafka_err2str(code));
    }
    return connection_explain_refusal(publisher->client, topic, code, error);
}

static bool try_write(struct publisher *publisher, struct receipt *receipt, rd_kafka_resp_err_t *refusal,
                      enum topic_kind kind, const char *key, char *text, struct error *error) {
    /* A handle that is held while the topic is looked up keeps its leaders; a later one waits for them. */
    char *name = topic_name(publisher->settings->namespace, kind);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(publisher->client, name, NULL);
    bool written = connection_prepare(publisher->client, publisher->settings, kind, error);
    *refusal = RD_KAFKA_RESP_ERR_NO_ERROR;
    if (written) {
        kafka_client_discard_errors(publisher->client);
        bool queued = rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY, text, strlen(text),
                                       key, strlen(key), NULL) == 0;
        *refusal = queued ? await_delivery(publisher, receipt) : rd_kafka_last_error();
        written = !*refusal || explain_refusal(publisher, *refusal, name, strlen(text), error);
    }
    rd_kafka_topic_destroy(topic);
    free(name);
    return written;
}

bool publisher_write(struct publisher *publisher, struct receipt *receipt, enum topic_kind kind,
                     const char *key, const json_t *value, struct error *error) {
    struct buffer text = {0};
    json_text_append(&text, value);
    rd_kafka_resp_err_t refusal;
    struct error failure;
    bool written = try_write(publisher, receipt, &refusal, kind, key, text.data, &failure);
    for (int tries = 1;
         !written && tries < MAX_TRIES && connection_may_start_again(publisher->client, refusal); tries++) {
        written = renew_client(publisher, &failure) &&
                  try_write(publisher, receipt, &refusal, kind, key, text.data, &failure);
    }
    buffer_free(&text);
    if (!written) {
        *error = failure;
    }
    return written;
}

bool publisher_cancel(struct publisher *publisher, const char *id, const char *origin, struct error *error) {
    json_t *request = cancel_record_new(id, origin);
    bool written = publisher_write(publisher, &(struct receipt){0}, TOPIC_CONTROL, id, request, error);
    json_decref(request);
    return written;
}
