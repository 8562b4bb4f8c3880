#include "producer-tools/gateway/queue.h"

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

struct queued_job {
    struct queue *queue;
    char *id;
    struct outbox *outbox;
    struct reading reading;
    void (*on_news)(void *context, const struct job_news *news);
    void *context;
};

/* A job's id is random and published once, so it has one origin and its key alone names its stream. */
static void on_reply(void *context, const rd_kafka_message_t *message) {
    struct queue *queue = context;
    struct queued_job *job = message->key ? map_get(&queue->jobs, message->key, message->key_len) : NULL;
    json_t *record = job ? json_loadb(message->payload, message->len, JSON_ALLOW_NUL, NULL) : NULL;
    if (!record) {
        return;
    }
    struct delta delta = {0};
    struct job_news news = {0};
    news.delta = reading_add(&job->reading, record, &news.choice, &delta) ? &delta : NULL;
    news.outcome = job->reading.rule.done ? &job->reading.outcome : NULL;
    if (news.delta || news.outcome) {
        job->on_news(job->context, &news);
    }
    delta_free(&delta);
    json_decref(record);
}

static void on_published(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct queued_job *job = context;
    if (refusal) {
        struct outcome outcome = {0};
        error_set(&outcome.error,
                  refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? ERROR_INVALID_REQUEST : ERROR_INTERNAL,
                  "Kafka refused the job for %s: %s", job->queue->link.topics[TOPIC_REQUESTS],
                  rd_kafka_err2str(refusal));
        job->on_news(job->context, &(struct job_news){.outcome = &outcome});
    }
}

static void *start(void *self, const struct job_order *order) {
    struct queue *queue = self;
    struct queued_job *job = memory_new(1, sizeof *job);
    *job = (struct queued_job){queue, memory_copy_text(order->id), .on_news = order->on_news,
                               .context = order->context};
    job->outbox = outbox_new(queue->link.producer, on_published, job);
    map_put(&queue->jobs, job->id, strlen(job->id), job);

    struct buffer body = {0};
    buffer_format(&body, "{\"reply_topic\":\"%s\",\"reply_partition\":%d,", mailslot_topic(queue->mailslot),
                  mailslot_partition(queue->mailslot));
    buffer_append(&body, order->body->data + 1, order->body->length - 1);
    struct kafka_record record = {job->id, strlen(job->id), body.data, body.length, rd_kafka_headers_new(2)};
    rd_kafka_header_add(record.headers, "x-request-id", -1, order->request_id, -1);
    if (order->traceparent) {
        rd_kafka_header_add(record.headers, "traceparent", -1, order->traceparent, -1);
    }
    outbox_send(job->outbox, queue->link.topics[TOPIC_REQUESTS], RD_KAFKA_PARTITION_UA, &record);
    rd_kafka_headers_destroy(record.headers);
    buffer_free(&body);
    return job;
}

static void release(void *handle) {
    struct queued_job *job = handle;
    if (!job->reading.model) { /* only a worker's last record names one */
        json_t *record = cancel_record_new(job->id, NULL);
        char *cancel = json_dumps(record, JSON_COMPACT);
        json_decref(record);
        outbox_send(job->outbox, job->queue->link.topics[TOPIC_CONTROL], RD_KAFKA_PARTITION_UA,
                    &(struct kafka_record){job->id, strlen(job->id), cancel, strlen(cancel)});
        free(cancel);
    }
    outbox_close(job->outbox);
    map_remove(&job->queue->jobs, job->id, strlen(job->id));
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
    const struct queue *queue = self;
    struct unacknowledged unsent = producer_unacknowledged(queue->link.producer);
    if (unsent.bytes > MAX_UNSENT_BYTES || unsent.records > MAX_UNSENT_RECORDS) {
        return "Kafka is not taking the gateway's jobs";
    }
    return feed_has_caught_up(queue->models) ? NULL : "the gateway is starting";
}

static const char *check_served(void *self) {
    const struct queue *queue = self;
    if (!queue_is_connected(queue)) {
        return "Kafka does not answer";
    }
    for (size_t i = 0; i < queue->registry.count; i++) {
        const struct registry_name *model = registry_base(registry_follow(queue->registry.names[i]));
        if (model && registry_is_served(model, clock_unix_ms())) {
            return NULL;
        }
    }
    return "no model has a live worker";
}

static void list_models(void *self, json_t *names) {
    const struct queue *queue = self;
    for (size_t i = 0; i < queue->registry.count; i++) {
        if (registry_follow(queue->registry.names[i])) {
            json_array_append_new(names, json_string(queue->registry.names[i]->text));
        }
    }
}

static const char *resolve_model(void *self, const char *name, struct error *error) {
    const struct queue *queue = self;
    int64_t now_ms = clock_unix_ms();
    const struct registry_name *model = registry_resolve(&queue->registry, name, now_ms);
    if (!model) {
        registry_explain_missing(&queue->registry, name, now_ms, error);
    }
    return model ? model->text : NULL;
}

const struct runner_ops QUEUE_RUNNER_OPS = {
    .check_health = check_health,
    .check_open = check_open,
    .check_served = check_served,
    .list_models = list_models,
    .resolve_model = resolve_model,
    .start = start,
    .release = release,
};

static void on_model_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct queue *queue = context;
    if (registry_apply(&queue->registry, value, length, timestamp_ms) == STORED_NEWER) {
        log_warning("a later version of Sluice has written to %s: upgrade this gateway",
                    queue->link.topics[TOPIC_MODELS]);
    }
}

bool queue_open(struct queue *queue, struct error *error) {
    static const enum topic_kind others[] = {TOPIC_CONTROL, TOPIC_MODELS};
    struct kafka_link *link = &queue->link;
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        link->topics[kind] = topic_name(link->settings->namespace, kind);
    }
    link->producer = producer_new(link, error);
    if (!link->producer ||
        !connection_prepare(producer_client(link->producer), link->settings, TOPIC_REQUESTS, error) ||
        !topics_ensure(producer_client(link->producer), link->settings->namespace, others, COUNT_OF(others),
                       error)) {
        return false;
    }
    queue->mailslot = mailslot_new(link, on_reply, queue, error);
    if (queue->mailslot) {
        const struct feed_source source = {link->topics[TOPIC_MODELS], on_model_record, queue};
        queue->models = feed_new(link, &source, 1, error);
    }
    return queue->models;
}

bool queue_is_connected(const struct queue *queue) {
    return feed_has_caught_up(queue->models) && mailslot_is_working(queue->mailslot);
}

bool queue_is_flushed(const struct queue *queue) {
    return producer_unacknowledged(queue->link.producer).records == 0;
}

void queue_close(struct queue *queue) {
    if (queue->models) {
        feed_free(queue->models);
    }
    mailslot_free(queue->mailslot);
    if (queue->link.producer) {
        producer_free(queue->link.producer);
    }
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        free(queue->link.topics[kind]);
    }
    registry_free(&queue->registry);
    map_free(&queue->jobs, NULL);
}
