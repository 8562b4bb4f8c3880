#include "producer-tools/shared/job_writer.h"

#include <inttypes.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/loss_watch.h"

enum {
    REPAIR_PAUSE_MS = 250,
    DRAIN_MS = 1000,
    MAX_VAIN_REPAIRS = 20
};

const char REPLY_OFFSET_HEADER[] = "sluice-reply-offset";

static const enum topic_kind KINDS[] = {TOPIC_REQUESTS, TOPIC_CONTROL};

struct unsent {
    TAILQ_ENTRY(unsent) link;
    enum topic_kind kind;
    int64_t number;
    char *key;
    struct buffer value;
    int64_t reply_offset;
};

struct job_writer {
    const struct kafka_settings *settings;
    const char *linger_ms;
    rd_kafka_t *producer;
    rd_kafka_queue_t *events;
    rd_kafka_event_t *reports; /* partly read, or NULL */
    rd_kafka_topic_t *topics[TOPIC_KIND_COUNT];
    TAILQ_HEAD(, unsent) unsent;
    size_t unsent_bytes;

    rd_kafka_resp_err_t trouble; /* the first; from then on the producer is given nothing */
    enum topic_kind troubled_kind;
    int64_t repair_ms; /* when to try next */
    int vain_repairs;  /* since a record was last stored */
    struct absence absence;
};

static bool open_producer(struct job_writer *writer, struct error *error) {
    /* The bound on unsent records is our caller's, so that the producer refuses none. */
    const char *const defaults[] = {"linger.ms", writer->linger_ms, "queue.buffering.max.messages",
                                    "10000000", NULL};
    writer->producer =
        kafka_client_new(writer->settings, RD_KAFKA_PRODUCER, defaults, RD_KAFKA_EVENT_DR, error);
    if (!writer->producer) {
        return false;
    }
    char *control = topic_name(writer->settings->namespace, TOPIC_CONTROL);
    writer->events = rd_kafka_queue_get_main(writer->producer);
    writer->topics[TOPIC_REQUESTS] = connection_open_requests(writer->producer, writer->settings->namespace);
    writer->topics[TOPIC_CONTROL] = rd_kafka_topic_new(writer->producer, control, NULL);
    free(control);
    return true;
}

static void close_producer(struct job_writer *writer) {
    if (!writer->producer) {
        return;
    }
    rd_kafka_event_destroy(writer->reports);
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        rd_kafka_topic_destroy(writer->topics[KINDS[i]]);
    }
    rd_kafka_queue_destroy(writer->events);
    kafka_client_free(writer->producer);
    writer->reports = NULL;
    writer->producer = NULL;
}

struct job_writer *job_writer_new(const struct kafka_settings *settings, const char *linger_ms,
                                  struct error *error) {
    struct job_writer *writer = memory_new(1, sizeof *writer);
    *writer = (struct job_writer){.settings = settings, .linger_ms = linger_ms};
    TAILQ_INIT(&writer->unsent);
    if (!open_producer(writer, error) ||
        !connection_prepare(writer->producer, settings, TOPIC_REQUESTS, error) ||
        !connection_prepare(writer->producer, settings, TOPIC_CONTROL, error)) {
        job_writer_free(writer);
        return NULL;
    }
    return writer;
}

static void drop(struct job_writer *writer, struct unsent *record) {
    TAILQ_REMOVE(&writer->unsent, record, link);
    writer->unsent_bytes -= record->value.length;
    buffer_free(&record->value);
    free(record->key);
    free(record);
}

void job_writer_free(struct job_writer *writer) {
    if (!writer) {
        return;
    }
    close_producer(writer);
    for (struct unsent *next, *record = TAILQ_FIRST(&writer->unsent); record; record = next) {
        next = TAILQ_NEXT(record, link);
        drop(writer, record);
    }
    free(writer);
}

size_t job_writer_unsent_bytes(const struct job_writer *writer) {
    return writer->unsent_bytes;
}

static void note_trouble(struct job_writer *writer, enum topic_kind kind, rd_kafka_resp_err_t code) {
    if (code && !writer->trouble) {
        writer->trouble = code;
        writer->troubled_kind = kind;
    }
}

static void produce(struct job_writer *writer, struct unsent *record) {
    if (writer->trouble) {
        return;
    }
    char offset[NUMBER_SIZE];
    snprintf(offset, sizeof offset, "%" PRId64, record->reply_offset);
    note_trouble(writer, record->kind,
                 rd_kafka_producev(writer->producer, RD_KAFKA_V_RKT(writer->topics[record->kind]),
                                   RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                                   RD_KAFKA_V_KEY(record->key, strlen(record->key)),
                                   RD_KAFKA_V_VALUE(record->value.data, record->value.length),
                                   RD_KAFKA_V_HEADER(REPLY_OFFSET_HEADER, offset, -1),
                                   RD_KAFKA_V_OPAQUE(record), RD_KAFKA_V_END));
}

void job_writer_send(struct job_writer *writer, enum topic_kind kind, int64_t number, const char *key,
                     struct buffer *value, int64_t reply_offset) {
    struct unsent *record = memory_new(1, sizeof *record);
    *record = (struct unsent){.kind = kind,
                              .number = number,
                              .key = memory_copy_text(key),
                              .value = *value,
                              .reply_offset = reply_offset};
    *value = (struct buffer){0};
    TAILQ_INSERT_TAIL(&writer->unsent, record, link);
    writer->unsent_bytes += record->value.length;
    produce(writer, record);
}

/* Whether the topic is there, and Kafka answers. */
static bool is_writable(struct job_writer *writer, const char *topic) {
    int count = topic_partition_count(writer->producer, topic, PROBE_MS);
    struct error error;
    if (absence_is_overdue(&writer->absence, topic, count) &&
        !topics_ensure(writer->producer, writer->settings->namespace, &writer->troubled_kind, 1, &error)) {
        console_note("waiting for %s: %s", topic, error.message);
    }
    return count > 0;
}

/* A new producer has no sequence numbers that belong to an earlier log, or that the broker has forgotten. */
static bool repair(struct job_writer *writer, struct error *error) {
    const char *topic = rd_kafka_topic_name(writer->topics[writer->troubled_kind]);
    if (!connection_may_start_again(writer->producer, writer->trouble) ||
        writer->vain_repairs == MAX_VAIN_REPAIRS) {
        return connection_explain_refusal(writer->producer, topic, writer->trouble, error);
    }
    if (clock_monotonic_ms() < writer->repair_ms) {
        return true;
    }
    writer->repair_ms = clock_monotonic_ms() + REPAIR_PAUSE_MS;
    if (refusal_is_for_missing_partition(writer->trouble) && !is_writable(writer, topic)) {
        return true;
    }
    writer->vain_repairs++;
    close_producer(writer);
    if (!open_producer(writer, error)) {
        return false;
    }
    writer->trouble = RD_KAFKA_RESP_ERR_NO_ERROR;
    struct unsent *record;
    TAILQ_FOREACH (record, &writer->unsent, link) {
        produce(writer, record);
    }
    return true;
}

/* Whether the report is a job's delivery. */
static bool take_report(struct job_writer *writer, const rd_kafka_message_t *report,
                        struct delivery *delivery) {
    struct unsent *record = report->_private;
    if (report->err && report->err != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        note_trouble(writer, record->kind, report->err);
        return false;
    }
    *delivery = (struct delivery){
        .number = record->number,
        .size = record->value.length,
        .is_too_large = report->err,
        .partition = report->partition,
        .offset = report->offset,
        .timestamp_ms = rd_kafka_message_timestamp(report, NULL),
        .arrived_ms = loss_watch_arrival_ms(report),
    };
    writer->vain_repairs = 0;
    bool is_job = record->kind == TOPIC_REQUESTS;
    drop(writer, record);
    return is_job;
}

enum writer_result job_writer_poll(struct job_writer *writer, struct delivery *delivery, int timeout_ms,
                                   struct error *error) {
    while (writer->reports || (writer->reports = rd_kafka_queue_poll(writer->events, timeout_ms))) {
        timeout_ms = 0;
        struct error fatal;
        if (rd_kafka_event_type(writer->reports) == RD_KAFKA_EVENT_ERROR &&
            !kafka_client_note_error(writer->producer, writer->reports, false, &fatal)) {
            note_trouble(writer, TOPIC_REQUESTS, RD_KAFKA_RESP_ERR__FATAL);
        }
        for (const rd_kafka_message_t *report; (report = rd_kafka_event_message_next(writer->reports));) {
            if (take_report(writer, report, delivery)) {
                return WRITER_DELIVERY;
            }
        }
        rd_kafka_event_destroy(writer->reports);
        writer->reports = NULL;
    }
    /* What a stale producer has under way to a leader that it does know must not be sent twice. */
    if (!writer->trouble && kafka_client_is_stale(writer->producer)) {
        note_trouble(writer, TOPIC_REQUESTS, RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION);
        writer->repair_ms = clock_monotonic_ms() + DRAIN_MS;
    }
    return !writer->trouble || repair(writer, error) ? WRITER_NOTHING : WRITER_FAILED;
}
