#include "producer-tools/shared/bulk_client.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/namespace.h"
#include "protocol/fields.h"

enum {
    NAME_RANDOM_BYTES = 8,
    ID_SIZE = RUN_NAME_SIZE + 24,
    MAX_UNSENT_BYTES = 16 << 20,
};

void bulk_client_random_name(char name[RUN_NAME_SIZE], const char *kind) {
    char *ending = random_id_new("-", NAME_RANDOM_BYTES);
    snprintf(name, RUN_NAME_SIZE, "%s%s", kind, ending);
    free(ending);
}

void bulk_client_reserve_fields(json_t *overrides) {
    for (const char *const *name = JOB_ADDRESS_FIELDS; *name; name++) {
        json_object_set_new(overrides, *name, json_null());
    }
}

static void on_record(void *context, struct client_job *job, const struct stream_record *record,
                      bool is_fallback) {
    (void)is_fallback;
    struct bulk_client *client = context;
    if (!client->is_ending) {
        client->handler->on_record(client->context, bulk_client_number(client, job->id), record);
    }
}

/* Any refusal but for the size would hold for every other job too. */
static void on_published(void *context, struct client_job *job, rd_kafka_resp_err_t refusal) {
    struct bulk_client *client = context;
    struct error error;
    if (refusal && refusal != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        session_explain_refusal(&client->session, TOPIC_REQUESTS, refusal, &error);
        kafka_link_fail(&client->session.link, &error);
    } else if (refusal && !client->is_ending) {
        error_set(&error, ERROR_INVALID_REQUEST,
                  "the job has %zu bytes, more than the max.message.bytes of %s", job->size,
                  client->session.link.topics[TOPIC_REQUESTS]);
        client->handler->on_refused(client->context, bulk_client_number(client, job->id), &error);
    }
}

static void on_lost(void *context, struct client_job *job) {
    struct bulk_client *client = context;
    if (!client->is_ending) {
        client->handler->on_lost(client->context, bulk_client_number(client, job->id));
    }
}

static void on_blind(void *context, const char *remedy) {
    (void)context;
    console_note("warning: a job that Kafka has lost would be waited for: %s", remedy);
}

bool bulk_client_open(struct bulk_client *client, const struct bulk_settings *settings, struct error *error) {
    static const enum topic_kind kinds[] = {TOPIC_REQUESTS, TOPIC_CONTROL, TOPIC_TOKENS};
    static const struct job_handler handler = {
        .on_record = on_record,
        .on_published = on_published,
        .on_lost = on_lost,
        .on_blind = on_blind,
        .is_bulk = true,
    };
    const struct producer_options options = {.linger_ms = settings->linger_ms,
                                             .is_quiet = true,
                                             .waits_for_topics = true,
                                             .rotates_requests = true};
    client->prefix = memory_format("%s-", settings->name);
    client->handler = settings->handler;
    client->context = settings->context;
    struct session *session = &client->session;
    const char *namespace = settings->kafka->namespace;
    return session_open(session, settings->kafka, &options, error) &&
           namespace_await(session_client(session), namespace, 0, error) &&
           topics_ensure(session_client(session), namespace, kinds, COUNT_OF(kinds), error) &&
           job_client_open(&client->jobs, &session->link, &BATCH_REPLIES, &handler, client, error) &&
           reply_consumer_share(&client->jobs.replies, client->prefix, settings->reply_partition, error);
}

void bulk_client_close(struct bulk_client *client) {
    job_client_close(&client->jobs);
    session_close(&client->session);
    free(client->prefix);
}

struct client_job *bulk_client_job(struct bulk_client *client, int64_t number) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, client->prefix, number);
    return job_client_job(&client->jobs, id);
}

int64_t bulk_client_number(const struct bulk_client *client, const char *id) {
    return strtoll(id + strlen(client->prefix), NULL, 10);
}

bool bulk_client_has_room(const struct bulk_client *client) {
    return producer_unacknowledged(client->session.link.producer).bytes < MAX_UNSENT_BYTES &&
           !reply_consumer_is_absent(&client->jobs.replies);
}

void bulk_client_publish(struct bulk_client *client, int64_t number, const struct buffer *members) {
    struct client_job *job = bulk_client_job(client, number);
    struct buffer all = {0};
    buffer_format(&all, "\"id\":\"%s\"", job->id);
    buffer_append(&all, buffer_text(members), members->length);
    job_client_publish(job, all.data, all.length, NULL);
    buffer_free(&all);
}

void bulk_client_cancel(struct bulk_client *client, int64_t number) {
    job_client_cancel(&client->session.link, client->session.outbox, bulk_client_job(client, number)->id,
                      NULL);
}

bool bulk_client_is_flushed(const struct bulk_client *client) {
    return producer_unacknowledged(client->session.link.producer).records == 0;
}

bool bulk_client_finish(struct bulk_client *client, int timeout_ms, struct error *error) {
    struct session *session = &client->session;
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    client->is_ending = true;
    while (!bulk_client_is_flushed(client)) {
        if (clock_monotonic_ms() > deadline_ms) {
            return error_set(error, ERROR_SETUP, "Kafka at %s does not answer",
                             session->link.settings->brokers);
        }
        if (!session_step(session, error)) {
            return false;
        }
    }
    return !session->refusal || session_explain_refusal(session, TOPIC_CONTROL, session->refusal, error);
}

void bulk_client_note_silence(const struct bulk_client *client) {
    if (reply_consumer_is_connected(&client->jobs.replies)) {
        console_note("waiting for a worker to answer on %s; sluice top shows the workers and their queues",
                     client->jobs.replies.topic);
    } else {
        console_note("waiting for Kafka at %s", client->session.link.settings->brokers);
    }
}
