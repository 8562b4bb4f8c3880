#include "producer-tools/gateway/relay.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "producer-tools/cancel_record.h"
#include "producer-tools/connection.h"
#include "transport/kafka/producer.h"

enum {
    MAX_UNSENT_BYTES = 64 << 20,
    MAX_UNSENT_RECORDS = 100000
};

struct relayed_job {
    struct relay *relay;
    char *id;
    struct outbox *outbox;
    struct reading reading;
    int64_t heard_ms; /* when it began, or last had a record */
    void (*on_news)(void *context, const struct job_news *news);
    void *context;
};

/* The worker blames the job's reply topic, which the client did not choose. */
static void blame_setup(struct error *error) {
    error->code = ERROR_INTERNAL;
    error_prefix(error, "a worker cannot answer this gateway");
    log_error("%s", error->message);
}

/* A job's id is random and published once, so it has one origin and its key alone names its stream. */
static void take_record(struct relay *relay, const rd_kafka_message_t *message, bool is_stray) {
    struct relayed_job *job = message->key ? map_get(&relay->jobs, message->key, message->key_len) : NULL;
    json_t *record = job ? json_loadb(message->payload, message->len, JSON_ALLOW_NUL, NULL) : NULL;
    if (!record) {
        return;
    }
    job->heard_ms = clock_monotonic_ms();
    struct delta delta = {0};
    struct job_news news = {0};
    news.delta = reading_add(&job->reading, record, &news.choice, &delta) ? &delta : NULL;
    news.outcome = job->reading.rule.done ? &job->reading.outcome : NULL;
    if (is_stray && job->reading.outcome.error.code != ERROR_NONE) {
        blame_setup(&job->reading.outcome.error);
    }
    if (news.delta || news.outcome) {
        job->on_news(job->context, &news);
    }
    delta_free(&delta);
    json_decref(record);
}

static void on_reply(void *relay, const rd_kafka_message_t *message) {
    take_record(relay, message, false);
}

static void on_stray(void *relay, const rd_kafka_message_t *message) {
    take_record(relay, message, true);
}

static void note_heard(void *earliest_ms, const void *key, size_t size, void *value) {
    (void)key;
    (void)size;
    const struct relayed_job *job = value;
    if (!job->reading.rule.done) {
        *(int64_t *)earliest_ms = MIN(*(int64_t *)earliest_ms, job->heard_ms);
    }
}

static int64_t longest_silence_ms(void *context) {
    const struct relay *relay = context;
    int64_t now_ms = clock_monotonic_ms();
    int64_t earliest_ms = now_ms;
    map_each(&relay->jobs, note_heard, &earliest_ms);
    return now_ms - earliest_ms;
}

static void on_published(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct relayed_job *job = context;
    if (refusal) {
        struct outcome outcome = {0};
        error_set(&outcome.error,
                  refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? ERROR_INVALID_REQUEST : ERROR_INTERNAL,
                  "Kafka refused the job for %s: %s", job->relay->link.topics[TOPIC_REQUESTS],
                  rd_kafka_err2str(refusal));
        job->on_news(job->context, &(struct job_news){.outcome = &outcome});
    }
}

static void *start(void *self, const struct job_order *order) {
    struct relay *relay = self;
    struct relayed_job *job = memory_new(1, sizeof *job);
    *job = (struct relayed_job){relay, memory_copy_text(order->id), .on_news = order->on_news,
                                .context = order->context};
    job->heard_ms = clock_monotonic_ms();
    job->outbox = outbox_new(relay->link.producer, on_published, job);
    map_put(&relay->jobs, job->id, strlen(job->id), job);

    struct buffer body = {0};
    buffer_format(&body, "{\"reply_topic\":\"%s\",\"reply_partition\":%d,", mailslot_topic(relay->mailslot),
                  mailslot_partition(relay->mailslot));
    buffer_append(&body, order->body->data + 1, order->body->length - 1);
    struct kafka_record record = {job->id, strlen(job->id), body.data, body.length, rd_kafka_headers_new(2)};
    rd_kafka_header_add(record.headers, "x-request-id", -1, order->request_id, -1);
    if (order->traceparent) {
        rd_kafka_header_add(record.headers, "traceparent", -1, order->traceparent, -1);
    }
    outbox_send(job->outbox, relay->link.topics[TOPIC_REQUESTS], RD_KAFKA_PARTITION_UA, &record);
    rd_kafka_headers_destroy(record.headers);
    buffer_free(&body);
    return job;
}

static void release(void *handle) {
    struct relayed_job *job = handle;
    if (!job->reading.model) { /* only a worker's last record names one */
        json_t *record = cancel_record_new(job->id, NULL);
        char *cancel = json_dumps(record, JSON_COMPACT);
        json_decref(record);
        outbox_send(job->outbox, job->relay->link.topics[TOPIC_CONTROL], RD_KAFKA_PARTITION_UA,
                    &(struct kafka_record){job->id, strlen(job->id), cancel, strlen(cancel)});
        free(cancel);
    }
    outbox_close(job->outbox);
    map_remove(&job->relay->jobs, job->id, strlen(job->id));
    reading_free(&job->reading);
    free(job->id);
    free(job);
}

static const char *check_health(void *self) {
    (void)self;
    return NULL;
}

/* While the broker is away, jobs wait here for it, up to a limit. */
static const char *check_open(void *self) {
    const struct relay *relay = self;
    struct unacknowledged unsent = producer_unacknowledged(relay->link.producer);
    if (unsent.bytes > MAX_UNSENT_BYTES || unsent.records > MAX_UNSENT_RECORDS) {
        return "Kafka is not taking the gateway's jobs";
    }
    return feed_has_caught_up(relay->models) ? NULL : "the gateway is starting";
}

static const char *check_served(void *self) {
    const struct relay *relay = self;
    if (!relay_is_connected(relay)) {
        return "Kafka does not answer";
    }
    for (size_t i = 0; i < relay->registry.count; i++) {
        const struct registry_name *model = registry_base(registry_follow(relay->registry.names[i]));
        if (model && registry_is_served(model, clock_unix_ms())) {
            return NULL;
        }
    }
    return "no model has a live worker";
}

static void list_models(void *self, json_t *names) {
    const struct relay *relay = self;
    for (size_t i = 0; i < relay->registry.count; i++) {
        if (registry_follow(relay->registry.names[i])) {
            json_array_append_new(names, json_string(relay->registry.names[i]->text));
        }
    }
}

static const char *resolve_model(void *self, const char *name, struct error *error) {
    const struct relay *relay = self;
    int64_t now_ms = clock_unix_ms();
    const struct registry_name *model = registry_resolve(&relay->registry, name, now_ms);
    if (!model) {
        registry_explain_missing(&relay->registry, name, now_ms, error);
    }
    return model ? model->text : NULL;
}

const struct runner_ops RELAY_RUNNER_OPS = {
    .check_health = check_health,
    .check_open = check_open,
    .check_served = check_served,
    .list_models = list_models,
    .resolve_model = resolve_model,
    .start = start,
    .release = release,
};

static void on_model_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct relay *relay = context;
    if (registry_apply(&relay->registry, value, length, timestamp_ms) == STORED_NEWER) {
        log_warning("a later version of Sluice has written to %s: upgrade this gateway",
                    relay->link.topics[TOPIC_MODELS]);
    }
}

bool relay_open(struct relay *relay, struct error *error) {
    static const enum topic_kind others[] = {TOPIC_CONTROL, TOPIC_MODELS, TOPIC_TOKENS};
    struct kafka_link *link = &relay->link;
    if (!kafka_link_open(link, error)) {
        return false;
    }
    rd_kafka_t *client = producer_client(link->producer);
    relay->requests = connection_open_requests(client, link->settings->namespace);
    if (!connection_prepare(client, link->settings, TOPIC_REQUESTS, error) ||
        !topics_ensure(client, link->settings->namespace, others, COUNT_OF(others), error)) {
        return false;
    }
    relay->mailslot = mailslot_new(link, on_reply, relay, error);
    relay->strays = relay->mailslot ? strays_new(link, longest_silence_ms, on_stray, relay, error) : NULL;
    if (relay->strays) {
        const struct feed_source source = {link->topics[TOPIC_MODELS], on_model_record, relay};
        relay->models = feed_new(link, &source, 1, error);
    }
    return relay->models;
}

bool relay_is_connected(const struct relay *relay) {
    return feed_has_caught_up(relay->models) && mailslot_is_working(relay->mailslot);
}

bool relay_is_flushed(const struct relay *relay) {
    return producer_unacknowledged(relay->link.producer).records == 0;
}

void relay_close(struct relay *relay) {
    if (relay->models) {
        feed_free(relay->models);
    }
    mailslot_free(relay->mailslot);
    strays_free(relay->strays);
    if (relay->requests) {
        rd_kafka_topic_destroy(relay->requests);
    }
    kafka_link_close(&relay->link);
    registry_free(&relay->registry);
    map_free(&relay->jobs, NULL);
}
