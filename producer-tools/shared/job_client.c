#include "producer-tools/shared/job_client.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "producer-tools/shared/batch_replies.h"
#include "producer-tools/shared/cancel_record.h"
#include "producer-tools/shared/in_flight.h"
#include "producer-tools/shared/job_writer.h"
#include "producer-tools/shared/request_scan.h"
#include "protocol/fields.h"
#include "protocol/json_text.h"

enum {
    NAME_RANDOM_BYTES = 8,
    ID_SIZE = JOB_CLIENT_NAME_SIZE + NUMBER_SIZE,
    FLUSH_POLL_MS = 100,
    MAX_UNSENT_BYTES = 16 << 20,
};

/* The first such text in a job is ours, since the job's own members follow. */
static const char PARTITION_MEMBER[] = "\"reply_partition\":";

struct job_client {
    const struct kafka_settings *settings;
    char *prefix;
    char *requests_topic;
    struct job_writer *writer;
    struct batch_replies replies;
    struct in_flight flights;
    int64_t recalled_since_ms;
    int64_t latest_arrival_ms;
};

void job_client_random_name(char name[JOB_CLIENT_NAME_SIZE], const char *kind) {
    char *ending = random_id_new("-", NAME_RANDOM_BYTES);
    snprintf(name, JOB_CLIENT_NAME_SIZE, "%s%s", kind, ending);
    free(ending);
}

struct job_client *job_client_new(const struct kafka_settings *settings, const char *name,
                                  const char *linger_ms, int32_t reply_partition, struct error *error) {
    struct job_client *job_client = memory_new(1, sizeof *job_client);
    job_client->settings = settings;
    job_client->prefix = memory_format("%s-", name);
    job_client->requests_topic = topic_name(settings->namespace, TOPIC_REQUESTS);
    job_client->writer = job_writer_new(settings, linger_ms, error);
    if (!job_client->writer ||
        !batch_replies_open(&job_client->replies, settings, job_client->prefix, reply_partition, error)) {
        job_client_free(job_client);
        return NULL;
    }
    in_flight_open(&job_client->flights, settings, job_client->replies.reader);
    return job_client;
}

void job_client_free(struct job_client *job_client) {
    if (!job_client) {
        return;
    }
    in_flight_close(&job_client->flights);
    batch_replies_close(&job_client->replies);
    job_writer_free(job_client->writer);
    free(job_client->requests_topic);
    free(job_client->prefix);
    free(job_client);
}

int32_t job_client_reply_partition(const struct job_client *job_client) {
    return job_client->replies.partition;
}

int64_t job_client_since_ms(const struct job_client *job_client) {
    return MAX(job_client->latest_arrival_ms - BROKER_SKEW_MS, 0);
}

static int64_t read_number(const void *digits, size_t length) {
    char text[NUMBER_SIZE] = "";
    memcpy(text, digits, MIN(length, sizeof text - 1));
    return strtoll(text, NULL, 10);
}

static int64_t number_in_id(const struct job_client *job_client, const char *id, size_t length) {
    size_t start = MIN(strlen(job_client->prefix), length);
    return read_number(id + start, length - start);
}

struct recall {
    struct job_client *job_client;
    bool (*adopt)(void *context, int64_t number);
    void *context;
};

static int32_t reply_partition_in(const rd_kafka_message_t *message) {
    const char *body = message->payload;
    const char *member = body ? memmem(body, message->len, PARTITION_MEMBER, strlen(PARTITION_MEMBER)) : NULL;
    const char *digits = member ? member + strlen(PARTITION_MEMBER) : NULL;
    return digits ? (int32_t)read_number(digits, body + message->len - digits) : -1;
}

static void recall_job(void *context, const rd_kafka_message_t *message) {
    struct recall *recall = context;
    struct job_client *job_client = recall->job_client;
    rd_kafka_headers_t *headers;
    const void *digits;
    size_t length;
    if (!reader_key_begins(message, job_client->prefix) || rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, REPLY_OFFSET_HEADER, &digits, &length) || !digits) {
        return;
    }
    int64_t number = number_in_id(job_client, message->key, message->key_len);
    if (recall->adopt(recall->context, number)) {
        bool is_readable = batch_replies_reach_back(&job_client->replies, reply_partition_in(message),
                                                    read_number(digits, length));
        struct watched_job place = {.partition = message->partition,
                                    .offset = message->offset,
                                    .arrived_ms = loss_watch_arrival_ms(message)};
        in_flight_add(&job_client->flights, number);
        in_flight_place(&job_client->flights, number, &place, !is_readable);
    }
}

bool job_client_recall(struct job_client *job_client, int64_t since_ms,
                       bool (*adopt)(void *context, int64_t number), void *context, struct error *error) {
    struct recall recall = {job_client, adopt, context};
    job_client->recalled_since_ms = since_ms;
    reader_watch_fallback(job_client->replies.reader, since_ms);
    return batch_replies_reach_back_to_time(&job_client->replies, since_ms, error) &&
           request_scan(job_client->settings, job_client->requests_topic, since_ms, recall_job, &recall,
                        error);
}

void job_client_presume(struct job_client *job_client, int64_t number) {
    struct watched_job place = {.partition = -1, .offset = -1, .arrived_ms = job_client->recalled_since_ms};
    in_flight_add(&job_client->flights, number);
    in_flight_place(&job_client->flights, number, &place, true);
}

void job_client_reserve_fields(json_t *overrides) {
    for (const char *const *name = JOB_ADDRESS_FIELDS; *name; name++) {
        json_object_set_new(overrides, *name, json_null());
    }
}

bool job_client_has_room(const struct job_client *job_client) {
    return job_writer_unsent_bytes(job_client->writer) < MAX_UNSENT_BYTES &&
           batch_replies_exist(&job_client->replies);
}

void job_client_publish(struct job_client *job_client, int64_t number, const struct buffer *members) {
    const struct batch_replies *replies = &job_client->replies;
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, job_client->prefix, number);
    struct buffer value = {0};
    buffer_format(&value, "{\"id\":\"%s\",\"reply_topic\":\"%s\",%s%" PRId32, id, replies->topic,
                  PARTITION_MEMBER, replies->partition);
    buffer_append(&value, buffer_text(members), members->length);
    buffer_append_text(&value, "}");
    in_flight_add(&job_client->flights, number);
    job_writer_send(job_client->writer, TOPIC_REQUESTS, number, id, &value, replies->offset);
}

void job_client_cancel(struct job_client *job_client, int64_t number) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, job_client->prefix, number);
    json_t *cancel = cancel_record_new(id, NULL);
    struct buffer value = {0};
    json_text_append(&value, cancel);
    json_decref(cancel);
    job_writer_send(job_client->writer, TOPIC_CONTROL, number, id, &value, job_client->replies.offset);
}

void job_client_forget(struct job_client *job_client, int64_t number) {
    in_flight_remove(&job_client->flights, number);
}

bool job_client_take_lost(struct job_client *job_client, int64_t *number) {
    return in_flight_take_lost(&job_client->flights, number);
}

/* Takes in the broker's reports, up to the first about a job that is too large. */
static enum writer_result take_reports(struct job_client *job_client, struct delivery *delivery,
                                       int timeout_ms, struct error *error) {
    enum writer_result result;
    while ((result = job_writer_poll(job_client->writer, delivery, timeout_ms, error)) == WRITER_DELIVERY &&
           !delivery->is_too_large) {
        struct watched_job place = {
            .partition = delivery->partition, .offset = delivery->offset, .arrived_ms = delivery->arrived_ms};
        in_flight_place(&job_client->flights, delivery->number, &place, false);
        job_client->latest_arrival_ms = delivery->timestamp_ms;
        reader_watch_fallback(job_client->replies.reader, job_client_since_ms(job_client));
        timeout_ms = 0;
    }
    return result;
}

bool job_client_is_flushed(const struct job_client *job_client) {
    return job_writer_unsent_bytes(job_client->writer) == 0;
}

bool job_client_flush(struct job_client *job_client, int timeout_ms, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    while (!job_client_is_flushed(job_client)) {
        if (clock_monotonic_ms() > deadline_ms) {
            return error_set(error, ERROR_SETUP, "Kafka at %s does not answer",
                             job_client->settings->brokers);
        }
        if (take_reports(job_client, &(struct delivery){0}, FLUSH_POLL_MS, error) == WRITER_FAILED) {
            return false;
        }
    }
    return true;
}

static void describe_refusal(struct job_client *job_client, struct stream_record *record, size_t size) {
    struct buffer text = {0};
    buffer_format(&text,
                  "{\"id\":\"\",\"origin\":\"\",\"attempt\":0,\"seq\":0,\"text\":\"\",\"done\":true,"
                  "\"finish_reason\":\"error\",\"error\":{\"code\":\"invalid_request\",\"message\":"
                  "\"the job has %zu bytes, more than the max.message.bytes of %s\"}}",
                  size, job_client->requests_topic);
    stream_record_read(record, text.data, text.length);
    record->bytes = NULL;
    record->size = 0;
    buffer_free(&text);
}

enum reader_result job_client_next(struct job_client *job_client, int64_t *number,
                                   struct stream_record *record, struct error *error) {
    struct delivery delivery;
    enum writer_result reported = take_reports(job_client, &delivery, 0, error);
    if (reported == WRITER_FAILED) {
        return READER_FAILED;
    }
    if (reported == WRITER_DELIVERY) {
        *number = delivery.number;
        describe_refusal(job_client, record, delivery.size);
        return READER_RECORD;
    }
    loss_watch_poll(job_client->flights.watch);
    enum reader_result result = batch_replies_next(&job_client->replies, record, error);
    if (result != READER_RECORD) {
        return result;
    }
    *number = number_in_id(job_client, record->id, strlen(record->id));
    if (!in_flight_hear(&job_client->flights, *number, record)) {
        stream_record_free(record);
        return READER_NOTHING;
    }
    return READER_RECORD;
}

void job_client_note_silence(struct job_client *job_client) {
    if (reader_is_connected(job_client->replies.reader)) {
        console_note("waiting for a worker to answer on %s; sluice top shows the workers and their queues",
                     job_client->replies.topic);
    } else {
        console_note("waiting for Kafka at %s", job_client->settings->brokers);
    }
}
