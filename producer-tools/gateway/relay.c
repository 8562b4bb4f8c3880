#include "producer-tools/gateway/relay.h"

#include "base/log.h"
#include "base/memory.h"
#include "producer-tools/shared/session.h"

enum {
    MAX_UNSENT_BYTES = 64 << 20,
    MAX_UNSENT_RECORDS = 100000
};

struct relayed_job {
    struct relay *relay;
    struct client_job *job;
    struct stream_decoder decoder;
    struct watch *deadline_timer; /* the job may be with no worker, so the gateway ends its own wait */
    void (*on_event)(void *context, const struct job_event *event);
    void *context;
};

/* The worker blames the job's reply topic, which the client did not choose. */
static void blame_setup(struct error *error) {
    error->code = ERROR_INTERNAL;
    error_prefix(error, "a worker cannot answer this gateway");
    log_error("%s", error->message);
}

static void on_record(void *context, struct client_job *job, const struct stream_record *record,
                      bool is_fallback) {
    (void)context;
    struct relayed_job *relayed = job->context;
    struct stream_decoder *decoder = &relayed->decoder;
    struct delta delta = {0};
    struct job_event event = {.usage = &decoder->outcome.usage};
    event.delta = stream_decoder_add(decoder, record, &event.choice, &delta) ? &delta : NULL;
    event.outcome = decoder->rule.done ? &decoder->outcome : NULL;
    if (is_fallback && decoder->outcome.error.code != ERROR_NONE) {
        blame_setup(&decoder->outcome.error);
    }
    if (event.delta || event.outcome) {
        relayed->on_event(relayed->context, &event);
    }
    delta_free(&delta);
}

static int64_t now_ms(void *self) {
    const struct relay *relay = self;
    return producer_now_ms(relay->link.producer);
}

static void on_published(void *context, struct client_job *job, rd_kafka_resp_err_t refusal) {
    const struct relay *relay = context;
    struct relayed_job *relayed = job->context;
    if (refusal) {
        struct outcome outcome = {0};
        error_set(&outcome.error,
                  refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? ERROR_INVALID_REQUEST : ERROR_INTERNAL,
                  "Kafka refused the job for %s: %s", relay->link.topics[TOPIC_REQUESTS],
                  rd_kafka_err2str(refusal));
        relayed->on_event(relayed->context, &(struct job_event){.outcome = &outcome});
    }
}

static void on_lost(void *context, struct client_job *job) {
    (void)context;
    struct relayed_job *relayed = job->context;
    struct outcome outcome = {0};
    error_set(&outcome.error, ERROR_INTERNAL, "%s: send the request again", JOB_WAS_LOST);
    log_error("job %s: %s", job->id, JOB_WAS_LOST);
    relayed->on_event(relayed->context, &(struct job_event){.outcome = &outcome});
}

static void on_deadline(void *context) {
    struct relayed_job *relayed = context;
    struct outcome outcome = {0};
    error_set(&outcome.error, ERROR_DEADLINE_EXCEEDED, EXECUTOR_PAST_DEADLINE);
    relayed->on_event(relayed->context, &(struct job_event){.outcome = &outcome});
}

static void on_blind(void *context, const char *remedy) {
    (void)context;
    log_warning("a job that Kafka has lost would be waited for: %s", remedy);
}

static void *start(void *self, const struct job_spec *spec) {
    struct relay *relay = self;
    struct client_job *job = job_client_job(&relay->client, spec->id);
    struct relayed_job *relayed = memory_new(1, sizeof *relayed);
    *relayed = (struct relayed_job){
        .relay = relay, .job = job, .on_event = spec->on_event, .context = spec->context};
    if (spec->deadline_ms != 0) {
        relayed->deadline_timer = watch_timer(relay->link.loop, on_deadline, relayed);
        watch_schedule(relayed->deadline_timer, MAX(spec->deadline_ms - clock_monotonic_ms(), 0));
    }
    job->context = relayed;
    job->watched.arrived_ms = now_ms(relay);
    rd_kafka_headers_t *headers = rd_kafka_headers_new(2);
    rd_kafka_header_add(headers, "x-request-id", -1, spec->request_id, -1);
    if (spec->traceparent) {
        rd_kafka_header_add(headers, "traceparent", -1, spec->traceparent, -1);
    }
    job_client_publish(job, spec->body->text + 1, spec->body->length - 2, headers);
    return relayed;
}

static void release(void *handle) {
    struct relayed_job *relayed = handle;
    struct client_job *job = relayed->job;
    if (!relayed->decoder.model || job->has_twin) { /* only a worker's last record names one */
        job_client_cancel(&relayed->relay->link, job->outbox, job->id, NULL);
    }
    job_client_forget(job);
    watch_free(relayed->deadline_timer);
    stream_decoder_free(&relayed->decoder);
    free(relayed);
}

static const char *check_health(void *self) {
    (void)self;
    return NULL;
}

/* While the broker is unreachable, jobs wait here for it, up to a limit. */
static const char *check_open(void *self) {
    const struct relay *relay = self;
    struct unacknowledged unsent = producer_unacknowledged(relay->link.producer);
    if (unsent.bytes > MAX_UNSENT_BYTES || unsent.records > MAX_UNSENT_RECORDS) {
        return "Kafka is not taking the gateway's jobs";
    }
    if (reply_consumer_is_absent(&relay->client.replies)) {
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
    static const struct job_handler handler = {
        .on_record = on_record, .on_published = on_published, .on_lost = on_lost, .on_blind = on_blind};
    struct kafka_link *link = &relay->link;
    link->producer_options.rotates_requests = true;
    if (!kafka_link_open(link, error)) {
        return false;
    }
    rd_kafka_t *client = producer_client(link->producer);
    if (!session_connect(client, link->settings, error) ||
        !topics_ensure(client, link->settings->namespace, kinds, COUNT_OF(kinds), error) ||
        !job_client_open(&relay->client, link, &GATEWAY_REPLIES, &handler, relay, error) ||
        !reply_consumer_share(&relay->client.replies, NULL, -1, error)) {
        return false;
    }
    job_client_start(&relay->client);
    const struct feed_source source = {link->topics[TOPIC_MODELS], on_model_record, relay};
    relay->models = feed_new(link, &source, 1, error);
    return relay->models;
}

bool relay_is_connected(const struct relay *relay) {
    return feed_has_caught_up(relay->models) && reply_consumer_is_alive(&relay->client.replies);
}

bool relay_is_flushed(const struct relay *relay) {
    return producer_unacknowledged(relay->link.producer).records == 0;
}

void relay_close(struct relay *relay) {
    if (relay->models) {
        feed_free(relay->models);
    }
    job_client_close(&relay->client);
    kafka_link_close(&relay->link);
    registry_free(&relay->registry);
}
