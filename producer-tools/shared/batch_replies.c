#include "producer-tools/shared/batch_replies.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    PARTITIONS = 8,
    RECOUNT_MS = 250
};

struct reply_span {
    bool is_needed; /* else the rest is unknown */
    int64_t oldest;
    int64_t end;
    int64_t start; /* where reading is to begin */
};

static bool find_span(struct batch_replies *replies, int32_t partition, struct error *error) {
    struct reply_span *span = &replies->spans[partition];
    rd_kafka_t *client = reader_client(replies->reader);
    if (!span->is_needed) {
        span->is_needed = connection_find_offsets(&span->oldest, client, replies->topic, partition, 1,
                                                  RD_KAFKA_OFFSET_BEGINNING, error) &&
                          connection_find_offsets(&span->end, client, replies->topic, partition, 1,
                                                  RD_KAFKA_OFFSET_END, error);
        span->start = span->end;
    }
    return span->is_needed;
}

static int32_t own_partition(const struct batch_replies *replies, int count) {
    return topic_partition_of(replies->prefix, strlen(replies->prefix), count);
}

bool batch_replies_open(struct batch_replies *replies, const struct kafka_settings *settings,
                        const char *prefix, int32_t partition, struct error *error) {
    *replies = (struct batch_replies){
        .reader = reader_new(settings, NULL, error),
        .prefix = prefix,
        .topic = memory_format("%s.tokens.batch", settings->namespace),
    };
    rd_kafka_t *client = replies->reader ? reader_client(replies->reader) : NULL;
    if (!client || !topics_ensure_replies(client, replies->topic, PARTITIONS, error)) {
        return false;
    }
    reader_select(replies->reader, prefix);
    int count = topic_partition_count(client, replies->topic, REQUEST_MS);
    if (count <= 0) {
        return error_set(error, ERROR_SETUP, "Kafka does not answer about %s", replies->topic);
    }
    replies->partition = partition >= 0 && partition < count ? partition : own_partition(replies, count);
    replies->partition_count = count;
    replies->spans = memory_new(count, sizeof *replies->spans);
    bool found = find_span(replies, replies->partition, error);
    replies->offset = replies->spans[replies->partition].end;
    return found;
}

void batch_replies_close(struct batch_replies *replies) {
    reader_free(replies->reader);
    free(replies->topic);
    free(replies->spans);
}

bool batch_replies_reach_back(struct batch_replies *replies, int32_t partition, int64_t offset) {
    if (partition < 0 || partition >= replies->partition_count) {
        return false;
    }
    struct reply_span *span = &replies->spans[partition];
    if (!find_span(replies, partition, &(struct error){0})) {
        *span = (struct reply_span){.is_needed = true, .end = -1}; /* all of it, once its leader is back */
    }
    bool is_there = offset >= span->oldest && offset <= span->end;
    span->start = is_there ? MIN(span->start, offset) : span->oldest;
    return is_there;
}

bool batch_replies_reach_back_to_time(struct batch_replies *replies, int64_t since_ms, struct error *error) {
    int64_t offset;
    if (!connection_find_offsets(&offset, reader_client(replies->reader), replies->topic, replies->partition,
                                 1, since_ms, error)) {
        return false;
    }
    struct reply_span *span = &replies->spans[replies->partition];
    span->start = offset < 0 ? span->start : MIN(span->start, offset);
    return true;
}

bool batch_replies_exist(const struct batch_replies *replies) {
    return !sources_is_absent(reader_sources(replies->reader), replies->topic, replies->partition);
}

static void begin_reading(struct batch_replies *replies) {
    for (int i = 0; i < replies->partition_count; i++) {
        if (replies->spans[i].is_needed) {
            sources_add(reader_sources(replies->reader), replies->topic, i, replies->spans[i].start, false);
        }
    }
    free(replies->spans);
    replies->spans = NULL;
}

/* The topic may come back with fewer partitions, or not at all. */
static void replace_partition(struct batch_replies *replies) {
    rd_kafka_t *client = reader_client(replies->reader);
    int count = topic_partition_count(client, replies->topic, PROBE_MS);
    struct error error;
    if (absence_is_overdue(&replies->absence, replies->topic, count) &&
        !topics_ensure_replies(client, replies->topic, PARTITIONS, &error)) {
        console_note("waiting for %s: %s", replies->topic, error.message);
    }
    if (count > 0 && replies->partition >= count) {
        replies->partition = own_partition(replies, count);
        sources_add(reader_sources(replies->reader), replies->topic, replies->partition,
                    RD_KAFKA_OFFSET_BEGINNING, false);
    }
    replies->offset = 0;
    replies->recount_ms = clock_monotonic_ms() + RECOUNT_MS;
}

enum reader_result batch_replies_next(struct batch_replies *replies, struct stream_record *record,
                                      struct error *error) {
    if (replies->spans) {
        begin_reading(replies);
    }
    if (batch_replies_exist(replies)) {
        replies->absence = (struct absence){0};
    } else if (clock_monotonic_ms() > replies->recount_ms) {
        replace_partition(replies);
    }
    enum reader_result result = reader_next(replies->reader, record, error);
    if (result == READER_RECORD && !reader_is_fallback(replies->reader) &&
        reader_message(replies->reader)->partition == replies->partition) {
        replies->offset = reader_message(replies->reader)->offset;
    }
    return result;
}
