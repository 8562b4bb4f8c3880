#include "kafka/fetcher.h"

#include "base/memory.h"
#include "tests/simulator/world/cluster.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

struct queued_message {
    struct kafka_message message;
    STAILQ_ENTRY(queued_message) in_queue;
};

struct fetcher {
    void (*on_messages)(void *context);
    void *context;
    size_t queue_limit;
    struct timer timer;
};

/* Like librdkafka, it knows a log only by its name and an offset. */
struct fetch {
    struct fetcher *fetcher;
    struct log *log;
    struct follower follower;
    int64_t position;
    int64_t told_end; /* the last that it queued; negative for none */
    int64_t start;
    int64_t end;
    STAILQ_HEAD(, queued_message) queue;
    size_t queued;
};

static void notify(void *argument) {
    struct fetcher *fetcher = argument;
    timer_set(&fetcher->timer, SECOND);
    fetcher->on_messages(fetcher->context);
}

struct fetcher *fetcher_new(const struct kafka_link *link, const char *const *properties,
                            void (*on_messages)(void *context), void *context, struct error *error) {
    (void)link;
    (void)properties;
    (void)error;
    struct fetcher *fetcher = memory_new(1, sizeof *fetcher);
    fetcher->on_messages = on_messages;
    fetcher->context = context;
    fetcher->queue_limit = random_one_in(4) ? random_between(1, 4) : 128;
    fetcher->timer = (struct timer){.process = process_running(), .run = notify, .context = fetcher};
    timer_set(&fetcher->timer, SECOND);
    return fetcher;
}

void fetcher_free(struct fetcher *fetcher) {
    timer_cancel(&fetcher->timer);
    free(fetcher);
}

static void enqueue(struct fetch *fetch, const struct kafka_message *message) {
    struct queued_message *queued = memory_new(1, sizeof *queued);
    queued->message = *message;
    queued->message.record = kafka_record_copy(&message->record);
    STAILQ_INSERT_TAIL(&fetch->queue, queued, in_queue);
    if (fetch->queued++ == 0) {
        timer_set(&fetch->fetcher->timer, random_between(10, 500));
    }
}

static void poll_log(void *argument) {
    struct fetch *fetch = argument;
    const struct log *log = fetch->log;
    if (!log_is_reachable(log, process_running())) {
        timer_set(&fetch->follower.timer, random_between(100 * MS, 1500 * MS));
        return;
    }
    if (fetch->queued >= fetch->fetcher->queue_limit) {
        return;
    }
    if (fetch->position < log->start || fetch->position > log->end) {
        fetch->position = log->start;
        fetch->told_end = -1;
    }
    fetch->start = log->start;
    fetch->end = log->end;
    struct kafka_message message;
    while (fetch->queued < fetch->fetcher->queue_limit &&
           log_read(log, &fetch->position, log->end, &message)) {
        enqueue(fetch, &message);
    }
    if (fetch->position == log->end && fetch->told_end != log->end) {
        fetch->told_end = log->end;
        enqueue(fetch,
                &(struct kafka_message){.partition = log->partition, .offset = log->end, .is_end = true});
    }
}

struct fetch *fetch_start(struct fetcher *fetcher, const char *topic, int32_t partition, int64_t offset) {
    struct fetch *fetch = memory_new(1, sizeof *fetch);
    fetch->fetcher = fetcher;
    fetch->log = topic_log(cluster_find(topic), partition);
    fetch->start = fetch->end = -1;
    fetch->follower.timer = (struct timer){.process = process_running(), .run = poll_log, .context = fetch};
    STAILQ_INIT(&fetch->queue);
    LIST_INSERT_HEAD(&fetch->log->followers, &fetch->follower, in_log);
    fetch_seek(fetch, offset);
    return fetch;
}

static struct kafka_message *dequeue(struct fetch *fetch) {
    struct queued_message *queued = STAILQ_FIRST(&fetch->queue);
    STAILQ_REMOVE_HEAD(&fetch->queue, in_queue);
    fetch->queued--;
    return &queued->message;
}

static void drop_queue(struct fetch *fetch) {
    while (fetch->queued > 0) {
        fetched_message_free(dequeue(fetch));
    }
    timer_cancel(&fetch->follower.timer);
}

void fetch_stop(struct fetch *fetch) {
    drop_queue(fetch);
    LIST_REMOVE(&fetch->follower, in_log);
    free(fetch);
}

void fetch_seek(struct fetch *fetch, int64_t offset) {
    process_fault_point();
    report_trace("fetches %s[%d] from %lld", fetch->log->topic->name, fetch->log->partition,
                 (long long)offset);
    drop_queue(fetch);
    fetch->position = offset;
    fetch->told_end = -1;
    timer_set(&fetch->follower.timer, scenario_latency_us());
}

struct kafka_message *fetch_take(struct fetch *fetch) {
    if (fetch->queued == 0) {
        return NULL;
    }
    process_fault_point();
    if (fetch->queued == fetch->fetcher->queue_limit) {
        timer_set(&fetch->follower.timer, scenario_latency_us());
    }
    fetch->log->was_read = true;
    return dequeue(fetch);
}

void fetched_message_free(struct kafka_message *message) {
    kafka_record_free(&message->record);
    free(message);
}

size_t fetch_queued(const struct fetch *fetch) {
    return fetch->queued;
}

void fetch_bounds(const struct fetch *fetch, int64_t *start, int64_t *end) {
    *start = fetch->start;
    *end = fetch->end;
}
