#include "producer-tools/courier.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "producer-tools/batch_replies.h"
#include "producer-tools/cancel_record.h"
#include "producer-tools/in_flight.h"
#include "producer-tools/job_writer.h"
#include "producer-tools/request_scan.h"
#include "protocol/job_json.h"
#include "protocol/json_text.h"

enum {
    NAME_RANDOM_BYTES = 8,
    ID_SIZE = COURIER_NAME_SIZE + NUMBER_SIZE,
    FLUSH_POLL_MS = 100,
    MAX_UNSENT_BYTES = 16 << 20,
};

/* The first such text in a job is ours, since the job's own members follow. */
static const char PARTITION_MEMBER[] = "\"reply_partition\":";

struct courier {
    const struct kafka_settings *settings;
    char *prefix;
    char *requests_topic;
    struct job_writer *writer;
    struct batch_replies replies;
    struct in_flight flights;
    int64_t recalled_since_ms;
    int64_t latest_arrival_ms;
};

void courier_draw_name(char name[COURIER_NAME_SIZE], const char *kind) {
    char *ending = random_id_new("-", NAME_RANDOM_BYTES);
    snprintf(name, COURIER_NAME_SIZE, "%s%s", kind, ending);
    free(ending);
}

struct courier *courier_new(const struct kafka_settings *settings, const char *name, const char *linger_ms,
                            int32_t reply_partition, struct error *error) {
    struct courier *courier = memory_new(1, sizeof *courier);
    courier->settings = settings;
    courier->prefix = memory_format("%s-", name);
    courier->requests_topic = topic_name(settings->namespace, TOPIC_REQUESTS);
    courier->writer = job_writer_new(settings, linger_ms, error);
    if (!courier->writer ||
        !batch_replies_open(&courier->replies, settings, courier->prefix, reply_partition, error)) {
        courier_free(courier);
        return NULL;
    }
    in_flight_open(&courier->flights, settings, courier->replies.reader);
    return courier;
}

void courier_free(struct courier *courier) {
    if (!courier) {
        return;
    }
    in_flight_close(&courier->flights);
    batch_replies_close(&courier->replies);
    job_writer_free(courier->writer);
    free(courier->requests_topic);
    free(courier->prefix);
    free(courier);
}

int32_t courier_reply_partition(const struct courier *courier) {
    return courier->replies.partition;
}

int64_t courier_since_ms(const struct courier *courier) {
    return MAX(courier->latest_arrival_ms - BROKER_SKEW_MS, 0);
}

static int64_t read_number(const void *digits, size_t length) {
    char text[NUMBER_SIZE] = "";
    memcpy(text, digits, MIN(length, sizeof text - 1));
    return strtoll(text, NULL, 10);
}

static int64_t number_in_id(const struct courier *courier, const char *id, size_t length) {
    size_t start = MIN(strlen(courier->prefix), length);
    return read_number(id + start, length - start);
}

struct recall {
    struct courier *courier;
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
    struct courier *courier = recall->courier;
    rd_kafka_headers_t *headers;
    const void *digits;
    size_t length;
    if (!reader_key_begins(message, courier->prefix) || rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, REPLY_OFFSET_HEADER, &digits, &length) || !digits) {
        return;
    }
    int64_t number = number_in_id(courier, message->key, message->key_len);
    if (recall->adopt(recall->context, number)) {
        bool is_readable = batch_replies_reach_back(&courier->replies, reply_partition_in(message),
                                                    read_number(digits, length));
        struct watched_job place = {.partition = message->partition,
                                    .offset = message->offset,
                                    .arrived_ms = loss_watch_arrival_ms(message)};
        in_flight_add(&courier->flights, number);
        in_flight_place(&courier->flights, number, &place, !is_readable);
    }
}

bool courier_recall(struct courier *courier, int64_t since_ms, bool (*adopt)(void *context, int64_t number),
                    void *context, struct error *error) {
    struct recall recall = {courier, adopt, context};
    courier->recalled_since_ms = since_ms;
    reader_look_out(courier->replies.reader, since_ms);
    return batch_replies_reach_back_to_time(&courier->replies, since_ms, error) &&
           request_scan(courier->settings, courier->requests_topic, since_ms, recall_job, &recall, error);
}

void courier_presume(struct courier *courier, int64_t number) {
    struct watched_job place = {.partition = -1, .offset = -1, .arrived_ms = courier->recalled_since_ms};
    in_flight_add(&courier->flights, number);
    in_flight_place(&courier->flights, number, &place, true);
}

void courier_reserve_fields(json_t *overrides) {
    for (const char *const *name = JOB_ADDRESS_FIELDS; *name; name++) {
        json_object_set_new(overrides, *name, json_null());
    }
}

bool courier_has_room(const struct courier *courier) {
    return job_writer_unsent_bytes(courier->writer) < MAX_UNSENT_BYTES &&
           batch_replies_exist(&courier->replies);
}

void courier_publish(struct courier *courier, int64_t number, const struct buffer *members) {
    const struct batch_replies *replies = &courier->replies;
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, courier->prefix, number);
    struct buffer value = {0};
    buffer_format(&value, "{\"id\":\"%s\",\"reply_topic\":\"%s\",%s%" PRId32, id, replies->topic,
                  PARTITION_MEMBER, replies->partition);
    buffer_append(&value, buffer_text(members), members->length);
    buffer_append_text(&value, "}");
    in_flight_add(&courier->flights, number);
    job_writer_send(courier->writer, TOPIC_REQUESTS, number, id, &value, replies->offset);
}

void courier_cancel(struct courier *courier, int64_t number) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, courier->prefix, number);
    json_t *cancel = cancel_record_new(id, NULL);
    struct buffer value = {0};
    json_text_append(&value, cancel);
    json_decref(cancel);
    job_writer_send(courier->writer, TOPIC_CONTROL, number, id, &value, courier->replies.offset);
}

void courier_forget(struct courier *courier, int64_t number) {
    in_flight_remove(&courier->flights, number);
}

bool courier_take_lost(struct courier *courier, int64_t *number) {
    return in_flight_take_lost(&courier->flights, number);
}

/* Takes in the broker's reports, up to the first about a job that is too large. */
static enum writer_result take_reports(struct courier *courier, struct delivery *delivery, int timeout_ms,
                                       struct error *error) {
    enum writer_result result;
    while ((result = job_writer_poll(courier->writer, delivery, timeout_ms, error)) == WRITER_DELIVERY &&
           !delivery->is_too_large) {
        struct watched_job place = {
            .partition = delivery->partition, .offset = delivery->offset, .arrived_ms = delivery->arrived_ms};
        in_flight_place(&courier->flights, delivery->number, &place, false);
        courier->latest_arrival_ms = delivery->timestamp_ms;
        reader_look_out(courier->replies.reader, courier_since_ms(courier));
        timeout_ms = 0;
    }
    return result;
}

bool courier_is_flushed(const struct courier *courier) {
    return job_writer_unsent_bytes(courier->writer) == 0;
}

bool courier_flush(struct courier *courier, int timeout_ms, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    while (!courier_is_flushed(courier)) {
        if (clock_monotonic_ms() > deadline_ms) {
            return error_set(error, ERROR_SETUP, "Kafka at %s does not answer", courier->settings->brokers);
        }
        if (take_reports(courier, &(struct delivery){0}, FLUSH_POLL_MS, error) == WRITER_FAILED) {
            return false;
        }
    }
    return true;
}

static void describe_refusal(struct courier *courier, struct stream_record *record, size_t size) {
    struct buffer text = {0};
    buffer_format(&text,
                  "{\"id\":\"\",\"origin\":\"\",\"attempt\":0,\"seq\":0,\"text\":\"\",\"done\":true,"
                  "\"finish_reason\":\"error\",\"error\":{\"code\":\"invalid_request\",\"message\":"
                  "\"the job has %zu bytes, more than the max.message.bytes of %s\"}}",
                  size, courier->requests_topic);
    stream_record_read(record, text.data, text.length);
    record->bytes = NULL;
    record->size = 0;
    buffer_free(&text);
}

enum reader_result courier_next(struct courier *courier, int64_t *number, struct stream_record *record,
                                struct error *error) {
    struct delivery delivery;
    enum writer_result reported = take_reports(courier, &delivery, 0, error);
    if (reported == WRITER_FAILED) {
        return READER_FAILED;
    }
    if (reported == WRITER_DELIVERY) {
        *number = delivery.number;
        describe_refusal(courier, record, delivery.size);
        return READER_RECORD;
    }
    loss_watch_poll(courier->flights.watch);
    enum reader_result result = batch_replies_next(&courier->replies, record, error);
    if (result != READER_RECORD) {
        return result;
    }
    *number = number_in_id(courier, record->id, strlen(record->id));
    if (!in_flight_hear(&courier->flights, *number, record)) {
        stream_record_free(record);
        return READER_NOTHING;
    }
    return READER_RECORD;
}

void courier_note_silence(struct courier *courier) {
    if (reader_is_connected(courier->replies.reader)) {
        console_note("waiting for a worker to answer on %s; sluice top shows the workers and their queues",
                     courier->replies.topic);
    } else {
        console_note("waiting for Kafka at %s", courier->settings->brokers);
    }
}
