#include "transport/kafka/work/scan.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/wide_json.h"
#include "protocol/delta.h"

bool scanned_stream_is_cut(const struct scanned_stream *stream) {
    const struct reader_rule *rule = &stream->history.rule;
    /* A gap in a finished stream is harmless, but a finished journal has yet to be delivered. */
    return (!rule->done || stream->is_journal) &&
           (rule->gap_count > 0 || (stream->begun && rule->next_seq == 0));
}

void scanned_stream_free(struct scanned_stream *stream) {
    history_free(&stream->history);
    saved_parts_free(&stream->parts);
    json_decref(stream->last_record);
    stream->last_record = NULL;
}

static void keep_part(struct scanned_stream *stream, json_t *record, size_t bytes) {
    if (stream->history.choice_count == 0) {
        saved_parts_free(&stream->parts); /* it has been restarted */
    }
    struct delta part = {0};
    delta_read(&part, record);
    size_t choice = (size_t)json_integer_value(json_object_get(record, "index"));
    if (choice < stream->history.choice_count && (delta_progress(&part) > 0 || part.finish != FINISH_NONE)) {
        saved_parts_add(&stream->parts, choice, &part, bytes);
    }
    delta_free(&part);
    if (stream->history.rule.done) {
        stream->last_record = json_incref(record);
    }
}

static void add_record(void *context, const struct kafka_message *message) {
    struct scan *scan = context;
    const struct kafka_record *read = &message->record;
    if (!read->key || !read->value || !map_get(&scan->ids, read->key, read->key_length)) {
        return;
    }
    json_t *record = wide_json_load(read->value, read->value_length, JSON_ALLOW_NUL, NULL);
    const char *origin = json_string_value(json_object_get(record, "origin"));
    char *name = memory_format("%s %.*s", origin ? origin : "", (int)read->key_length, read->key);
    struct scanned_stream *stream = map_get(&scan->streams, name, strlen(name));
    free(name);
    if (stream && history_add(&stream->history, record, message->timestamp_ms) && stream->is_journal) {
        keep_part(stream, record, read->value_length);
    }
    json_decref(record);
}

/* Origins repeat when the requests topic is recreated, so the id is part of the key. */
void scan_add_stream(struct scan *scan, const char *id, const char *origin, struct scanned_stream *stream) {
    char *name = memory_format("%s %s", origin, id);
    map_put(&scan->ids, id, strlen(id), stream);
    map_put(&scan->streams, name, strlen(name), stream);
    free(name);
}

static void note_cut(void *any_cut, const void *origin, size_t size, void *stream) {
    (void)origin;
    (void)size;
    *(bool *)any_cut |= scanned_stream_is_cut(stream);
}

static void forget_stream(void *context, const void *origin, size_t size, void *stream) {
    (void)context;
    (void)origin;
    (void)size;
    scanned_stream_free(stream);
}

/* Clock skew can make the search by timestamp miss a stream's start. So if one is missing, the whole
 * partition is read. */
void scan_run(struct scan *scan, struct log_reader *reader) {
    int64_t began_ms = clock_monotonic_ms();
    scan->status = log_reader_read(reader, &scan->range, add_record, scan);
    bool any_cut = false;
    map_each(&scan->streams, note_cut, &any_cut);
    if (scan->status == READ_COMPLETE && any_cut && scan->range.since_ms > 0) {
        map_each(&scan->streams, forget_stream, NULL);
        scan->range.since_ms = 0;
        scan->range.position = 0;
        scan->status = log_reader_read(reader, &scan->range, add_record, scan);
    }
    log_debug("read %s [%d] back for %zu streams in %" PRId64 " ms", scan->range.topic, scan->range.partition,
              scan->streams.count, clock_monotonic_ms() - began_ms);
}
