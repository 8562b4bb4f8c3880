#include "producer-tools/shared/sources.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/read_position.h"

struct source {
    rd_kafka_topic_t *topic;
    int32_t partition;
    bool with_later;
    int64_t first_offset;
    int64_t position;  /* the next offset to read; negative while that is unknown */
    int64_t latest_ms; /* the date of the last record read; before that, when the source was added */
    int64_t end;       /* as of `ends_ms` */
    bool is_fetching;
    bool is_absent;
    bool has_ended;
};

static const char *name_of(const struct source *source) {
    return rd_kafka_topic_name(source->topic);
}

static struct source *find(const struct sources *sources, const char *topic, int32_t partition) {
    for (size_t i = 0; i < sources->count; i++) {
        if (sources->items[i].partition == partition && strcmp(name_of(&sources->items[i]), topic) == 0) {
            return &sources->items[i];
        }
    }
    return NULL;
}

void sources_add(struct sources *sources, const char *topic, int32_t partition, int64_t offset,
                 bool with_later) {
    struct source *source = find(sources, topic, partition);
    if (!source) {
        sources->items = memory_grow(sources->items, &sources->capacity, sources->count + 1, sizeof *source);
        source = &sources->items[sources->count++];
        *source = (struct source){
            .topic = rd_kafka_topic_new(sources->client, topic, NULL),
            .partition = partition,
            .first_offset = offset,
            .position = offset,
            .latest_ms = clock_unix_ms(),
        };
        sources->ends_ms = 0;
    }
    source->with_later |= with_later;
}

static void stop_fetching(struct source *source) {
    if (source->is_fetching) {
        rd_kafka_consume_stop(source->topic, source->partition);
    }
    source->is_fetching = false;
}

static void rewind_source(struct source *source) {
    stop_fetching(source);
    source->has_ended = false;
    source->position = source->first_offset;
}

void sources_rewind(struct sources *sources) {
    for (size_t i = 0; i < sources->count; i++) {
        rewind_source(&sources->items[i]);
    }
}

void sources_free(struct sources *sources) {
    sources_rewind(sources);
    for (size_t i = 0; i < sources->count; i++) {
        rd_kafka_topic_destroy(sources->items[i].topic);
    }
    free(sources->items);
}

bool sources_fetch(struct sources *sources, struct error *error) {
    for (struct source *source = sources->items; source < sources->items + sources->count; source++) {
        if (source->is_fetching || source->is_absent) {
            continue;
        }
        if (rd_kafka_consume_start_queue(source->topic, source->partition, source->position,
                                         sources->queue)) {
            return error_set(error, ERROR_SETUP, "cannot read %s: %s", name_of(source),
                             rd_kafka_err2str(rd_kafka_last_error()));
        }
        source->is_fetching = true;
    }
    return true;
}

/* Our offset belongs to a log that is gone, and the next of this name may have grown past it. */
static void forget_log(struct sources *sources, struct source *source) {
    source->first_offset = RD_KAFKA_OFFSET_BEGINNING;
    rewind_source(source);
    sources->ends_ms = 0;
}

bool sources_note(struct sources *sources, const rd_kafka_message_t *message) {
    struct source *source =
        message->rkt ? find(sources, rd_kafka_topic_name(message->rkt), message->partition) : NULL;
    bool is_end = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    if (source && (is_end || !message->err)) {
        if (message->offset < source->position) { /* librdkafka has gone back to the start of another log */
            sources->ends_ms = 0;
        }
        source->position = message->offset + !is_end;
        source->latest_ms = is_end ? source->latest_ms : rd_kafka_message_timestamp(message, NULL);
        source->has_ended |= is_end;
    }
    return !message->err || is_end || refusal_is_for_missing_partition(message->err);
}

static bool is_first_of_topic(const struct sources *sources, size_t index) {
    size_t first = 0;
    while (sources->items[first].topic != sources->items[index].topic) {
        first++;
    }
    return first == index;
}

/* The number of partitions, or TOPIC_UNREACHABLE. */
static int recount_topic(struct sources *sources, rd_kafka_topic_t *topic) {
    int count = topic_partition_count(sources->client, rd_kafka_topic_name(topic), PROBE_MS);
    for (size_t i = 0; i < sources->count && count != TOPIC_UNREACHABLE; i++) {
        struct source *source = &sources->items[i];
        if (source->topic != topic) {
            continue;
        }
        if (source->partition >= count && !source->is_absent) {
            forget_log(sources, source);
        }
        source->is_absent = source->partition >= count;
        if (source->with_later && source->partition + 1 < count) {
            sources_add(sources, name_of(source), source->partition + 1, RD_KAFKA_OFFSET_BEGINNING, true);
        }
    }
    return count;
}

void sources_recount(struct sources *sources) {
    for (size_t i = 0; i < sources->count; i++) {
        if (is_first_of_topic(sources, i)) {
            recount_topic(sources, sources->items[i].topic);
        }
    }
}

bool sources_check_positions(struct sources *sources) {
    sources_recount(sources);
    for (struct source *source = sources->items; source < sources->items + sources->count; source++) {
        struct read_position position = {source->position, source->latest_ms};
        enum position_check check =
            read_position_check(position, sources->client, name_of(source), source->partition);
        if (check == POSITION_UNCHECKED) {
            return false;
        }
        if (check == POSITION_IS_VOID) {
            forget_log(sources, source);
        }
    }
    return true;
}

void sources_move(struct sources *sources, rd_kafka_t *client) {
    for (struct source *source = sources->items; source < sources->items + sources->count; source++) {
        stop_fetching(source);
        rd_kafka_topic_t *topic = rd_kafka_topic_new(client, name_of(source), NULL);
        rd_kafka_topic_destroy(source->topic);
        source->topic = topic;
    }
    rd_kafka_queue_destroy(sources->queue);
    sources->queue = rd_kafka_queue_new(client);
    sources->client = client;
}

bool sources_is_absent(const struct sources *sources, const char *topic, int32_t partition) {
    const struct source *source = find(sources, topic, partition);
    return source && source->is_absent;
}

bool sources_have_ended(const struct sources *sources) {
    for (size_t i = 0; i < sources->count; i++) {
        if (!sources->items[i].has_ended && !sources->items[i].is_absent) {
            return false;
        }
    }
    return true;
}

static bool find_ends(struct sources *sources, rd_kafka_topic_t *topic) {
    int count = recount_topic(sources, topic);
    if (count <= 0) {
        return count == TOPIC_MISSING;
    }
    int64_t *ends = memory_new(count, sizeof *ends);
    bool found = !topic_find_offsets(ends, sources->client, rd_kafka_topic_name(topic), 0, count,
                                     RD_KAFKA_OFFSET_END, PROBE_MS);
    for (struct source *source = sources->items; found && source < sources->items + sources->count;
         source++) {
        if (source->topic == topic && !source->is_absent) {
            source->end = ends[source->partition];
            if (source->position > source->end) {
                forget_log(sources, source);
            }
        }
    }
    free(ends);
    return found;
}

bool sources_have_read_until(struct sources *sources, int64_t when_ms) {
    if (sources->ends_ms <= when_ms) {
        int64_t now_ms = clock_monotonic_ms();
        for (size_t i = 0; i < sources->count; i++) {
            if (is_first_of_topic(sources, i) && !find_ends(sources, sources->items[i].topic)) {
                return false;
            }
        }
        sources->ends_ms = now_ms;
    }
    for (const struct source *source = sources->items; source < sources->items + sources->count; source++) {
        if (!source->is_absent && source->position < source->end) {
            return false;
        }
    }
    return true;
}
