#include "producer-tools/exchange.h"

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
    ID_SIZE = EXCHANGE_NAME_SIZE + NUMBER_SIZE,
    CLOCK_MARGIN_MS = 60000, /* for workers whose clocks are behind ours */
    MAX_UNSENT_BYTES = 16 << 20,
};

/* On each job: an offset of the reply partition that its stream cannot come before. */
static const char OFFSET_HEADER[] = "sluice-reply-offset";

struct exchange {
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

void exchange_draw_name(char name[EXCHANGE_NAME_SIZE], const char *kind) {
    char *ending = random_id_new("-", NAME_RANDOM_BYTES);
    snprintf(name, EXCHANGE_NAME_SIZE, "%s%s", kind, ending);
    free(ending);
}

static rd_kafka_topic_t *open_topic(struct exchange *exchange, enum topic_kind kind) {
    char *name = topic_name(exchange->settings->namespace, kind);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(exchange->producer, name, NULL);
    free(name);
    return topic;
}

static bool prepare_topics(struct exchange *exchange, struct error *error) {
    rd_kafka_t *producer = exchange->producer;
    if (!connection_prepare(producer, exchange->settings, TOPIC_REQUESTS, error) ||
        !connection_prepare(producer, exchange->settings, TOPIC_CONTROL, error) ||
        !topics_ensure_replies(producer, exchange->reply_topic, REPLY_PARTITIONS, error)) {
        return false;
    }
    int count = topic_partition_count(producer, exchange->reply_topic, REQUEST_MS);
    if (count <= 0) {
        return error_set(error, ERROR_SETUP, "Kafka does not answer about %s", exchange->reply_topic);
    }
    exchange->reply_partition = topic_partition_of(exchange->prefix, strlen(exchange->prefix), count);
    exchange->reader = reader_new(exchange->settings, NULL, error);
    if (!exchange->reader ||
        !reader_find_span(exchange->reader, &exchange->oldest_offset, &exchange->read_offset,
                          exchange->reply_topic, exchange->reply_partition, error)) {
        return false;
    }
    exchange->start_offset = exchange->read_offset;
    return true;
}

struct exchange *exchange_new(const struct kafka_settings *settings, const char *name, const char *linger_ms,
                              struct error *error) {
    const char *const defaults[] = {"linger.ms", linger_ms, NULL};
    rd_kafka_t *producer = kafka_client_new(settings, RD_KAFKA_PRODUCER, defaults, RD_KAFKA_EVENT_DR, error);
    if (!producer) {
        return NULL;
    }
    struct exchange *exchange = memory_new(1, sizeof *exchange);
    exchange->settings = settings;
    exchange->prefix = memory_format("%s-", name);
    exchange->producer = producer;
    exchange->events = rd_kafka_queue_get_main(producer);
    exchange->requests = open_topic(exchange, TOPIC_REQUESTS);
    exchange->control = open_topic(exchange, TOPIC_CONTROL);
    exchange->reply_topic = memory_format("%s.tokens.batch", settings->namespace);
    if (!prepare_topics(exchange, error)) {
        exchange_free(exchange);
        return NULL;
    }
    reader_select(exchange->reader, exchange->prefix);
    reader_look_out(exchange->reader, clock_unix_ms() - CLOCK_MARGIN_MS);
    return exchange;
}

void exchange_free(struct exchange *exchange) {
    if (!exchange) {
        return;
    }
    reader_free(exchange->reader);
    rd_kafka_event_destroy(exchange->reports);
    rd_kafka_topic_destroy(exchange->requests);
    rd_kafka_topic_destroy(exchange->control);
    rd_kafka_queue_destroy(exchange->events);
    rd_kafka_destroy(exchange->producer);
    buffer_free(&exchange->value);
    free(exchange->reply_topic);
    free(exchange->prefix);
    free(exchange);
}

static int64_t read_number(const void *digits, size_t length) {
    char text[NUMBER_SIZE] = "";
    memcpy(text, digits, MIN(length, sizeof text - 1));
    return strtoll(text, NULL, 10);
}

static int64_t number_in_id(const struct exchange *exchange, const char *id, size_t length) {
    size_t start = MIN(strlen(exchange->prefix), length);
    return read_number(id + start, length - start);
}

struct recall {
    struct exchange *exchange;
    bool (*adopt)(void *context, int64_t number);
    void *context;
};

static void recall_job(void *context, const rd_kafka_message_t *message) {
    struct recall *recall = context;
    struct exchange *exchange = recall->exchange;
    rd_kafka_headers_t *headers;
    const void *digits;
    size_t length;
    if (!reader_key_begins(message, exchange->prefix) || rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, OFFSET_HEADER, &digits, &length) || !digits) {
        return;
    }
    int64_t offset = read_number(digits, length);
    if (offset >= exchange->oldest_offset && offset <= exchange->read_offset &&
        recall->adopt(recall->context, number_in_id(exchange, message->key, message->key_len))) {
        exchange->start_offset = MIN(exchange->start_offset, offset);
    }
}

bool exchange_recall(struct exchange *exchange, int64_t since_ms,
                     bool (*adopt)(void *context, int64_t number), void *context, struct error *error) {
    struct recall recall = {exchange, adopt, context};
    reader_look_out(exchange->reader, since_ms);
    return request_scan(exchange->settings, rd_kafka_topic_name(exchange->requests), since_ms, recall_job,
                        &recall, error);
}

void exchange_reserve_fields(json_t *overrides) {
    for (const char *const *name = JOB_ADDRESS_FIELDS; *name; name++) {
        json_object_set_new(overrides, *name, json_null());
    }
}

bool exchange_has_room(const struct exchange *exchange) {
    return exchange->unsent_bytes < MAX_UNSENT_BYTES;
}

static bool cannot_write(rd_kafka_topic_t *topic, rd_kafka_resp_err_t code, struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot write to %s: %s", rd_kafka_topic_name(topic),
                     rd_kafka_err2str(code));
}

static bool produce_value(struct exchange *exchange, rd_kafka_topic_t *topic, const char *id,
                          struct error *error) {
    char offset[NUMBER_SIZE];
    snprintf(offset, sizeof offset, "%" PRId64, exchange->read_offset);
    rd_kafka_resp_err_t code = rd_kafka_producev(
        exchange->producer, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_KEY(id, strlen(id)), RD_KAFKA_V_VALUE(exchange->value.data, exchange->value.length),
        RD_KAFKA_V_HEADER(OFFSET_HEADER, offset, -1), RD_KAFKA_V_END);
    exchange->unsent_bytes += code ? 0 : exchange->value.length;
    buffer_truncate(&exchange->value, 0);
    return !code || cannot_write(topic, code, error);
}

bool exchange_publish(struct exchange *exchange, int64_t number, const struct buffer *members,
                      struct error *error) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, exchange->prefix, number);
    buffer_format(&exchange->value, "{\"id\":\"%s\",\"reply_topic\":\"%s\",\"reply_partition\":%" PRId32, id,
                  exchange->reply_topic, exchange->reply_partition);
    buffer_append(&exchange->value, buffer_text(members), members->length);
    buffer_append_text(&exchange->value, "}");
    return produce_value(exchange, exchange->requests, id, error);
}

bool exchange_cancel(struct exchange *exchange, int64_t number, struct error *error) {
    char id[ID_SIZE];
    snprintf(id, sizeof id, "%s%" PRId64, exchange->prefix, number);
    json_t *cancel = cancel_record_new(id, NULL);
    json_text_append(&exchange->value, cancel);
    json_decref(cancel);
    return produce_value(exchange, exchange->control, id, error);
}

/* Takes in the broker's reports up to the first refusal, which it leaves in `refused`. */
static bool take_reports(struct exchange *exchange, const rd_kafka_message_t **refused, int timeout_ms,
                         struct error *error) {
    *refused = NULL;
    while (exchange->reports || (exchange->reports = rd_kafka_queue_poll(exchange->events, timeout_ms))) {
        timeout_ms = 0;
        if (rd_kafka_event_type(exchange->reports) == RD_KAFKA_EVENT_ERROR &&
            !kafka_client_note_error(exchange->producer, exchange->reports, false, error)) {
            return false;
        }
        for (const rd_kafka_message_t *report; (report = rd_kafka_event_message_next(exchange->reports));) {
            exchange->unsent_bytes -= report->len;
            if (report->err) {
                *refused = report;
                return report->err == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
                       cannot_write(report->rkt, report->err, error);
            }
        }
        rd_kafka_event_destroy(exchange->reports);
        exchange->reports = NULL;
    }
    return true;
}

bool exchange_flush(struct exchange *exchange, int timeout_ms, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    for (int64_t left_ms = timeout_ms; exchange->unsent_bytes; left_ms = deadline_ms - clock_monotonic_ms()) {
        const rd_kafka_message_t *refused;
        if (left_ms <= 0) {
            return error_set(error, ERROR_SETUP, "Kafka at %s does not answer", exchange->settings->brokers);
        }
        if (!take_reports(exchange, &refused, (int)left_ms, error)) {
            return false;
        }
    }
    return true;
}

static void describe_refusal(struct exchange *exchange, struct stream_record *record, size_t size) {
    struct buffer text = {0};
    buffer_format(&text,
                  "{\"id\":\"\",\"origin\":\"\",\"attempt\":0,\"seq\":0,\"text\":\"\",\"done\":true,"
                  "\"finish_reason\":\"error\",\"error\":{\"code\":\"invalid_request\",\"message\":"
                  "\"the job has %zu bytes, more than the max.message.bytes of %s\"}}",
                  size, rd_kafka_topic_name(exchange->requests));
    stream_record_read(record, text.data, text.length);
    record->bytes = NULL;
    record->size = 0;
    buffer_free(&text);
}

enum reader_result exchange_next(struct exchange *exchange, int64_t *number, struct stream_record *record,
                                 struct error *error) {
    if (!exchange->reading) {
        struct destination replies = {exchange->reply_topic, exchange->reply_partition};
        reader_follow_from(exchange->reader, replies, exchange->start_offset);
        exchange->reading = true;
    }
    const rd_kafka_message_t *refused;
    if (!take_reports(exchange, &refused, 0, error)) {
        return READER_FAILED;
    }
    if (refused) {
        *number = number_in_id(exchange, refused->key, refused->key_len);
        describe_refusal(exchange, record, refused->len);
        return READER_RECORD;
    }
    enum reader_result result = reader_next(exchange->reader, record, error);
    if (result == READER_RECORD) {
        *number = number_in_id(exchange, record->id, strlen(record->id));
        exchange->read_offset = MAX(exchange->read_offset, reader_offset(exchange->reader));
    }
    return result;
}

void exchange_note_silence(struct exchange *exchange) {
    if (reader_is_connected(exchange->reader)) {
        console_note("waiting for a worker to answer on %s; sluice top shows the workers and their queues",
                     exchange->reply_topic);
    } else {
        console_note("waiting for Kafka at %s", exchange->settings->brokers);
    }
}
