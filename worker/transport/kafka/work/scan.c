#include "transport/kafka/work/scan.h"

#include "base/clock.h"
#include "base/memory.h"
#include "transport/kafka/topics.h"

enum {
    LOOKUP_MS = 1000,
    POLL_MS = 100,
    SILENCE_MS = 3000,
    CLOCK_MARGIN_MS = 1000, /* for a clock that stepped back; past this the whole partition is read */
};

rd_kafka_t *scan_client_new(const struct kafka_settings *settings, struct error *error) {
    /* clang-format off */
    static const char *const properties[] = {
        "enable.partition.eof", "true",
        "isolation.level", "read_uncommitted",
        "fetch.wait.max.ms", "5",
        "queued.min.messages", "1000000",
        "queued.max.messages.kbytes", "16384",
        NULL,
    };
    /* clang-format on */
    return kafka_client_new(settings, RD_KAFKA_CONSUMER, properties, 0, error);
}

bool scanned_stream_is_cut(const struct scanned_stream *stream) {
    return !stream->history.rule.done &&
           (stream->history.rule.gap_count > 0 || (stream->begun && stream->history.rule.next_seq == 0));
}

static bool find_offset(int64_t *offset, const struct scan *scan, rd_kafka_t *client, int64_t when) {
    return !topic_find_offsets(offset, client, scan->topic, scan->partition, 1, when, LOOKUP_MS);
}

/* The end first: a record that comes between the two lookups is then not passed over. */
static bool find_range(struct scan *scan, rd_kafka_t *client) {
    int64_t offset;
    if (scan->to_log_end) {
        if (!find_offset(&offset, scan, client, RD_KAFKA_OFFSET_END)) {
            return false;
        }
        scan->end = MAX(scan->end, offset);
        scan->to_log_end = false;
    }
    if (scan->position < 0) {
        if (!find_offset(&offset, scan, client, MAX(scan->since_ms - CLOCK_MARGIN_MS, 0))) {
            return false;
        }
        scan->position = offset < 0 ? scan->end : offset;
    }
    return true;
}

static void add_record(struct scan *scan, const rd_kafka_message_t *message,
                       const struct fingerprints *fingerprints) {
    if (!message->key || !message->payload || !map_get(&scan->ids, message->key, message->key_len)) {
        return;
    }
    json_t *record = json_loadb(message->payload, message->len, JSON_ALLOW_NUL, NULL);
    const json_t *origin = json_object_get(record, "origin");
    if (json_is_string(origin)) {
        struct scanned_stream *stream =
            map_get(&scan->streams, json_string_value(origin), json_string_length(origin));
        if (stream) {
            history_add(&stream->history, record, rd_kafka_message_timestamp(message, NULL), fingerprints);
        }
    }
    json_decref(record);
}

static enum scan_status read_messages(struct scan *scan, rd_kafka_topic_t *topic,
                                      const struct scanner *scanner) {
    int silent_ms = 0;
    while (scan->position < scan->end) {
        if (silent_ms >= SILENCE_MS || scanner->stopping) {
            return SCAN_INTERRUPTED;
        }
        rd_kafka_message_t *message = rd_kafka_consume(topic, scan->partition, POLL_MS);
        rd_kafka_resp_err_t problem = message ? message->err : RD_KAFKA_RESP_ERR__TIMED_OUT;
        if (!problem) {
            add_record(scan, message, scanner->fingerprints);
            scan->position = message->offset + 1;
            silent_ms = 0;
        } else if (problem == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            scan->position = MAX(scan->position, message->offset);
        } else {
            silent_ms += POLL_MS;
        }
        if (message) {
            rd_kafka_message_destroy(message);
        }
        if (problem == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
            return SCAN_IMPOSSIBLE;
        }
    }
    return SCAN_COMPLETE;
}

static enum scan_status read_range(struct scan *scan, rd_kafka_topic_t *topic,
                                   const struct scanner *scanner) {
    int partition_count = topic_partition_count(scanner->client, scan->topic, LOOKUP_MS);
    if (partition_count != TOPIC_UNREACHABLE && partition_count <= scan->partition) {
        return SCAN_IMPOSSIBLE;
    }
    if (partition_count == TOPIC_UNREACHABLE || !find_range(scan, scanner->client)) {
        return SCAN_INTERRUPTED;
    }
    if (scan->position >= scan->end) {
        return SCAN_COMPLETE;
    }
    rd_kafka_consume_start(topic, scan->partition, scan->position);
    enum scan_status status = read_messages(scan, topic, scanner);
    rd_kafka_consume_stop(topic, scan->partition);
    return status;
}

static void note_cut(void *any_cut, const void *origin, size_t size, void *stream) {
    (void)origin;
    (void)size;
    *(bool *)any_cut |= scanned_stream_is_cut(stream);
}

static void forget_history(void *context, const void *origin, size_t size, void *stream) {
    (void)context;
    (void)origin;
    (void)size;
    history_free(&((struct scanned_stream *)stream)->history);
}

void scan_run(struct scan *scan, const struct scanner *scanner) {
    kafka_client_discard_errors(scanner->client);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(scanner->client, scan->topic, NULL);
    scan->status = read_range(scan, topic, scanner);

    bool any_cut = false;
    map_each(&scan->streams, note_cut, &any_cut);
    if (scan->status == SCAN_COMPLETE && any_cut && scan->since_ms > 0) {
        map_each(&scan->streams, forget_history, NULL);
        scan->since_ms = 0;
        scan->position = 0;
        scan->status = read_range(scan, topic, scanner);
    }
    rd_kafka_topic_destroy(topic);
}
