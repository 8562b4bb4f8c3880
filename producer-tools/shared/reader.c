#include "producer-tools/shared/reader.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/fallback_consumer.h"

enum {
    WAIT_MS = 100,
    /* Counting partitions holds records up, so it is done mostly when none come. */
    QUIET_RECOUNT_MS = 1000,
    BUSY_RECOUNT_MS = 5000
};

struct reader {
    const struct kafka_settings *settings;
    const char *id;
    const char *prefix; /* or NULL */
    char *tokens_topic;
    rd_kafka_t *client;
    rd_kafka_message_t *message; /* the latest */
    bool is_fallback;
    struct sources sources;
    int64_t recounted_ms;
    struct fallback_consumer *fallback_consumer; /* or NULL */
    int64_t heard_ms;                            /* when the sources last had a record for us */
};

static rd_kafka_t *new_client(const struct kafka_settings *settings, struct error *error) {
    static const char *const defaults[] = {"enable.partition.eof", "true", NULL};
    return kafka_client_new(settings, RD_KAFKA_CONSUMER, defaults, 0, error);
}

struct reader *reader_new(const struct kafka_settings *settings, const char *id, struct error *error) {
    rd_kafka_t *client = new_client(settings, error);
    if (!client) {
        return NULL;
    }
    struct reader *reader = memory_new(1, sizeof *reader);
    reader->settings = settings;
    reader->id = id;
    reader->tokens_topic = topic_name(settings->namespace, TOPIC_TOKENS);
    reader->client = client;
    reader->sources = (struct sources){.client = client, .queue = rd_kafka_queue_new(client)};
    reader->recounted_ms = clock_monotonic_ms();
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
    sources_rewind(&reader->sources);
}

void reader_free(struct reader *reader) {
    if (!reader) {
        return;
    }
    reader_rewind(reader);
    fallback_consumer_free(reader->fallback_consumer);
    sources_free(&reader->sources);
    rd_kafka_queue_destroy(reader->sources.queue);
    kafka_client_free(reader->client);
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

rd_kafka_t *reader_client(const struct reader *reader) {
    return reader->client;
}

struct sources *reader_sources(struct reader *reader) {
    return &reader->sources;
}

void reader_select(struct reader *reader, const char *prefix) {
    reader->prefix = prefix;
}

void reader_watch_fallback(struct reader *reader, int64_t since_ms) {
    if (!reader->fallback_consumer) {
        reader->fallback_consumer = fallback_consumer_new(reader->client, reader->tokens_topic, since_ms);
        reader->heard_ms = clock_monotonic_ms();
    }
}

const rd_kafka_message_t *reader_message(const struct reader *reader) {
    return reader->message;
}

bool reader_is_fallback(const struct reader *reader) {
    return reader->is_fallback;
}

bool reader_key_begins(const rd_kafka_message_t *message, const char *prefix) {
    return message->key_len >= strlen(prefix) && memcmp(message->key, prefix, strlen(prefix)) == 0;
}

void reader_expect(struct reader *reader, struct reply_address address) {
    sources_add(&reader->sources, reader_topic(reader, address), MAX(address.partition, 0),
                RD_KAFKA_OFFSET_BEGINNING, address.partition < 0);
    sources_recount(&reader->sources);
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
    bool is_whole = address.partition < 0;
    int32_t first = is_whole ? 0 : address.partition;
    count = is_whole ? count : 1;
    int64_t *ends = memory_new(count, sizeof *ends);
    bool found = start == READER_FROM_START || connection_find_offsets(ends, reader->client, topic, first,
                                                                       count, RD_KAFKA_OFFSET_END, error);
    /* The likeliest comes first, since the others may have to wait behind its first fetch. */
    int likeliest = reader->id ? topic_partition_of(reader->id, strlen(reader->id), count) : 0;
    for (int step = 0; found && step < count; step++) {
        int i = (likeliest + step) % count;
        sources_add(&reader->sources, topic, first + i,
                    start == READER_FROM_NOW ? ends[i] : RD_KAFKA_OFFSET_BEGINNING, is_whole);
    }
    free(ends);
    return found;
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
    if (message->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        kafka_client_lacks_right(error, "Read", "topic", rd_kafka_topic_name(message->rkt));
        return READER_FAILED;
    }
    log_warning("Kafka: %s", rd_kafka_message_errstr(message));
    return READER_NOTHING;
}

/* A reader of every stream is never quiet on a busy topic, and would not find a new partition. */
static void recount_if_due(struct reader *reader) {
    int64_t now_ms = clock_monotonic_ms();
    bool reads_all = !reader->id && !reader->prefix;
    if (now_ms - MAX(reader->recounted_ms, reader->heard_ms) > QUIET_RECOUNT_MS ||
        (reads_all && now_ms - reader->recounted_ms > BUSY_RECOUNT_MS)) {
        sources_recount(&reader->sources);
        reader->recounted_ms = clock_monotonic_ms();
    }
}

static bool replace_client_if_stale(struct reader *reader, struct error *error) {
    if (!kafka_client_is_stale(reader->client) || !sources_check_positions(&reader->sources)) {
        return true;
    }
    rd_kafka_t *client = new_client(reader->settings, error);
    if (!client) {
        return false;
    }
    release_message(reader);
    sources_move(&reader->sources, client);
    if (reader->fallback_consumer) {
        fallback_consumer_move(reader->fallback_consumer, client);
    }
    kafka_client_free(reader->client);
    reader->client = client;
    return true;
}

static bool ask_fallback_consumer(struct reader *reader, struct stream_record *record) {
    int64_t deadline_ms = clock_monotonic_ms() + WAIT_MS;
    do {
        release_message(reader);
        reader->message = fallback_consumer_next(reader->fallback_consumer);
        if (reader->message && read_record(reader, record)) {
            return true;
        }
    } while (reader->message && clock_monotonic_ms() < deadline_ms);
    return false;
}

enum reader_result reader_next(struct reader *reader, struct stream_record *record, struct error *error) {
    recount_if_due(reader);
    if (!replace_client_if_stale(reader, error) || !sources_fetch(&reader->sources, error)) {
        return READER_FAILED;
    }
    reader->is_fallback = reader->fallback_consumer && clock_monotonic_ms() - reader->heard_ms > SILENCE_MS &&
                          ask_fallback_consumer(reader, record);
    if (reader->is_fallback) {
        return READER_RECORD;
    }
    int64_t deadline_ms = clock_monotonic_ms() + WAIT_MS;
    for (int64_t left_ms = WAIT_MS; left_ms > 0; left_ms = deadline_ms - clock_monotonic_ms()) {
        release_message(reader);
        reader->message = rd_kafka_consume_queue(reader->sources.queue, (int)left_ms);
        if (!reader->message) {
            break;
        }
        if (!sources_note(&reader->sources, reader->message)) {
            return judge_error(reader->message, error);
        }
        if (reader->message->err && sources_have_ended(&reader->sources)) {
            return READER_AT_END;
        }
        if (!reader->message->err && read_record(reader, record)) {
            reader->heard_ms = clock_monotonic_ms();
            if (reader->fallback_consumer) {
                fallback_consumer_rest(reader->fallback_consumer);
            }
            return READER_RECORD;
        }
    }
    kafka_client_discard_errors(reader->client);
    return READER_NOTHING;
}
