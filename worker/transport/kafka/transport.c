#include "transport/kafka/transport.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/intake/intake.h"
#include "transport/kafka/kv_publisher.h"
#include "transport/kafka/producer.h"

enum {
    CONNECT_MS = 10000,
    STOP_MS = 5000,
    CHECK_MS = 5,
    SERVING_CHECK_MS = 1000,
    SLOW_START_MS = 15000
};

enum phase {
    PHASE_CATCHING_UP, /* with the models and the cancels, which the first job needs */
    PHASE_JOINING,
    PHASE_SERVING,
    PHASE_LEAVING,
};

struct kafka_transport {
    struct kafka_transport_settings settings;
    struct kafka_link link;
    struct catalog *catalog;
    struct feed *feed;
    struct kv_publisher *kv_publisher;
    struct intake *intake;
    struct work *work;

    enum phase phase;
    int64_t deadline_ms;
    struct watch *timer;
    bool warned_of_no_partition;
};

static void join_groups(struct kafka_transport *transport) {
    struct error error;
    transport->intake =
        intake_new(&transport->link, transport->catalog, &transport->settings.reply_policy, &error);
    if (!transport->intake || !work_join(transport->work, &error)) {
        kafka_link_fail(&transport->link, &error);
    }
    transport->phase = PHASE_JOINING;
}

static void check_partitions(struct kafka_transport *transport) {
    if (!group_has_joined(work_group(transport->work))) {
        return;
    }
    bool has_none = work_status(transport->work).partitions == 0;
    if (has_none && !transport->warned_of_no_partition) {
        log_warning("this worker has no partition of %s, so it stands by: there are more workers than "
                    "partitions; add some with kafka-topics.sh --alter",
                    transport->link.work_topic);
    }
    transport->warned_of_no_partition = has_none;
}

static void continue_starting(struct kafka_transport *transport) {
    if (transport->phase == PHASE_CATCHING_UP) {
        if (feed_has_caught_up(transport->feed) && catalog_has_own_model(transport->catalog)) {
            join_groups(transport);
        }
    } else if (group_has_joined(intake_group(transport->intake)) &&
               group_has_joined(work_group(transport->work))) {
        transport->phase = PHASE_SERVING;
        check_partitions(transport);
        transport->settings.on_joined(transport->settings.context);
    }
    if (clock_monotonic_ms() > transport->deadline_ms) {
        log_warning("still waiting for Kafka to %s",
                    transport->phase == PHASE_CATCHING_UP ? "register the model" : "assign partitions");
        transport->deadline_ms = clock_monotonic_ms() + SLOW_START_MS;
    }
}

static bool has_left(const struct kafka_transport *transport) {
    return producer_unacknowledged(transport->link.producer).records == 0 &&
           (!transport->intake ||
            (group_has_left(intake_group(transport->intake)) && group_has_left(work_group(transport->work))));
}

static void check_phase(void *argument) {
    struct kafka_transport *transport = argument;
    if (transport->phase == PHASE_SERVING) {
        check_partitions(transport);
    } else if (transport->phase != PHASE_LEAVING) {
        continue_starting(transport);
    } else if (has_left(transport) || clock_monotonic_ms() > transport->deadline_ms) {
        transport->settings.on_stopped(transport->settings.context, has_left(transport));
        return;
    }
    watch_schedule(transport->timer, transport->phase == PHASE_SERVING ? SERVING_CHECK_MS : CHECK_MS);
}

static bool prepare_topics(const struct kafka_transport *transport, struct error *error) {
    const struct kafka_link *link = &transport->link;
    enum topic_kind kinds[TOPIC_KIND_COUNT];
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        kinds[kind] = kind;
    }
    rd_kafka_t *client = producer_client(link->producer);
    return kafka_client_connect(client, link->settings, CONNECT_MS, error) &&
           topics_ensure(client, link->settings->namespace, kinds, TOPIC_KIND_COUNT, error) &&
           topics_ensure_work(client, link->work_topic, transport->settings.partitions, error);
}

struct kafka_transport *kafka_transport_new(struct event_base *loop,
                                            const struct kafka_transport_settings *settings,
                                            struct error *error) {
    struct kafka_transport *transport = memory_new(1, sizeof *transport);
    transport->settings = *settings;
    transport->timer = watch_timer(loop, check_phase, transport);
    struct kafka_link *link = &transport->link;
    *link = (struct kafka_link){
        .loop = loop,
        .settings = settings->kafka,
        .worker = settings->worker,
        .model = settings->model,
        .work_topic = topic_work_name(settings->kafka->namespace, settings->model),
        .on_failure = settings->on_failure,
        .context = settings->context,
    };
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        link->topics[kind] = topic_name(settings->kafka->namespace, kind);
    }
    link->producer = producer_new(link, error);
    if (!link->producer || !prepare_topics(transport, error)) {
        kafka_transport_free(transport);
        return NULL;
    }
    return transport;
}

bool kafka_transport_start(struct kafka_transport *transport, const struct work_settings *work,
                           const struct kv_event_source *events, struct error *error) {
    const struct kafka_link *link = &transport->link;
    transport->work = work_new(link, work, error);
    if (!transport->work) {
        return false;
    }
    transport->catalog = catalog_new(link);
    transport->kv_publisher = kv_publisher_new(link, events);
    struct feed_source sources[] = {catalog_source(transport->catalog), work_control_source(transport->work)};
    transport->feed = feed_new(link, sources, COUNT_OF(sources), error);
    transport->deadline_ms = clock_monotonic_ms() + SLOW_START_MS;
    watch_schedule(transport->timer, CHECK_MS);
    return transport->feed;
}

void kafka_transport_publish(struct kafka_transport *transport, const struct cache_event *events,
                             size_t count) {
    if (transport->kv_publisher) {
        kv_publisher_add(transport->kv_publisher, events, count);
    }
}

struct work_status kafka_transport_status(const struct kafka_transport *transport) {
    return transport->work ? work_status(transport->work) : (struct work_status){0};
}

void kafka_transport_stop(struct kafka_transport *transport) {
    if (transport->intake) {
        group_leave(intake_group(transport->intake));
        group_leave(work_group(transport->work));
    }
    if (transport->kv_publisher) {
        kv_publisher_close(transport->kv_publisher);
        transport->kv_publisher = NULL;
    }
    transport->phase = PHASE_LEAVING;
    transport->deadline_ms = clock_monotonic_ms() + STOP_MS;
    watch_schedule(transport->timer, 0);
}

void kafka_transport_free(struct kafka_transport *transport) {
    if (transport->intake) {
        intake_free(transport->intake);
    }
    if (transport->feed) {
        feed_free(transport->feed);
    }
    if (transport->work) {
        work_free(transport->work);
        catalog_free(transport->catalog);
    }
    if (transport->link.producer) {
        producer_free(transport->link.producer);
    }
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        free(transport->link.topics[kind]);
    }
    free(transport->link.work_topic);
    watch_free(transport->timer);
    free(transport);
}
