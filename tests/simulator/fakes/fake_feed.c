#include "kafka/feed.h"

#include "base/memory.h"
#include "tests/simulator/world/cluster.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

/* The topics that feeds read have one partition. */
struct feed_topic {
    struct feed_source source;
    struct log *log;
    struct follower follower;
    int64_t position;
    bool caught_up;
};

struct feed {
    struct feed_topic *topics;
    size_t count;
};

static void poll_log(void *argument) {
    struct feed_topic *topic = argument;
    const struct log *log = topic->log;
    if (!log_is_reachable(log, process_running())) {
        timer_set(&topic->follower.timer, random_between(100 * MS, 1500 * MS));
        return;
    }
    struct kafka_message message;
    while (log_read(log, &topic->position, log->end, &message)) {
        if (message.record.value) {
            topic->source.on_record(topic->source.context, message.record.value, message.record.value_length,
                                    message.timestamp_ms);
        }
    }
    topic->caught_up = true;
}

struct feed *feed_new(const struct kafka_link *link, const struct feed_source *sources, size_t count,
                      struct error *error) {
    (void)link;
    (void)error;
    struct feed *feed = memory_new(1, sizeof *feed);
    feed->topics = memory_new(count, sizeof *feed->topics);
    for (const struct feed_source *source = sources; source < sources + count; source++) {
        if (source->on_record) {
            struct feed_topic *topic = &feed->topics[feed->count++];
            topic->source = *source;
            topic->log = topic_log(cluster_find(source->topic), 0);
            topic->follower.timer =
                (struct timer){.process = process_running(), .run = poll_log, .context = topic};
            LIST_INSERT_HEAD(&topic->log->followers, &topic->follower, in_log);
            timer_set(&topic->follower.timer, scenario_latency_us());
        }
    }
    return feed;
}

void feed_free(struct feed *feed) {
    for (size_t i = 0; i < feed->count; i++) {
        LIST_REMOVE(&feed->topics[i].follower, in_log);
        timer_cancel(&feed->topics[i].follower.timer);
    }
    free(feed->topics);
    free(feed);
}

bool feed_has_caught_up(const struct feed *feed) {
    bool caught_up = true;
    for (size_t i = 0; i < feed->count; i++) {
        caught_up &= feed->topics[i].caught_up;
    }
    return caught_up;
}

bool feed_is_connected(const struct feed *feed) {
    (void)feed;
    return cluster_is_reachable(process_running());
}
