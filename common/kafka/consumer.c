#include "kafka/consumer.h"

#include <string.h>
#include <sys/queue.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/fetcher.h"
#include "kafka/producer.h"

enum {
    LOOKUP_MS = 1000,
    CHECK_EVERY_MS = 1000,
    STRICT_CHECK_EVERY_MS = 2000,
    MESSAGES_PER_TURN = 256
};

/* An early record of a log. No record of the same log that is dated later can have so low an offset, which
 * tells it from a log that has taken its name. */
struct anchor {
    int64_t offset; /* negative for none */
    int64_t timestamp_ms;
    bool is_estimate; /* dated by our clock, until a message comes */
};

struct cursor {
    int32_t partition;
    int64_t first_offset;
    int64_t position;
    int64_t end; /* as of the consumer's `ends_ms` */
    struct anchor anchor;
    bool has_ended;
    struct fetch *fetch; /* or NULL */

    struct {
        int64_t position; /* these two as they were when the check began */
        struct anchor anchor;
        int64_t end;
    } check;
};

struct subscription {
    STAILQ_ENTRY(subscription) in_consumer;
    struct consumer *consumer;
    struct subscription_spec spec;
    struct cursor *cursors;
    size_t cursor_count;
    size_t cursor_capacity;
    bool is_closed;

    struct topic_absence absence;
    struct {
        bool is_skipped;
        int partition_count; /* or TOPIC_MISSING, or TOPIC_UNREACHABLE */
        bool is_replaced;
        int64_t *starts; /* [partition_count] for consumer_start_at, as is the next; or NULL */
        int64_t *ends;
    } check;
};

/* While a check runs, each `check` and `absence` belongs to the background thread. */
struct consumer {
    const struct kafka_link *link;
    bool is_strict;
    struct fetcher *fetcher;
    STAILQ_HEAD(, subscription) subscriptions;
    struct watch *serve_timer;
    bool is_started;
    int64_t since_ms;       /* unless 0, nothing is fetched until the offsets at this time are found */
    int64_t ends_ms;        /* these times are monotonic */
    int64_t wanted_ends_ms; /* the ends are looked up while this is after `ends_ms` */
    int64_t outage_began_ms;

    struct background *background;
    struct watch *check_timer;
    bool is_checking;
    struct {
        int64_t began_ms;
        int64_t since_ms;
        bool is_stale;
        bool finds_ends;
        bool is_complete; /* every lookup was answered */
    } check;
};

static struct subscription *find_subscription(const struct consumer *consumer, const char *topic) {
    struct subscription *subscription = STAILQ_FIRST(&consumer->subscriptions);
    while (subscription && strcmp(subscription->spec.topic, topic) != 0) {
        subscription = STAILQ_NEXT(subscription, in_consumer);
    }
    return subscription;
}

static struct cursor *find_cursor(const struct subscription *subscription, int32_t partition) {
    for (size_t i = 0; i < subscription->cursor_count; i++) {
        if (subscription->cursors[i].partition == partition) {
            return &subscription->cursors[i];
        }
    }
    return NULL;
}

static bool is_readable(const struct subscription *subscription, const struct cursor *cursor) {
    return !subscription->is_closed && cursor->partition < subscription->spec.partition_count;
}

static void stop_fetch(struct cursor *cursor) {
    if (cursor->fetch) {
        fetch_stop(cursor->fetch);
        cursor->fetch = NULL;
    }
}

static void restart_cursor(struct cursor *cursor, int64_t offset) {
    stop_fetch(cursor);
    cursor->first_offset = cursor->position = offset;
    cursor->anchor = (struct anchor){offset - 1, clock_unix_ms(), .is_estimate = true};
    cursor->has_ended = false;
}

static void update_fetches(struct consumer *consumer) {
    struct subscription *subscription;
    STAILQ_FOREACH (subscription, &consumer->subscriptions, in_consumer) {
        for (size_t i = 0; i < subscription->cursor_count; i++) {
            struct cursor *cursor = &subscription->cursors[i];
            if (!consumer->is_started || consumer->since_ms || !is_readable(subscription, cursor)) {
                stop_fetch(cursor);
            } else if (!cursor->fetch) {
                cursor->fetch = fetch_start(consumer->fetcher, subscription->spec.topic, cursor->partition,
                                            cursor->position);
            }
        }
    }
}

static void advance(struct consumer *consumer, struct cursor *cursor, const struct kafka_message *message) {
    if (message->offset < cursor->position) { /* librdkafka has gone back to the start of another log */
        consumer->ends_ms = 0;
    }
    cursor->position = message->offset + !message->is_end;
    cursor->has_ended |= message->is_end;
    if (cursor->anchor.is_estimate && !message->is_end) {
        cursor->anchor = (struct anchor){message->offset, message->timestamp_ms};
    } else if (cursor->anchor.offset < 0 && message->offset > 0) { /* retention has emptied the log */
        cursor->anchor = (struct anchor){message->offset - 1, clock_unix_ms()};
    }
}

static void serve(void *argument) {
    struct consumer *consumer = argument;
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        const char *topic;
        struct kafka_message *message = fetcher_take(consumer->fetcher, &topic);
        if (!message) {
            return;
        }
        const struct subscription *subscription = find_subscription(consumer, topic);
        advance(consumer, find_cursor(subscription, message->partition), message);
        subscription->spec.on_message(subscription->spec.context, message);
        fetched_message_free(message);
    }
    watch_schedule(consumer->serve_timer, 0);
}

/* The producer's client if there is one, since on ours each request would wait behind a fetch. */
static rd_kafka_t *lookup_client(const struct consumer *consumer) {
    return consumer->link->producer ? producer_client(consumer->link->producer) : consumer_client(consumer);
}

static bool find_offsets(int64_t *offsets, const struct subscription *subscription, int32_t first, int count,
                         int64_t when) {
    struct consumer *consumer = subscription->consumer;
    bool found = !topic_find_offsets(offsets, lookup_client(consumer), subscription->spec.topic, first, count,
                                     when, LOOKUP_MS);
    consumer->check.is_complete &= found;
    return found;
}

static bool is_another_log(const struct subscription *subscription, struct cursor *cursor) {
    const struct consumer *consumer = subscription->consumer;
    /* Once a lookup has failed, each further partition of that leader could take as long. */
    if (consumer->check.finds_ends && consumer->check.is_complete &&
        find_offsets(&cursor->check.end, subscription, cursor->partition, 1, RD_KAFKA_OFFSET_END) &&
        cursor->check.position > cursor->check.end) {
        return true;
    }
    const struct anchor *anchor = &cursor->check.anchor;
    int64_t later;
    return (consumer->is_strict || consumer->check.is_stale) && anchor->offset >= 0 &&
           find_offsets(&later, subscription, cursor->partition, 1, anchor->timestamp_ms + 1) && later >= 0 &&
           later <= anchor->offset;
}

static void check_topic(struct subscription *subscription) {
    struct consumer *consumer = subscription->consumer;
    const struct subscription_spec *spec = &subscription->spec;
    rd_kafka_t *client = consumer->is_strict ? lookup_client(consumer) : consumer_client(consumer);
    int count = subscription->check.partition_count = topic_partition_count(client, spec->topic, LOOKUP_MS);
    struct error error;
    if (spec->remake_partitions && topic_absence_is_overdue(&subscription->absence, spec->topic, count) &&
        !topics_ensure_replies(client, spec->topic, spec->remake_partitions, &error)) {
        log_error("%s", error.message);
    }
    if (count == TOPIC_UNREACHABLE) {
        consumer->check.is_complete = false;
        return;
    }
    bool is_replaced = count < spec->partition_count;
    for (size_t i = 0; i < subscription->cursor_count && !is_replaced; i++) {
        struct cursor *cursor = &subscription->cursors[i];
        is_replaced = cursor->partition < count && is_another_log(subscription, cursor);
    }
    subscription->check.is_replaced = is_replaced;
    if (client != consumer_client(consumer) && count > 0 && (is_replaced || count > spec->partition_count)) {
        topic_partition_count(consumer_client(consumer), spec->topic, 2 * LOOKUP_MS); /* ours must learn it */
    }
    if (consumer->check.since_ms && count > 0) {
        /* The ends first: a record that comes between the two lookups is then not passed over. */
        subscription->check.ends = memory_new(count, sizeof(int64_t));
        subscription->check.starts = memory_new(count, sizeof(int64_t));
        if (find_offsets(subscription->check.ends, subscription, 0, count, RD_KAFKA_OFFSET_END)) {
            find_offsets(subscription->check.starts, subscription, 0, count, consumer->check.since_ms);
        }
    }
}

static void run_check(void *argument) {
    struct consumer *consumer = argument;
    struct subscription *subscription;
    STAILQ_FOREACH (subscription, &consumer->subscriptions, in_consumer) {
        if (subscription->check.is_skipped) {
            continue;
        }
        check_topic(subscription);
        if (subscription->check.partition_count == TOPIC_UNREACHABLE) {
            return; /* the others would only wait as long */
        }
    }
}

/* What has been read is not read again, unless the position is past the end: then it is another log's. */
static void skip_to_start(struct subscription *subscription, int32_t partition) {
    struct cursor *cursor = find_cursor(subscription, partition);
    int64_t end = subscription->check.ends[partition];
    int64_t start = subscription->check.starts[partition] < 0 ? end : subscription->check.starts[partition];
    restart_cursor(cursor, cursor->position <= end ? MAX(cursor->position, start) : start);
}

static void apply_check(struct subscription *subscription) {
    struct consumer *consumer = subscription->consumer;
    struct subscription_spec *spec = &subscription->spec;
    int count = subscription->check.partition_count;
    bool is_replaced = subscription->check.is_replaced;
    bool has_changed = is_replaced || count != spec->partition_count;
    spec->partition_count = count;
    for (size_t i = 0; i < subscription->cursor_count; i++) {
        subscription->cursors[i].end = subscription->cursors[i].check.end;
        if (is_replaced) {
            restart_cursor(&subscription->cursors[i], RD_KAFKA_OFFSET_BEGINNING);
        }
    }
    for (int partition = 0; spec->is_whole && partition < count; partition++) {
        if (!find_cursor(subscription, partition)) {
            subscription_add(subscription, partition, RD_KAFKA_OFFSET_BEGINNING);
        }
        if (subscription->check.starts && consumer->check.is_complete) {
            skip_to_start(subscription, partition);
        }
    }
    if (has_changed) {
        consumer->ends_ms = 0;
    }
    if (has_changed && spec->on_change) {
        spec->on_change(spec->context, count, is_replaced);
    }
}

static void finish_check(void *argument, bool abandoned) {
    struct consumer *consumer = argument;
    bool is_complete = !abandoned && consumer->check.is_complete;
    bool is_answered = false;
    consumer->is_checking = false;
    if (is_complete && consumer->check.finds_ends) {
        consumer->ends_ms = consumer->check.began_ms;
    }
    struct subscription *subscription;
    STAILQ_FOREACH (subscription, &consumer->subscriptions, in_consumer) {
        int count = subscription->check.partition_count;
        is_answered |= count != TOPIC_UNREACHABLE;
        if (!abandoned && (count > 0 || (count == TOPIC_MISSING && !consumer->is_strict))) {
            apply_check(subscription);
        }
        free(subscription->check.starts);
        free(subscription->check.ends);
    }
    if (abandoned) {
        return;
    }
    if (is_complete && consumer->check.since_ms) {
        consumer->since_ms = 0;
    }
    /* Only now: the check used the old client, and a new one must not go on at the offsets of another log. */
    if (consumer->check.is_stale && (is_complete || consumer->is_strict)) {
        fetcher_renew(consumer->fetcher);
    }
    update_fetches(consumer);
    if (is_answered) {
        consumer->outage_began_ms = 0;
    } else if (consumer->outage_began_ms == 0) {
        consumer->outage_began_ms = clock_monotonic_ms();
    }
    watch_schedule(consumer->check_timer,
                   consumer->is_strict && is_answered ? STRICT_CHECK_EVERY_MS : CHECK_EVERY_MS);
}

static void start_check(void *argument) {
    struct consumer *consumer = argument;
    if (consumer->is_checking || !consumer->is_started) {
        return;
    }
    consumer->is_checking = true;
    consumer->check.began_ms = clock_monotonic_ms();
    consumer->check.since_ms = consumer->since_ms;
    consumer->check.is_stale = kafka_client_is_stale(consumer_client(consumer));
    consumer->check.finds_ends = consumer->check.is_stale || consumer->wanted_ends_ms > consumer->ends_ms;
    consumer->check.is_complete = true;
    struct subscription *subscription;
    STAILQ_FOREACH (subscription, &consumer->subscriptions, in_consumer) {
        memset(&subscription->check, 0, sizeof subscription->check);
        subscription->check.is_skipped = subscription->is_closed;
        subscription->check.partition_count = TOPIC_UNREACHABLE;
        for (size_t i = 0; i < subscription->cursor_count; i++) {
            subscription->cursors[i].check.position = subscription->cursors[i].position;
            subscription->cursors[i].check.anchor = subscription->cursors[i].anchor;
        }
    }
    background_submit(consumer->background, run_check, finish_check, consumer);
}

struct consumer *consumer_new(const struct kafka_link *link, const char *const *properties, bool is_strict,
                              struct error *error) {
    struct consumer *consumer = memory_new(1, sizeof *consumer);
    *consumer = (struct consumer){.link = link, .is_strict = is_strict};
    consumer->fetcher = fetcher_new(link, properties, serve, consumer, error);
    if (!consumer->fetcher) {
        free(consumer);
        return NULL;
    }
    fetcher_defer_renewal(consumer->fetcher);
    fetcher_share_queue(consumer->fetcher);
    STAILQ_INIT(&consumer->subscriptions);
    consumer->serve_timer = watch_timer(link->loop, serve, consumer);
    consumer->check_timer = watch_timer(link->loop, start_check, consumer);
    consumer->background = background_new(link->loop, "kafka-consumer");
    return consumer;
}

void consumer_free(struct consumer *consumer) {
    if (!consumer) {
        return;
    }
    background_free(consumer->background);
    consumer_stop(consumer);
    for (struct subscription *next, *each = STAILQ_FIRST(&consumer->subscriptions); each; each = next) {
        next = STAILQ_NEXT(each, in_consumer);
        free((char *)each->spec.topic);
        free(each->cursors);
        free(each);
    }
    watch_free(consumer->serve_timer);
    watch_free(consumer->check_timer);
    fetcher_free(consumer->fetcher);
    free(consumer);
}

rd_kafka_t *consumer_client(const struct consumer *consumer) {
    return fetcher_client(consumer->fetcher);
}

struct subscription *consumer_subscribe(struct consumer *consumer, const struct subscription_spec *spec) {
    struct subscription *subscription = find_subscription(consumer, spec->topic);
    if (subscription) {
        subscription->spec.is_whole |= spec->is_whole;
        return subscription;
    }
    subscription = memory_new(1, sizeof *subscription);
    *subscription = (struct subscription){.consumer = consumer, .spec = *spec};
    subscription->spec.topic = memory_copy_text(spec->topic);
    STAILQ_INSERT_TAIL(&consumer->subscriptions, subscription, in_consumer);
    return subscription;
}

void subscription_add(struct subscription *subscription, int32_t partition, int64_t offset) {
    struct cursor *cursor = find_cursor(subscription, partition);
    if (cursor && offset >= cursor->first_offset) {
        return;
    }
    if (!cursor) {
        subscription->cursors = memory_grow(subscription->cursors, &subscription->cursor_capacity,
                                            subscription->cursor_count + 1, sizeof *cursor);
        cursor = &subscription->cursors[subscription->cursor_count++];
        *cursor = (struct cursor){.partition = partition};
    }
    restart_cursor(cursor, offset);
}

void subscription_close(struct subscription *subscription) {
    subscription->is_closed = true;
    update_fetches(subscription->consumer);
}

int subscription_partition_count(const struct subscription *subscription) {
    return subscription->spec.partition_count;
}

int64_t subscription_position(const struct subscription *subscription, int32_t partition) {
    return find_cursor(subscription, partition)->position;
}

void consumer_start(struct consumer *consumer) {
    consumer->is_started = true;
    update_fetches(consumer);
    watch_schedule(consumer->check_timer, consumer->since_ms ? 0 : CHECK_EVERY_MS);
}

void consumer_start_at(struct consumer *consumer, int64_t since_ms) {
    if (!consumer->is_started) {
        consumer->since_ms = MAX(since_ms, 1);
        consumer_start(consumer);
    }
}

void consumer_stop(struct consumer *consumer) {
    consumer->is_started = false;
    update_fetches(consumer);
}

void consumer_rewind(struct consumer *consumer) {
    struct subscription *subscription;
    STAILQ_FOREACH (subscription, &consumer->subscriptions, in_consumer) {
        for (size_t i = 0; i < subscription->cursor_count; i++) {
            restart_cursor(&subscription->cursors[i], subscription->cursors[i].first_offset);
        }
    }
    update_fetches(consumer);
}

static bool holds_for_all(const struct consumer *consumer, bool (*holds)(const struct cursor *cursor)) {
    struct subscription *subscription;
    STAILQ_FOREACH (subscription, &consumer->subscriptions, in_consumer) {
        for (size_t i = 0; i < subscription->cursor_count; i++) {
            if (is_readable(subscription, &subscription->cursors[i]) && !holds(&subscription->cursors[i])) {
                return false;
            }
        }
    }
    return true;
}

static bool has_ended(const struct cursor *cursor) {
    return cursor->has_ended;
}

bool consumer_has_ended(const struct consumer *consumer) {
    return holds_for_all(consumer, has_ended);
}

static bool has_passed_end(const struct cursor *cursor) {
    return cursor->position >= cursor->end;
}

bool consumer_has_read_until(struct consumer *consumer, int64_t when_ms) {
    consumer->wanted_ends_ms = when_ms + 1;
    return consumer->ends_ms > when_ms && holds_for_all(consumer, has_passed_end);
}

int64_t consumer_outage_ms(const struct consumer *consumer) {
    return consumer->outage_began_ms ? clock_monotonic_ms() - consumer->outage_began_ms : 0;
}
