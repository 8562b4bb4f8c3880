#include "producer-tools/reader.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "producer-tools/connection.h"
#include "producer-tools/lookout.h"

enum {
    WAIT_MS = 100,
    PROBE_MS = 1000
};

struct source {
    rd_kafka_topic_t *topic;
    int32_t partition;
    int64_t first_offset;
};

struct reader {
    const char *id;
    const char *prefix; /* or NULL */
    char *tokens_topic;
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    rd_kafka_message_t *message; /* the latest */
    struct source *sources;
    size_t source_count;
    size_t source_capacity;
    size_t started_count;    /* the first so many sources are being fetched */
    struct lookout *lookout; /* or NULL */
    int64_t heard_ms;        /* when the sources last had a record for us */
};

struct reader *reader_new(const struct kafka_settings *settings, const char *id, struct error *error) {
    static const char *const defaults[] = {"enable.partition.eof", "true", NULL};
    rd_kafka_t *client = kafka_client_new(settings, RD_KAFKA_CONSUMER, defaults, 0, error);
    if (!client) {
        return NULL;
    }
    struct reader *reader = memory_new(1, sizeof *reader);
    reader->id = id;
    reader->tokens_topic = topic_name(settings->namespace, TOPIC_TOKENS);
    reader->client = client;
    reader->queue = rd_kafka_queue_new(client);
    if (!connection_prepare(client, settings, TOPIC_TOKENS, error)) {
        reader_free(reader);
        return NULL;
    }
    return reader;
}

static void release_message(struct reader *reader) {
    if (reader->message) {
        rd_kafka_message_destroy(reader->message);
        reader->message = NULL;
    }
}

void reader_rewind(struct reader *reader) {
    release_message(reader);
    for (size_t i = 0; i < reader->started_count; i++) {
        rd_kafka_consume_stop(reader->sources[i].topic, reader->sources[i].partition);
    }
    reader->started_count = 0;
}

void reader_free(struct reader *reader) {
    if (!reader) {
        return;
    }
    reader_rewind(reader);
    lookout_free(reader->lookout);
    for (size_t i = 0; i < reader->source_count; i++) {
        rd_kafka_topic_destroy(reader->sources[i].topic);
    }
    rd_kafka_queue_destroy(reader->queue);
    rd_kafka_destroy(reader->client);
    free(reader->sources);
    free(reader->tokens_topic);
    free(reader);
}

const char *reader_topic(const struct reader *reader, struct reply_address address) {
    return address.topic ? address.topic : reader->tokens_topic;
}

bool reader_is_connected(struct reader *reader) {
    return topic_partition_count(reader->client, reader->tokens_topic, PROBE_MS) != TOPIC_UNREACHABLE;
}

bool reader_can_follow(struct reader *reader, struct reply_address address) {
    int count = topic_partition_count(reader->client, reader_topic(reader, address), PROBE_MS);
    return count > MAX(address.partition, 0);
}

bool reader_find_span(struct reader *reader, int64_t *start, int64_t *end, const char *topic,
                      int32_t partition, struct error *error) {
    return connection_find_span(start, end, reader->client, topic, partition, error);
}

static bool is_followed(const struct reader *reader, const char *topic, int32_t partition) {
    for (size_t i = 0; i < reader->source_count; i++) {
        const struct source *source = &reader->sources[i];
        if (source->partition == partition && strcmp(rd_kafka_topic_name(source->topic), topic) == 0) {
            return true;
        }
    }
    return false;
}

void reader_follow_from(struct reader *reader, struct reply_address address, int64_t offset) {
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reader->client, reader_topic(reader, address), NULL);
    struct source source = {topic, address.partition, offset};
    reader->sources =
        memory_grow(reader->sources, &reader->source_capacity, reader->source_count + 1, sizeof source);
    reader->sources[reader->source_count++] = source;
}

void reader_select(struct reader *reader, const char *prefix) {
    reader->prefix = prefix;
}

void reader_look_out(struct reader *reader, int64_t since_ms) {
    lookout_free(reader->lookout);
    reader->lookout = lookout_new(reader->client, reader->tokens_topic, since_ms);
    reader->heard_ms = clock_monotonic_ms();
}

int64_t reader_offset(const struct reader *reader) {
    bool is_lookouts =
        reader->lookout && strcmp(rd_kafka_topic_name(reader->message->rkt), reader->tokens_topic) == 0;
    return is_lookouts ? -1 : reader->message->offset;
}

bool reader_key_begins(const rd_kafka_message_t *message, const char *prefix) {
    return message->key_len >= strlen(prefix) && memcmp(message->key, prefix, strlen(prefix)) == 0;
}

static bool follow_partition(struct reader *reader, const char *topic, int32_t partition,
                             enum reader_start start, struct error *error) {
    if (is_followed(reader, topic, partition)) {
        return true;
    }
    int64_t offset = RD_KAFKA_OFFSET_BEGINNING;
    if (start == READER_FROM_NOW &&
        !reader_find_span(reader, &(int64_t){0}, &offset, topic, partition, error)) {
        return false;
    }
    reader_follow_from(reader, (struct reply_address){topic, partition}, offset);
    return true;
}

bool reader_follow(struct reader *reader, struct reply_address address, enum reader_start start,
                   struct error *error) {
    const char *topic = reader_topic(reader, address);
    int count = topic_partition_count(reader->client, topic, REQUEST_MS);
    if (count == TOPIC_UNREACHABLE) {
        return error_set(error, ERROR_SETUP, "Kafka does not answer about the topic %s", topic);
    }
    if (count == TOPIC_MISSING) {
        return error_set(error, ERROR_SETUP, "the topic %s is missing, or not ours to read", topic);
    }
    if (address.partition >= count) {
        return error_set(error, ERROR_SETUP, "the partitions of %s are 0 to %d", topic, count - 1);
    }
    int32_t chosen = address.partition;
    if (chosen < 0 && reader->id) {
        chosen = topic_partition_of(reader->id, strlen(reader->id), count);
    }
    for (int32_t partition = 0; partition < count; partition++) {
        if ((chosen < 0 || partition == chosen) &&
            !follow_partition(reader, topic, partition, start, error)) {
            return false;
        }
    }
    return true;
}

/* Left until the first read, since every other request would wait behind a fetch. */
static bool start_fetching(struct reader *reader, struct error *error) {
    for (; reader->started_count < reader->source_count; reader->started_count++) {
        const struct source *source = &reader->sources[reader->started_count];
        if (rd_kafka_consume_start_queue(source->topic, source->partition, source->first_offset,
                                         reader->queue)) {
            return error_set(error, ERROR_SETUP, "cannot read %s: %s", rd_kafka_topic_name(source->topic),
                             rd_kafka_err2str(rd_kafka_last_error()));
        }
    }
    return true;
}

static bool read_record(const struct reader *reader, struct stream_record *record) {
    const rd_kafka_message_t *message = reader->message;
    if (reader->prefix && !reader_key_begins(message, reader->prefix)) {
        return false;
    }
    /* Comparing keys first spares the parsing of every other job's records. */
    bool anothers =
        reader->id && message->key &&
        (message->key_len != strlen(reader->id) || memcmp(message->key, reader->id, message->key_len) != 0);
    if (anothers || !stream_record_read(record, message->payload, message->len)) {
        return false;
    }
    if (reader->id && strcmp(record->id, reader->id) != 0) {
        stream_record_free(record);
        return false;
    }
    return true;
}

static enum reader_result judge_error(const rd_kafka_message_t *message, struct error *error) {
    switch (message->err) {
    case RD_KAFKA_RESP_ERR__PARTITION_EOF:
        return READER_AT_END;
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
        kafka_client_lacks_right(error, "Read", "topic", rd_kafka_topic_name(message->rkt));
        return READER_FAILED;
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
    case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
        error_set(error, ERROR_SETUP, "cannot read %s: %s", rd_kafka_topic_name(message->rkt),
                  rd_kafka_err2str(message->err));
        return READER_FAILED;
    default:
        log_warning("Kafka: %s", rd_kafka_message_errstr(message));
        return READER_NOTHING;
    }
}

static bool ask_lookout(struct reader *reader, struct stream_record *record) {
    int64_t deadline_ms = clock_monotonic_ms() + WAIT_MS;
    do {
        release_message(reader);
        reader->message = lookout_next(reader->lookout);
        if (reader->message && read_record(reader, record)) {
            return true;
        }
    } while (reader->message && clock_monotonic_ms() < deadline_ms);
    return false;
}

enum reader_result reader_next(struct reader *reader, struct stream_record *record, struct error *error) {
    if (!start_fetching(reader, error)) {
        return READER_FAILED;
    }
    if (reader->lookout && clock_monotonic_ms() - reader->heard_ms > SILENCE_MS &&
        ask_lookout(reader, record)) {
        return READER_RECORD;
    }
    int64_t deadline_ms = clock_monotonic_ms() + WAIT_MS;
    for (int64_t left_ms = WAIT_MS; left_ms > 0; left_ms = deadline_ms - clock_monotonic_ms()) {
        release_message(reader);
        reader->message = rd_kafka_consume_queue(reader->queue, (int)left_ms);
        if (reader->message && reader->message->err) {
            return judge_error(reader->message, error);
        }
        if (reader->message && read_record(reader, record)) {
            if (reader->lookout) {
                reader->heard_ms = clock_monotonic_ms();
                lookout_rest(reader->lookout);
            }
            return READER_RECORD;
        }
    }
    kafka_client_discard_errors(reader->client);
    return READER_NOTHING;
}
