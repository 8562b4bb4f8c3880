#include "producer-tools/publisher.h"

#include <string.h>

#include "base/memory.h"
#include "producer-tools/cancel_record.h"
#include "producer-tools/connection.h"

struct publisher {
    const struct kafka_settings *settings;
    rd_kafka_t *client;
    rd_kafka_queue_t *events;
};

struct publisher *publisher_new(const struct kafka_settings *settings, struct error *error) {
    static const char *const defaults[] = {"message.timeout.ms", "10000", NULL};
    rd_kafka_t *client = kafka_client_new(settings, RD_KAFKA_PRODUCER, defaults, RD_KAFKA_EVENT_DR, error);
    if (!client) {
        return NULL;
    }
    struct publisher *publisher = memory_new(1, sizeof *publisher);
    *publisher = (struct publisher){settings, client, rd_kafka_queue_get_main(client)};
    return publisher;
}

void publisher_free(struct publisher *publisher) {
    if (publisher) {
        rd_kafka_queue_destroy(publisher->events);
        rd_kafka_destroy(publisher->client);
        free(publisher);
    }
}

rd_kafka_t *publisher_client(const struct publisher *publisher) {
    return publisher->client;
}

/* The report always comes: at the latest, when the record times out. */
static rd_kafka_resp_err_t await_delivery(struct publisher *publisher, char origin[ORIGIN_SIZE]) {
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
    kafka_record_origin(origin, report->partition, report->offset);
    rd_kafka_event_destroy(event);
    return code;
}

static bool explain_refusal(const struct publisher *publisher, rd_kafka_resp_err_t code, const char *topic,
                            size_t size, struct error *error) {
    /* A user who may write no topic at all gets no producer id, which is fatal to the client. */
    char cause[1];
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
        rd_kafka_fatal_error(publisher->client, cause, sizeof cause) ==
            RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED) {
        return kafka_client_lacks_right(error, "Write", "topic", topic);
    }
    return error_set(error, ERROR_SETUP, "Kafka did not acknowledge %zu bytes for %s: %s", size, topic,
                     rd_kafka_err2str(code));
}

bool publisher_write(struct publisher *publisher, char origin[ORIGIN_SIZE], enum topic_kind kind,
                     const char *key, const json_t *value, struct error *error) {
    /* A handle that is held while the topic is looked up keeps its leaders; a later one waits for them. */
    char *name = topic_name(publisher->settings->namespace, kind);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(publisher->client, name, NULL);
    bool written = connection_prepare(publisher->client, publisher->settings, kind, error);
    if (written) {
        kafka_client_discard_errors(publisher->client);
        char *text = json_dumps(value, JSON_COMPACT);
        bool queued = rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY, text, strlen(text),
                                       key, strlen(key), NULL) == 0;
        rd_kafka_resp_err_t code = queued ? await_delivery(publisher, origin) : rd_kafka_last_error();
        written = !code || explain_refusal(publisher, code, name, strlen(text), error);
        free(text);
    }
    rd_kafka_topic_destroy(topic);
    free(name);
    return written;
}

bool publisher_cancel(struct publisher *publisher, const char *id, const char *origin, struct error *error) {
    json_t *request = cancel_record_new(id, origin);
    char place[ORIGIN_SIZE];
    bool written = publisher_write(publisher, place, TOPIC_CONTROL, id, request, error);
    json_decref(request);
    return written;
}
