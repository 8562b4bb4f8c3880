#include "kafka/log_reader.h"

#include <stdatomic.h>

#include "base/log.h"
#include "base/memory.h"

enum {
    LOOKUP_MS = 1000,
    POLL_MS = 20,
    SILENCE_MS = 3000,
};

struct log_reader {
    const struct kafka_settings *settings;
    rd_kafka_t *client;
    atomic_bool stopping;
};

static rd_kafka_t *new_client(const struct kafka_settings *settings, struct error *error) {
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

struct log_reader *log_reader_new(const struct kafka_link *link, struct error *error) {
    rd_kafka_t *client = new_client(link->settings, error);
    if (!client) {
        return NULL;
    }
    struct log_reader *reader = memory_new(1, sizeof *reader);
    reader->settings = link->settings;
    reader->client = client;
    return reader;
}

void log_reader_stop(struct log_reader *reader) {
    reader->stopping = true;
}

void log_reader_free(struct log_reader *reader) {
    kafka_client_free(reader->client);
    free(reader);
}

static bool find_offset(int64_t *offset, const struct log_range *range, rd_kafka_t *client, int64_t when) {
    return !topic_find_offsets(offset, client, range->topic, range->partition, 1, when, LOOKUP_MS);
}

/* The end first: a record that comes between the two lookups is then not passed over. */
static bool find_range(struct log_range *range, rd_kafka_t *client) {
    int64_t offset;
    if (range->to_log_end) {
        if (!find_offset(&offset, range, client, RD_KAFKA_OFFSET_END)) {
            return false;
        }
        range->end = offset;
        range->to_log_end = false;
    }
    if (range->position < 0) {
        if (!find_offset(&offset, range, client, range->since_ms)) {
            return false;
        }
        range->position = offset < 0 ? range->end : offset;
    }
    return true;
}

/* Before 2.2, librdkafka stops fetching for up to a second once its queue has been full, unless it has
 * another request for that broker. */
static void wake_fetching(const struct log_range *range, rd_kafka_t *client) {
    int64_t ignored;
    find_offset(&ignored, range, client, RD_KAFKA_OFFSET_END);
}

static enum read_status read_messages(const struct log_reader *reader, struct log_range *range,
                                      rd_kafka_topic_t *topic,
                                      void (*on_record)(void *, const struct kafka_message *),
                                      void *context) {
    int silent_ms = 0;
    while (range->position < range->end) {
        if (silent_ms >= SILENCE_MS || reader->stopping || kafka_client_is_stale(reader->client)) {
            return READ_INTERRUPTED;
        }
        rd_kafka_message_t *message = rd_kafka_consume(topic, range->partition, POLL_MS);
        rd_kafka_resp_err_t problem = message ? message->err : RD_KAFKA_RESP_ERR__TIMED_OUT;
        if (!problem) {
            struct kafka_message view = kafka_message_view(message);
            on_record(context, &view);
            range->position = message->offset + 1;
            silent_ms = 0;
        } else if (problem == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            range->position = message->offset;
            range->end = MIN(range->end, message->offset);
        } else {
            if (silent_ms == 0) {
                wake_fetching(range, reader->client);
            }
            silent_ms += POLL_MS;
        }
        if (message) {
            rd_kafka_message_destroy(message);
        }
        if (problem == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
            return READ_IMPOSSIBLE;
        }
    }
    return READ_COMPLETE;
}

static void replace_client(struct log_reader *reader) {
    struct error error;
    rd_kafka_t *client = new_client(reader->settings, &error);
    if (!client) {
        log_warning("%s", error.message);
        return;
    }
    kafka_client_free(reader->client);
    reader->client = client;
}

enum read_status log_reader_read(struct log_reader *reader, struct log_range *range,
                                 void (*on_record)(void *context, const struct kafka_message *message),
                                 void *context) {
    if (kafka_client_is_stale(reader->client)) {
        replace_client(reader);
    }
    kafka_client_discard_errors(reader->client);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reader->client, range->topic, NULL);
    int partition_count = topic_partition_count(reader->client, range->topic, LOOKUP_MS);
    enum read_status status = READ_COMPLETE;
    if (partition_count != TOPIC_UNREACHABLE && partition_count <= range->partition) {
        status = partition_count == TOPIC_MISSING ? READ_IMPOSSIBLE : READ_NO_PARTITION;
    } else if (partition_count == TOPIC_UNREACHABLE || !find_range(range, reader->client)) {
        status = READ_INTERRUPTED;
    } else if (range->position < range->end) {
        rd_kafka_consume_start(topic, range->partition, range->position);
        status = read_messages(reader, range, topic, on_record, context);
        rd_kafka_consume_stop(topic, range->partition);
    }
    rd_kafka_topic_destroy(topic);
    return status;
}
