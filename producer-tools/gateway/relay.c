#include "producer-tools/gateway/relay.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/wide_json.h"
#include "kafka/producer.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/cancel_record.h"

enum {
    LOSS_POLL_MS = 250,
    MAX_UNSENT_BYTES = 64 << 20,
    MAX_UNSENT_RECORDS = 100000
};

struct relayed_job {
    struct relay *relay;
    char *id;
    struct outbox *outbox;
    struct stream_decoder stream_decoder;
    char origin[ORIGIN_SIZE]; /* of its first record */
    bool has_twin;
    struct watched_job watched;
    void (*on_event)(void *context, const struct job_event *event);
    void *context;
};

/* The worker blames the job's reply topic, which the client did not choose. */
static void blame_setup(struct error *error) {
    error->code = ERROR_INTERNAL;
    error_prefix(error, "a worker cannot answer this gateway");
    log_error("%s", error->message);
}

/* A producer that has failed leaves it unknown whether a job was stored, so Kafka may have it twice. */
static bool is_of_first_stream(struct relayed_job *job, const json_t *record) {
    const char *origin = json_string_value(json_object_get(record, "origin"));
    if (origin && !job->origin[0]) {
        snprintf(job->origin, sizeof job->origin, "%s", origin);
    }
    bool is_first = origin && strcmp(origin, job->origin) == 0;
    job->has_twin |= origin && !is_first;
    return is_first;
}

static void take_record(struct relay *relay, const rd_kafka_message_t *message, bool is_fallback) {
    struct relayed_job *job = message->key ? map_get(&relay->jobs, message->key, message->key_len) : NULL;
    json_t *record = job ? wide_json_load(message->payload, message->len, JSON_ALLOW_NUL, NULL) : NULL;
    if (!record || !is_of_first_stream(job, record)) {
        json_decref(record);
        return;
    }
    job->watched.heard_ms = clock_monotonic_ms();
    struct delta delta = {0};
    struct job_event event = {.usage = &job->stream_decoder.outcome.usage};
    event.delta = stream_decoder_add(&job->stream_decoder, record, &event.choice, &delta) ? &delta : NULL;
    event.outcome = job->stream_decoder.rule.done ? &job->stream_decoder.outcome : NULL;
    if (is_fallback && job->stream_decoder.outcome.error.code != ERROR_NONE) {
        blame_setup(&job->stream_decoder.outcome.error);
    }
    if (event.delta || event.outcome) {
        job->on_event(job->context, &event);
    }
    delta_free(&delta);
    json_decref(record);
}

static void on_reply(void *relay, const rd_kafka_message_t *message) {
    take_record(relay, message, false);
}

static void on_fallback(void *relay, const rd_kafka_message_t *message) {
    take_record(relay, message, true);
}

static void note_heard(void *earliest_ms, const void *key, size_t size, void *value) {
    (void)key;
    (void)size;
    const struct relayed_job *job = value;
    if (!job->stream_decoder.rule.done) {
        *(int64_t *)earliest_ms = MIN(*(int64_t *)earliest_ms, job->watched.heard_ms);
    }
}

static int64_t longest_silence_ms(void *context) {
    const struct relay *relay = context;
    int64_t present_ms = clock_monotonic_ms();
    int64_t earliest_ms = present_ms;
    map_each(&relay->jobs, note_heard, &earliest_ms);
    return present_ms - earliest_ms;
}

static int64_t now_ms(void *self) {
    const struct relay *relay = self;
    return producer_now_ms(relay->link.producer);
}

static void on_published(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct relayed_job *job = context;
    if (refusal) {
        struct outcome outcome = {0};
        error_set(&outcome.error,
                  refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? ERROR_INVALID_REQUEST : ERROR_INTERNAL,
                  "Kafka refused the job for %s: %s", job->relay->link.topics[TOPIC_REQUESTS],
                  rd_kafka_err2str(refusal));
        job->on_event(job->context, &(struct job_event){.outcome = &outcome});
        return;
    }
    job->watched.offset = offset;
    loss_watch_add(job->relay->losses, &job->watched);
}

static bool has_read_until(void *context, int64_t when_ms) {
    struct relay *relay = context;
    return reply_consumer_has_read_until(relay->reply_consumer, when_ms);
}

static void on_lost(void *context, struct watched_job *watched) {
    (void)context;
    struct relayed_job *job = watched->context;
    struct outcome outcome = {0};
    error_set(&outcome.error, ERROR_INTERNAL, "%s: send the request again", JOB_WAS_LOST);
    log_error("job %s: %s", job->id, JOB_WAS_LOST);
    job->on_event(job->context, &(struct job_event){.outcome = &outcome});
}

static void on_blind(void *context, const char *remedy) {
    (void)context;
    log_warning("a job that Kafka has lost would be waited for: %s", remedy);
}

static void poll_losses(void *context) {
    struct relay *relay = context;
    loss_watch_poll(relay->losses);
}

static void *start(void *self, const struct job_spec *spec) {
    struct relay *relay = self;
    struct relayed_job *job = memory_new(1, sizeof *job);
    *job = (struct relayed_job){relay, memory_copy_text(spec->id), .on_event = spec->on_event,
                                .context = spec->context};
    job->watched = (struct watched_job){
        .context = job, .partition = -1, .arrived_ms = now_ms(job->relay), .heard_ms = clock_monotonic_ms()};
    job->outbox = outbox_new(relay->link.producer, on_published, job);
    map_put(&relay->jobs, job->id, strlen(job->id), job);

    struct buffer body = {0};
    buffer_format(&body, "{\"reply_topic\":\"%s\",\"reply_partition\":%d,",
                  reply_consumer_topic(relay->reply_consumer),
                  reply_consumer_partition(relay->reply_consumer));
    buffer_append(&body, spec->body->text + 1, spec->body->length - 1);
    struct kafka_record record = {job->id, strlen(job->id), body.data, body.length, rd_kafka_headers_new(2)};
    rd_kafka_header_add(record.headers, "x-request-id", -1, spec->request_id, -1);
    if (spec->traceparent) {
        rd_kafka_header_add(record.headers, "traceparent", -1, spec->traceparent, -1);
    }
    outbox_send(job->outbox, relay->link.topics[TOPIC_REQUESTS], RD_KAFKA_PARTITION_UA, &record);
    rd_kafka_headers_destroy(record.headers);
    buffer_free(&body);
    return job;
}

static void release(void *handle) {
    struct relayed_job *job = handle;
    if (!job->stream_decoder.model || job->has_twin) { /* only a worker's last record names one */
        json_t *record = cancel_record_new(job->id, NULL);
        char *cancel = json_dumps(record, JSON_COMPACT);
        json_decref(record);
        outbox_send(job->outbox, job->relay->link.topics[TOPIC_CONTROL], RD_KAFKA_PARTITION_UA,
                    &(struct kafka_record){job->id, strlen(job->id), cancel, strlen(cancel)});
        free(cancel);
    }
    loss_watch_remove(&job->watched);
    outbox_close(job->outbox);
    map_remove(&job->relay->jobs, job->id, strlen(job->id));
    stream_decoder_free(&job->stream_decoder);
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
    if (reply_consumer_is_absent(relay->reply_consumer)) {
        return "the gateway's reply topic has been deleted";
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
        if (model && registry_is_served(model, now_ms(self))) {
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
    const struct registry_name *model = registry_resolve(&relay->registry, name, now_ms(self));
    if (!model) {
        registry_explain_missing(&relay->registry, name, now_ms(self), error);
    }
    return model ? model->text : NULL;
}

const struct executor_ops RELAY_EXECUTOR_OPS = {
    .check_health = check_health,
    .check_open = check_open,
    .check_served = check_served,
    .list_models = list_models,
    .resolve_model = resolve_model,
    .start = start,
    .release = release,
    .now_ms = now_ms,
};

static void on_model_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct relay *relay = context;
    if (registry_apply(&relay->registry, value, length, timestamp_ms) == STORED_NEWER) {
        log_warning("a later version of Sluice has written to %s: upgrade this gateway",
                    relay->link.topics[TOPIC_MODELS]);
    }
}

bool relay_open(struct relay *relay, struct error *error) {
    static const enum topic_kind kinds[] = {TOPIC_REQUESTS, TOPIC_CONTROL, TOPIC_MODELS, TOPIC_TOKENS};
    static const struct loss_handler handler = {
        .has_read_until = has_read_until, .on_lost = on_lost, .on_blind = on_blind};
    struct kafka_link *link = &relay->link;
    if (!kafka_link_open(link, error)) {
        return false;
    }
    rd_kafka_t *client = producer_client(link->producer);
    relay->requests = connection_open_requests(client, link->settings->namespace);
    if (!connection_open(client, link->settings, error) ||
        !topics_ensure(client, link->settings->namespace, kinds, COUNT_OF(kinds), error)) {
        return false;
    }
    relay->losses = loss_watch_new(link->settings, &handler, relay);
    relay->loss_timer = watch_interval(link->loop, LOSS_POLL_MS, poll_losses, relay);
    relay->reply_consumer = reply_consumer_new(link, on_reply, relay, error);
    relay->fallback_poller = relay->reply_consumer
                                 ? fallback_poller_new(link, longest_silence_ms, on_fallback, relay, error)
                                 : NULL;
    if (relay->fallback_poller) {
        const struct feed_source source = {link->topics[TOPIC_MODELS], on_model_record, relay};
        relay->models = feed_new(link, &source, 1, error);
    }
    return relay->models;
}

bool relay_is_connected(const struct relay *relay) {
    return feed_has_caught_up(relay->models) && reply_consumer_is_working(relay->reply_consumer);
}

bool relay_is_flushed(const struct relay *relay) {
    return producer_unacknowledged(relay->link.producer).records == 0;
}

void relay_close(struct relay *relay) {
    if (relay->models) {
        feed_free(relay->models);
    }
    watch_free(relay->loss_timer);
    loss_watch_free(relay->losses);
    reply_consumer_free(relay->reply_consumer);
    fallback_poller_free(relay->fallback_poller);
    if (relay->requests) {
        rd_kafka_topic_destroy(relay->requests);
    }
    kafka_link_close(&relay->link);
    registry_free(&relay->registry);
    map_free(&relay->jobs, NULL);
}
