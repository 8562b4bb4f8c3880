#include "transport/kafka/work/takeover.h"

#include <inttypes.h>
#include <string.h>
#include <sys/queue.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/wide_json.h"
#include "kafka/log_reader.h"
#include "protocol/delta.h"

enum {
    LINGER_MS = 250,
    RETRY_MS = 100,
    CLOCK_MARGIN_MS = 3000, /* for brokers whose clocks differ */
};

/* Reads some jobs' streams back from one partition. It blocks, so it runs on a background thread. */
struct scan {
    struct log_range range;
    struct map ids;     /* of the streams, to skip other records without parsing them */
    struct map streams; /* origin and id to struct scanned_stream */
    enum read_status status;
};

bool scanned_stream_is_cut(const struct scanned_stream *stream) {
    const struct reader_rule *rule = &stream->history.rule;
    /* A gap in a finished stream is harmless, but a finished journal has yet to be delivered. */
    return (!rule->done || stream->is_journal) &&
           (rule->gap_count > 0 || (stream->begun && rule->next_seq == 0));
}

static void scanned_stream_free(struct scanned_stream *stream) {
    history_free(&stream->history);
    saved_parts_free(&stream->parts);
    json_decref(stream->last_record);
    stream->last_record = NULL;
}

static void keep_part(struct scanned_stream *stream, const struct stream_record *record, size_t bytes) {
    if (stream->history.choice_count == 0) {
        saved_parts_free(&stream->parts); /* it has been restarted */
    }
    struct delta part = {0};
    delta_read(&part, record->root);
    size_t choice = (size_t)record->index;
    if (choice < stream->history.choice_count && (delta_progress(&part) > 0 || part.finish != FINISH_NONE)) {
        saved_parts_add(&stream->parts, choice, &part, bytes);
    }
    delta_free(&part);
    if (stream->history.rule.done) {
        stream->last_record = json_incref(record->root);
    }
}

static void add_record(void *context, const struct kafka_message *message) {
    struct scan *scan = context;
    const struct kafka_record *read = &message->record;
    if (!read->key || !read->value || !map_get(&scan->ids, read->key, read->key_length)) {
        return;
    }
    struct stream_record record =
        stream_record_view(wide_json_load(read->value, read->value_length, JSON_ALLOW_NUL, NULL));
    char *name =
        memory_format("%s %.*s", record.origin ? record.origin : "", (int)read->key_length, read->key);
    struct scanned_stream *stream = map_get(&scan->streams, name, strlen(name));
    free(name);
    if (stream && history_add(&stream->history, &record, message->timestamp_ms) && stream->is_journal) {
        keep_part(stream, &record, read->value_length);
    }
    stream_record_free(&record);
}

/* Origins repeat when the requests topic is recreated, so the id is part of the key. */
static void scan_add_stream(struct scan *scan, const char *id, const char *origin,
                            struct scanned_stream *stream) {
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
static void scan_run(struct scan *scan, struct log_reader *reader) {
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

enum batch_phase {
    BATCH_COLLECTING,
    BATCH_READING_BACK,
    BATCH_READING_TO_FENCES,
};

/* The recoveries whose streams share a partition, and so share a scan. */
struct batch {
    LIST_ENTRY(batch) in_takeover;
    struct takeover *takeover;
    enum batch_phase phase;
    struct scan scan; /* the scanning thread's, with the recoveries' streams, while it runs */
    struct recovery **recoveries;
    size_t count;
    size_t capacity;
    struct outbox *fences;
    bool is_due;       /* to be scanned */
    int64_t failed_ms; /* when its partition was last unreachable (monotonic); 0 for never */
};

struct takeover {
    const struct kafka_link *link;
    struct log_reader *reader;
    struct background *background;
    bool is_scanning;
    struct watch *scan_timer;
    struct watch *linger_timer;
    struct watch *on_result;
    LIST_HEAD(, batch) batches;
};

void recovery_free(struct recovery *recovery) {
    if (recovery && recovery->state == RECOVERY_PENDING) {
        recovery->abandoned = true; /* its batch frees it */
    } else if (recovery) {
        stream_address_free(&recovery->address);
        scanned_stream_free(&recovery->stream);
        free(recovery);
    }
}

static void end_batch(struct batch *batch, enum recovery_state state) {
    for (size_t i = 0; i < batch->count; i++) {
        struct recovery *recovery = batch->recoveries[i];
        recovery->state = state;
        if (recovery->abandoned) {
            recovery_free(recovery);
        }
    }
    watch_schedule(batch->takeover->on_result, 0);
    LIST_REMOVE(batch, in_takeover);
    outbox_close(batch->fences);
    map_free(&batch->scan.ids, NULL);
    map_free(&batch->scan.streams, NULL);
    free(batch->recoveries);
    free(batch);
}

static bool is_wanted(const struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        if (!batch->recoveries[i]->abandoned) {
            return true;
        }
    }
    return false;
}

static void send_fences(struct batch *batch) {
    batch->phase = BATCH_READING_TO_FENCES;
    for (size_t i = 0; i < batch->count; i++) {
        struct recovery *recovery = batch->recoveries[i];
        if (!recovery->abandoned && !recovery->only_reads && !recovery->stream.history.rule.done) {
            struct record fence = {
                .attempt = recovery->attempt, .resumed = true, .is_orderly = recovery->is_orderly};
            stream_address_send(&recovery->address, batch->fences, &fence);
            recovery->fenced = true;
        }
    }
    if (outbox_unacknowledged(batch->fences).records == 0) {
        end_batch(batch, RECOVERY_COMPLETE);
    }
}

static void run_scan(void *argument) {
    struct batch *batch = argument;
    scan_run(&batch->scan, batch->takeover->reader);
}

static bool reads_partition(const struct batch *batch, const char *topic, int32_t partition) {
    return batch->scan.range.partition == partition && strcmp(batch->scan.range.topic, topic) == 0;
}

static void want_scan(struct batch *batch) {
    batch->is_due = true;
    watch_schedule(batch->takeover->scan_timer, 0);
}

static void finish_scan(void *argument, bool abandoned) {
    struct batch *batch = argument;
    struct takeover *takeover = batch->takeover;
    takeover->is_scanning = false;
    watch_schedule(takeover->scan_timer, 0);
    struct batch *other;
    LIST_FOREACH (other, &takeover->batches, in_takeover) {
        if (reads_partition(other, batch->scan.range.topic, batch->scan.range.partition)) {
            other->failed_ms = batch->scan.status == READ_INTERRUPTED ? clock_monotonic_ms() : 0;
        }
    }
    if (abandoned || batch->scan.status == READ_IMPOSSIBLE || !is_wanted(batch)) {
        end_batch(batch, RECOVERY_IMPOSSIBLE);
    } else if (batch->scan.status == READ_NO_PARTITION) {
        end_batch(batch, RECOVERY_NO_PARTITION);
    } else if (batch->scan.status == READ_INTERRUPTED) {
        want_scan(batch);
    } else if (batch->phase == BATCH_READING_BACK) {
        send_fences(batch);
    } else {
        end_batch(batch, RECOVERY_COMPLETE);
    }
}

/* An unreachable partition blocks the thread for seconds, so all others go first. */
static void start_scan(void *argument) {
    struct takeover *takeover = argument;
    struct batch *next = NULL;
    struct batch *batch;
    LIST_FOREACH (batch, &takeover->batches, in_takeover) {
        if (batch->is_due && (!next || batch->failed_ms <= next->failed_ms)) {
            next = batch;
        }
    }
    if (!next || takeover->is_scanning) {
        return;
    }
    int64_t wait_ms = next->failed_ms + RETRY_MS - clock_monotonic_ms();
    if (wait_ms > 0) {
        watch_schedule(takeover->scan_timer, wait_ms);
        return;
    }
    next->is_due = false;
    takeover->is_scanning = true;
    background_submit(takeover->background, run_scan, finish_scan, next);
}

static void on_fence_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct batch *batch = context;
    if (refusal) {
        end_batch(batch, RECOVERY_IMPOSSIBLE);
        return;
    }
    batch->scan.range.end = MAX(batch->scan.range.end, offset + 1);
    batch->scan.range.to_log_end |= offset < 0; /* a retry can be acknowledged without its offset */
    if (outbox_unacknowledged(batch->fences).records == 0) {
        want_scan(batch);
    }
}

static struct batch *batch_for(struct takeover *takeover, const struct recovery *recovery) {
    const struct address *address = &recovery->address;
    int64_t failed_ms = 0;
    struct batch *batch;
    LIST_FOREACH (batch, &takeover->batches, in_takeover) {
        if (!reads_partition(batch, address->topic, address->partition)) {
            continue;
        }
        if (batch->phase == BATCH_COLLECTING) {
            return batch;
        }
        failed_ms = batch->failed_ms;
    }
    batch = memory_new(1, sizeof *batch);
    batch->takeover = takeover;
    batch->failed_ms = failed_ms;
    batch->scan.range = (struct log_range){.topic = address->topic,
                                           .partition = address->partition,
                                           .since_ms = INT64_MAX,
                                           .position = -1,
                                           .to_log_end = true};
    batch->fences = outbox_new(takeover->link->producer, on_fence_delivery, batch);
    LIST_INSERT_HEAD(&takeover->batches, batch, in_takeover);
    return batch;
}

struct recovery *takeover_add(struct takeover *takeover, const struct recovery *wanted) {
    struct recovery *recovery = memory_copy(wanted, sizeof *wanted);
    const struct address *address = &recovery->address;
    struct batch *batch = batch_for(takeover, recovery);
    batch->recoveries = memory_grow(batch->recoveries, &batch->capacity, batch->count + 1, sizeof recovery);
    batch->recoveries[batch->count++] = recovery;
    batch->scan.range.since_ms =
        MIN(batch->scan.range.since_ms, MAX(recovery->since_ms - CLOCK_MARGIN_MS, 0));
    scan_add_stream(&batch->scan, address->id, address->origin, &recovery->stream);
    watch_schedule(takeover->linger_timer, LINGER_MS);
    return recovery;
}

void takeover_start(struct takeover *takeover) {
    struct batch *batch;
    LIST_FOREACH (batch, &takeover->batches, in_takeover) {
        if (batch->phase == BATCH_COLLECTING) {
            batch->phase = BATCH_READING_BACK;
            want_scan(batch);
        }
    }
}

static void on_linger_end(void *takeover) {
    takeover_start(takeover);
}

struct takeover *takeover_new(const struct kafka_link *link, struct watch *on_result, struct error *error) {
    struct log_reader *reader = log_reader_new(link, error);
    if (!reader) {
        return NULL;
    }
    struct takeover *takeover = memory_new(1, sizeof *takeover);
    takeover->link = link;
    takeover->reader = reader;
    takeover->background = background_new(link->loop, "kafka-takeover");
    takeover->scan_timer = watch_timer(link->loop, start_scan, takeover);
    takeover->linger_timer = watch_timer(link->loop, on_linger_end, takeover);
    takeover->on_result = on_result;
    return takeover;
}

void takeover_free(struct takeover *takeover) {
    log_reader_stop(takeover->reader);
    background_free(takeover->background);
    struct batch *batch = LIST_FIRST(&takeover->batches);
    while (batch) {
        struct batch *next = LIST_NEXT(batch, in_takeover);
        end_batch(batch, RECOVERY_IMPOSSIBLE);
        batch = next;
    }
    watch_free(takeover->scan_timer);
    watch_free(takeover->linger_timer);
    log_reader_free(takeover->reader);
    free(takeover);
}
