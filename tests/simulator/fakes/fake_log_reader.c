#include "kafka/log_reader.h"

#include "base/memory.h"
#include "tests/simulator/world/cluster.h"
#include "tests/simulator/world/coroutine.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

struct log_reader {
    bool stopped;
};

struct log_reader *log_reader_new(const struct kafka_link *link, struct error *error) {
    (void)link;
    (void)error;
    return memory_new(1, sizeof(struct log_reader));
}

void log_reader_stop(struct log_reader *reader) {
    reader->stopped = true;
}

void log_reader_free(struct log_reader *reader) {
    free(reader);
}

static bool call_leader(const struct log_reader *reader, const struct log *log) {
    process_fault_point();
    coroutine_sleep(scenario_latency_us());
    if (reader->stopped || !log_is_reachable(log, process_running())) {
        coroutine_sleep(SECOND);
        return false;
    }
    return true;
}

static bool find_range(const struct log_reader *reader, const struct log *log, struct log_range *range) {
    if (range->to_log_end) {
        if (!call_leader(reader, log)) {
            return false;
        }
        range->end = log->end;
        range->to_log_end = false;
    }
    if (range->position < 0) {
        if (!call_leader(reader, log)) {
            return false;
        }
        int64_t offset = log_find_time(log, range->since_ms);
        range->position = offset < 0 ? range->end : offset;
    }
    return true;
}

enum read_status log_reader_read(struct log_reader *reader, struct log_range *range,
                                 void (*on_record)(void *context, const struct kafka_message *message),
                                 void *context) {
    struct topic *topic = cluster_find(range->topic);
    if (!topic || range->partition >= topic->partition_count) {
        return topic && topic->partition_count > 0 ? READ_NO_PARTITION : READ_IMPOSSIBLE;
    }
    const struct log *log = topic_log(topic, range->partition);
    if (!find_range(reader, log, range)) {
        return READ_INTERRUPTED;
    }
    report_trace("reads %s[%d] from %lld to %lld", topic->name, log->partition, (long long)range->position,
                 (long long)range->end);
    while (range->position < range->end) {
        if (!call_leader(reader, log)) {
            return READ_INTERRUPTED;
        }
        range->end = MIN(range->end, log->end);
        range->position = MAX(range->position, log->start);
        int64_t fetched_end = range->position + random_between(1, 400);
        struct kafka_message message;
        while (log_read(log, &range->position, MIN(fetched_end, range->end), &message)) {
            on_record(context, &message);
        }
    }
    return READ_COMPLETE;
}
