#include "producer-tools/courier.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "producer-tools/cancel_record.h"
#include "producer-tools/connection.h"
#include "producer-tools/request_scan.h"
#include "protocol/json_text.h"
#include "service/job_json.h"

enum {
    REPLY_PARTITIONS = 8,
    NAME_RANDOM_BYTES = 8,
    NUMBER_SIZE = 24,
    ID_SIZE = COURIER_NAME_SIZE + NUMBER_SIZE,
    CLOCK_MARGIN_MS = 60000, /* for workers whose clocks are behind ours */
    MAX_UNSENT_BYTES = 16 << 20,
};

/* On each job: an offset of the reply partition that its stream cannot come before. */
static const char OFFSET_HEADER[] = "sluice-reply-offset";

struct courier {
    const struct kafka_settings *settings;
    char *prefix;
    rd_kafka_t *producer;
    rd_kafka_queue_t *events;
    rd_kafka_event_t *reports; /* partly read, or NULL */
    rd_kafka_topic_t *requests;
    rd_kafka_topic_t *control;
    size_t unsent_bytes;
    struct buffer value;

    struct reader *reader;
    char *reply_topic;
    int32_t reply_partition;
    int64_t oldest_offset; /* that the reply partition still has */
    int64_t start_offset;  /* where reading begins */
    int64_t read_offset;   /* below it, no stream of a job yet to be published */
    bool reading;
};

void courier_draw_name(char name[COURIER_NAME_SIZE], const char *kind) {
    char *ending = random_id_new("-", NAME_RANDOM_BYTES);
    snprintf(name, COURIER_NAME_SIZE, "%s%s", kind, ending);
    free(ending);
}

static bool prepare_topics(struct courier *courier, struct error *error) {
    rd_kafka_t *producer = courier->producer;
    if (!connection_prepare(producer, courier->settings, TOPIC_REQUESTS, error) ||
        !connection_prepare(producer, courier->settings, TOPIC_CONTROL, error) ||
        !topics_ensure_replies(producer, courier->reply_topic, REPLY_PARTITIONS, error)) {
        return false;
    }
    int count = topic_partition_count(producer, courier->reply_topic, REQUEST_MS);
    if (count <= 0) {
        return error_set(error, ERROR_SETUP, "Kafka does not answer about %s", courier->reply_topic);
    }
    courier->reply_partition = topic_partition_of(courier->prefix, strlen(courier->prefix), count);
    courier->reader = reader_new(courier->settings, NULL, error);
    if (!courier->reader || !reader_find_span(courier->reader, &courier->oldest_offset, &courier->read_offset,
                                              courier->reply_topic, courier->reply_partition, error)) {
        return false;
    }
    courier->start_offset = courier->read_offset;
    return true;
}

struct courier *courier_new(const struct kafka_settings *settings, const char *name, const char *linger_ms,
                            struct error *error) {
    const char *const defaults[] = {"linger.ms", linger_ms, NULL};
    rd_kafka_t *producer = kafka_client_new(settings, RD_KAFKA_PRODUCER, defaults, RD_KAFKA_EVENT_DR, error);
    if (!producer) {
        return NULL;
    }
    struct courier *courier = memory_new(1, sizeof *courier);
    courier->settings = settings;
    courier->prefix = memory_format("%s-", name);
    courier->producer = producer;
    courier->events = rd_kafka_queue_get_main(producer);
    courier->requests = connection_open_requests(producer, settings->namespace);
    char *control = topic_name(settings->namespace, TOPIC_CONTROL);
    courier->control = rd_kafka_topic_new(producer, control, NULL);
    free(control);
    courier->reply_topic = memory_format("%s.tokens.batch", settings->namespace);
    if (!prepare_topics(courier, error)) {
        courier_free(courier);
        return NULL;
    }
    reader_select(courier->reader, courier->prefix);
    reader_look_out(courier->reader, clock_unix_ms() - CLOCK_MARGIN_MS);
    return courier;
}

void courier_free(struct courier *courier) {
    if (!courier) {
        return;
    }
    reader_free(courier->reader);
    rd_kafka_event_destroy(courier->reports);
    rd_kafka_topic_destroy(courier->requests);
    rd_kafka_topic_destroy(courier->control);
    rd_kafka_queue_destroy(courier->events);
    rd_kafka_destroy(courier->producer);
    buffer_free(&courier->value);
    free(courier->reply_topic);
    free(courier->prefix);
    free(courier);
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

static void recall_job(void *context, const rd_kafka_message_t *message) {
    struct recall *recall = context;
    struct courier *courier = recall->courier;
    rd_kafka_headers_t *headers;
    const void *digits;
    size_t length;
    if (!reader_key_begins(message, courier->prefix) || rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, OFFSET_HEADER, &digits, &length) || !digits) {
        return;
    }
    int64_t offset = read_number(digits, length);
    if (offset >= courier->oldest_offset && offset <= courier->read_offset &&
        recall->adopt(recall->context, number_in_id(courier, message->key, message->key_len))) {
        courier->start_offset = MIN(courier->start_offset, offset);
    }
}

bool courier_recall(struct courier *courier, int64_t since_ms, bool (*adopt)(void *context, int64_t number),
                    void *context, struct error *error) {
    struct recall recall = {courier, adopt, context};
    reader_look_out(courier->reader, since_ms);
    return request_scan(courier->settings, rd_kafka_topic_name(courier->requests), since_ms, recall_job,
                        &recall, error);
}

void courier_reserve_fields(json_t *overrides) {
    for (const char *const *name = JOB_ADDRESS_FIELDS; *name; name++) {
        json_object_set_new(overrides, *name, json_null());
    }
}

bool courier_has_room(const struct courier *courier) {
    return courier->unsent_bytes < MAX_UNSENT_BYTES;
}

static bool cannot_write(rd_kafka_topic_t *topic, rd_kafka_resp_err_t code, struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot write to %s: %s", rd_kafka_topic_name(topic),
                     rd_kafka_err2str(code));
}

static bool produce_value(struct courier *courier, rd_kafka_topic_t *topic, const char *id,
                          struct error *error) {
    char offset[NUMBER_SIZE];
    snprintf(offset, sizeof offset, "%" PRId64, courier->read_offset);
    rd_kafka_resp_err_t code = rd_kafka_producev(
        courier->producer, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_KEY(id, strlen(id)), RD_KAFKA_V_VALUE(courier->value.data, courier->value.length),
        RD_KAFKA_V_HEADER(OFFSET_HEADER, offset, -1), RD_KAFKA_V_END);
    courier->unsent_bytes += code ? 0 : courier->value.length;
    buffer_truncate(&courier->value, 0);
    return !code || cannot_write(topic, code, error);
}

bool courier_publish(struct courier *courier, int64_t number, const struct buffer *members,
                     struct error *error) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, courier->prefix, number);
    buffer_format(&courier->value, "{\"id\":\"%s\",\"reply_topic\":\"%s\",\"reply_partition\":%" PRId32, id,
                  courier->reply_topic, courier->reply_partition);
    buffer_append(&courier->value, buffer_text(members), members->length);
    buffer_append_text(&courier->value, "}");
    return produce_value(courier, courier->requests, id, error);
}

bool courier_cancel(struct courier *courier, int64_t number, struct error *error) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, courier->prefix, number);
    json_t *cancel = cancel_record_new(id, NULL);
    json_text_append(&courier->value, cancel);
    json_decref(cancel);
    return produce_value(courier, courier->control, id, error);
}

/* Takes in the broker's reports up to the first refusal, which it leaves in `refused`. */
static bool take_reports(struct courier *courier, const rd_kafka_message_t **refused, int timeout_ms,
                         struct error *error) {
    *refused = NULL;
    while (courier->reports || (courier->reports = rd_kafka_queue_poll(courier->events, timeout_ms))) {
        timeout_ms = 0;
        if (rd_kafka_event_type(courier->reports) == RD_KAFKA_EVENT_ERROR &&
            !kafka_client_note_error(courier->producer, courier->reports, false, error)) {
            return false;
        }
        for (const rd_kafka_message_t *report; (report = rd_kafka_event_message_next(courier->reports));) {
            courier->unsent_bytes -= report->len;
            if (report->err) {
                *refused = report;
                return report->err == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
                       cannot_write(report->rkt, report->err, error);
            }
        }
        rd_kafka_event_destroy(courier->reports);
        courier->reports = NULL;
    }
    return true;
}

bool courier_flush(struct courier *courier, int timeout_ms, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    for (int64_t left_ms = timeout_ms; courier->unsent_bytes; left_ms = deadline_ms - clock_monotonic_ms()) {
        const rd_kafka_message_t *refused;
        if (left_ms <= 0) {
            return error_set(error, ERROR_SETUP, "Kafka at %s does not answer", courier->settings->brokers);
        }
        if (!take_reports(courier, &refused, (int)left_ms, error)) {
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
                  size, rd_kafka_topic_name(courier->requests));
    stream_record_read(record, text.data, text.length);
    record->bytes = NULL;
    record->size = 0;
    buffer_free(&text);
}

enum reader_result courier_next(struct courier *courier, int64_t *number, struct stream_record *record,
                                struct error *error) {
    if (!courier->reading) {
        struct reply_address replies = {courier->reply_topic, courier->reply_partition};
        reader_follow_from(courier->reader, replies, courier->start_offset);
        courier->reading = true;
    }
    const rd_kafka_message_t *refused;
    if (!take_reports(courier, &refused, 0, error)) {
        return READER_FAILED;
    }
    if (refused) {
        *number = number_in_id(courier, refused->key, refused->key_len);
        describe_refusal(courier, record, refused->len);
        return READER_RECORD;
    }
    enum reader_result result = reader_next(courier->reader, record, error);
    if (result == READER_RECORD) {
        *number = number_in_id(courier, record->id, strlen(record->id));
        courier->read_offset = MAX(courier->read_offset, reader_offset(courier->reader));
    }
    return result;
}

void courier_note_silence(struct courier *courier) {
    if (reader_is_connected(courier->reader)) {
        console_note("waiting for a worker to answer on %s; sluice top shows the workers and their queues",
                     courier->reply_topic);
    } else {
        console_note("waiting for Kafka at %s", courier->settings->brokers);
    }
}
