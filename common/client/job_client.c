#include "client/job_client.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "client/timeouts.h"
#include "kafka/log_reader.h"
#include "protocol/json_text.h"

enum {
    POLL_MS = 100,
    CLOCK_MARGIN_MS = 10000, /* for brokers whose clocks differ, and records that reached us late */
    NUMBER_SIZE = 24
};

/* On a bulk client's jobs: an offset of the reply partition that the stream cannot come before. */
static const char REPLY_OFFSET_HEADER[] = "sluice-reply-offset";

/* The first such text in a job is ours, since the job's own members follow. */
static const char PARTITION_MEMBER[] = "\"reply_partition\":";

static void lose(struct client_job *job) {
    loss_watch_remove(&job->watched);
    job->origin[0] = '\0';
    job->client->handler->on_lost(job->client->context, job);
}

static void watch_job(struct client_job *job, int32_t partition, int64_t offset, int64_t arrived_ms,
                      bool in_doubt) {
    job->watched.partition = partition;
    job->watched.offset = offset;
    job->watched.arrived_ms = arrived_ms;
    job->watched.in_doubt = in_doubt;
    loss_watch_add(job->client->losses, &job->watched);
}

static bool is_of_latest_copy(const struct client_job *job, const struct stream_record *record) {
    char origin[ORIGIN_SIZE];
    kafka_record_origin(origin, job->watched.partition, job->watched.offset);
    return job->watched.is_watched && (job->watched.offset < 0 || strcmp(origin, record->origin) == 0);
}

/* A producer that has failed leaves it unknown whether a job was stored, so Kafka may have it twice. */
static bool is_of_chosen_stream(struct client_job *job, const struct stream_record *record) {
    if (job->dropped_origin[0] && strcmp(record->origin, job->dropped_origin) == 0) {
        return false;
    }
    if (!job->origin[0]) {
        snprintf(job->origin, sizeof job->origin, "%s", record->origin);
    }
    bool is_chosen = strcmp(record->origin, job->origin) == 0;
    job->has_twin |= !is_chosen;
    return is_chosen;
}

static void take_record(struct client_job *job, const struct stream_record *record, bool is_fallback) {
    struct job_client *client = job->client;
    if (is_fallback && client->handler->is_bulk) {
        if (!record->done || !is_of_latest_copy(job, record)) {
            return;
        }
        if (!job->has_fallen_back) {
            job->has_fallen_back = true;
            lose(job);
            return;
        }
    } else {
        client->heard_ms = clock_monotonic_ms();
    }
    if (is_of_chosen_stream(job, record)) {
        job->watched.heard_ms = clock_monotonic_ms();
        client->handler->on_record(client->context, job, record, is_fallback);
    }
}

/* Looking at the key first spares the parsing of other clients' records. */
static void on_reply(void *context, const struct kafka_message *message, bool is_fallback) {
    struct job_client *client = context;
    const struct kafka_record *reply = &message->record;
    struct client_job *job = reply->key ? map_get(&client->jobs, reply->key, reply->key_length) : NULL;
    struct stream_record record;
    if (job && stream_record_read(&record, reply->value, reply->value_length)) {
        take_record(job, &record, is_fallback);
        stream_record_free(&record);
    }
}

static bool has_read_until(void *context, int64_t when_ms) {
    struct job_client *client = context;
    return reply_consumer_has_read_until(&client->replies, when_ms);
}

static void on_lost(void *context, struct watched_job *watched) {
    (void)context;
    lose(watched->context);
}

static void on_blind(void *context, const char *remedy) {
    struct job_client *client = context;
    if (client->handler->on_blind) {
        client->handler->on_blind(client->context, remedy);
    }
}

static void note_heard(void *earliest_ms, const void *key, size_t size, void *value) {
    (void)key;
    (void)size;
    const struct client_job *job = value;
    *(int64_t *)earliest_ms = MIN(*(int64_t *)earliest_ms, job->watched.heard_ms);
}

static void read_fallback_if_silent(struct job_client *client) {
    int64_t now_ms = clock_monotonic_ms();
    int64_t earliest_ms = now_ms;
    if (!client->handler->is_bulk || now_ms - client->heard_ms > SILENCE_MS) {
        map_each(&client->jobs, note_heard, &earliest_ms);
    }
    int64_t silence_ms = now_ms - earliest_ms;
    if (silence_ms <= SILENCE_MS) {
        reply_consumer_stop_fallback(&client->replies);
        return;
    }
    int64_t since_ms = producer_now_ms(client->link->producer) - silence_ms - CLOCK_MARGIN_MS;
    reply_consumer_read_fallback(&client->replies,
                                 client->recalled_since_ms ? client->recalled_since_ms : since_ms);
}

static void poll_jobs(void *context) {
    struct job_client *client = context;
    loss_watch_poll(client->losses);
    if (client->replies.topic) {
        read_fallback_if_silent(client);
    }
}

bool job_client_open(struct job_client *client, const struct kafka_link *link,
                     const struct reply_topic *shared, const struct job_handler *handler, void *context,
                     struct error *error) {
    static const struct loss_handler loss_handler = {
        .has_read_until = has_read_until, .on_lost = on_lost, .on_blind = on_blind};
    *client = (struct job_client){.link = link, .handler = handler, .context = context};
    client->losses = loss_watch_new(link->settings, &loss_handler, client);
    return reply_consumer_open(&client->replies, link, shared, on_reply, client, error);
}

static void free_job(void *argument) {
    struct client_job *job = argument;
    loss_watch_remove(&job->watched);
    outbox_close(job->outbox);
    free(job->id);
    free(job);
}

void job_client_close(struct job_client *client) {
    watch_free(client->timer);
    map_free(&client->jobs, free_job);
    loss_watch_free(client->losses);
    reply_consumer_close(&client->replies);
}

void job_client_start(struct job_client *client) {
    client->heard_ms = clock_monotonic_ms();
    client->timer = watch_interval(client->link->loop, POLL_MS, poll_jobs, client);
    consumer_start(client->replies.consumer);
}

struct client_job *job_client_job(struct job_client *client, const char *id) {
    struct client_job *job = map_get(&client->jobs, id, strlen(id));
    if (!job) {
        job = memory_new(1, sizeof *job);
        *job = (struct client_job){.id = memory_copy_text(id), .client = client};
        job->watched = (struct watched_job){.context = job, .heard_ms = clock_monotonic_ms()};
        map_put(&client->jobs, id, strlen(id), job);
    }
    return job;
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct client_job *job = context;
    struct job_client *client = job->client;
    if (!refusal) {
        struct receipt receipt = producer_receipt(client->link->producer);
        client->latest_arrival_ms = receipt.timestamp_ms;
        watch_job(job, receipt.partition, offset,
                  receipt.has_broker_time ? receipt.timestamp_ms : job->watched.arrived_ms, false);
    }
    client->handler->on_published(client->context, job, refusal);
}

void job_client_publish(struct client_job *job, const char *members, size_t length,
                        rd_kafka_headers_t *headers) {
    const struct job_client *client = job->client;
    const struct reply_consumer *replies = &client->replies;
    struct buffer body = {0};
    buffer_append_text(&body, "{");
    if (replies->topic) {
        buffer_format(&body, "\"reply_topic\":\"%s\",%s%" PRId32 ",", replies->topic, PARTITION_MEMBER,
                      replies->partition);
    }
    buffer_append(&body, members, length);
    buffer_append_text(&body, "}");
    if (client->handler->is_bulk) {
        char offset[NUMBER_SIZE];
        snprintf(offset, sizeof offset, "%" PRId64, reply_consumer_offset(replies));
        headers = headers ? headers : rd_kafka_headers_new(1);
        rd_kafka_header_add(headers, REPLY_OFFSET_HEADER, -1, offset, -1);
    }
    loss_watch_remove(&job->watched);
    job->size = body.length;
    job->outbox = job->outbox ? job->outbox : outbox_new(client->link->producer, on_delivery, job);
    outbox_send(job->outbox, client->link->topics[TOPIC_REQUESTS], RD_KAFKA_PARTITION_UA,
                &(struct kafka_record){job->id, strlen(job->id), body.data, body.length, headers});
    if (headers) {
        rd_kafka_headers_destroy(headers);
    }
    buffer_free(&body);
}

void job_client_presume(struct client_job *job) {
    watch_job(job, -1, -1, job->client->recalled_since_ms, true);
}

bool job_client_drop_stream(struct client_job *job) {
    if (job->dropped_origin[0]) {
        return false;
    }
    memcpy(job->dropped_origin, job->origin, ORIGIN_SIZE);
    job->origin[0] = '\0';
    return true;
}

void job_client_forget(struct client_job *job) {
    map_remove(&job->client->jobs, job->id, strlen(job->id));
    free_job(job);
}

void job_client_cancel(const struct kafka_link *link, struct outbox *outbox, const char *id,
                       const char *origin) {
    json_t *cancel = json_pack("{s:s, s:s*}", "cancel", id, "origin", origin);
    struct buffer value = {0};
    json_text_append(&value, cancel);
    outbox_send(outbox, link->topics[TOPIC_CONTROL], RD_KAFKA_PARTITION_UA,
                &(struct kafka_record){id, strlen(id), value.data, value.length});
    buffer_free(&value);
    json_decref(cancel);
}

int64_t job_client_since_ms(const struct job_client *client) {
    return MAX(client->latest_arrival_ms - BROKER_SKEW_MS, 0);
}

struct recall {
    struct job_client *client;
    const char *prefix;
    bool (*adopt)(void *context, const char *id);
    void *context;
};

static int64_t read_number(const void *digits, size_t length) {
    char text[NUMBER_SIZE] = "";
    memcpy(text, digits, MIN(length, sizeof text - 1));
    return strtoll(text, NULL, 10);
}

static int32_t reply_partition_in(const struct kafka_record *request) {
    const char *body = request->value;
    size_t length = strlen(PARTITION_MEMBER);
    const char *member = body ? memmem(body, request->value_length, PARTITION_MEMBER, length) : NULL;
    return member ? (int32_t)read_number(member + length, body + request->value_length - member - length)
                  : -1;
}

static void recall_job(void *context, const struct kafka_message *message) {
    const struct recall *recall = context;
    const struct kafka_record *request = &message->record;
    const void *digits;
    size_t length;
    if (request->key_length < strlen(recall->prefix) ||
        memcmp(request->key, recall->prefix, strlen(recall->prefix)) != 0 || !request->headers ||
        rd_kafka_header_get_last(request->headers, REPLY_OFFSET_HEADER, &digits, &length) || !digits) {
        return;
    }
    char *id = memory_copy(request->key, request->key_length);
    if (recall->adopt(recall->context, id)) {
        bool is_readable = reply_consumer_reach_back(&recall->client->replies, reply_partition_in(request),
                                                     read_number(digits, length));
        watch_job(job_client_job(recall->client, id), message->partition, message->offset,
                  message->has_broker_time ? message->timestamp_ms : 0, !is_readable);
    }
    free(id);
}

/* It gives up when the partition has not moved for REQUEST_MS. */
static enum read_status recall_partition(struct recall *recall, struct log_reader *reader,
                                         int32_t partition) {
    struct log_range range = {
        .topic = recall->client->link->topics[TOPIC_REQUESTS],
        .partition = partition,
        .position = -1,
        .since_ms = recall->client->recalled_since_ms,
        .to_log_end = true,
    };
    int64_t moved_ms = clock_monotonic_ms();
    enum read_status status;
    do {
        int64_t position = range.position;
        status = log_reader_read(reader, &range, recall_job, recall);
        moved_ms = range.position > position ? clock_monotonic_ms() : moved_ms;
    } while (status == READ_INTERRUPTED && clock_monotonic_ms() - moved_ms < REQUEST_MS);
    return status;
}

bool job_client_recall(struct job_client *client, const char *prefix, int64_t since_ms,
                       bool (*adopt)(void *context, const char *id), void *context, struct error *error) {
    client->recalled_since_ms = since_ms;
    struct log_reader *reader = reply_consumer_reach_back_to_time(&client->replies, since_ms, error)
                                    ? log_reader_new(client->link, error)
                                    : NULL;
    if (!reader) {
        return false;
    }
    struct recall recall = {client, prefix, adopt, context};
    enum read_status status = READ_COMPLETE;
    for (int32_t partition = 0; status == READ_COMPLETE; partition++) {
        status = recall_partition(&recall, reader, partition);
    }
    log_reader_free(reader);
    rd_kafka_resp_err_t code = status == READ_IMPOSSIBLE ? RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED
                                                         : RD_KAFKA_RESP_ERR__TIMED_OUT;
    return status == READ_NO_PARTITION ||
           error_set(error, ERROR_SETUP, "cannot read %s: %s", client->link->topics[TOPIC_REQUESTS],
                     rd_kafka_err2str(code));
}
