#include "transport/kafka/kafka_transport.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "transport/kafka/intake/intake.h"
#include "transport/kafka/kv_publisher.h"
#include "transport/kafka/leader_tasks.h"

enum {
    CONNECT_MS = 10000,
    STOP_MS = 5000,
    CHECK_MS = 5,
    SERVING_CHECK_MS = 1000,
    SLOW_START_MS = 15000
};

enum phase {
    PHASE_CATCHING_UP, /* reading the models and control topics, which the first job needs */
    PHASE_REGISTERING,
    PHASE_REGISTERED,
    PHASE_JOINING,
    PHASE_SERVING,
    PHASE_LEAVING,
};

struct kafka_transport {
    struct kafka_transport_settings settings;
    struct kafka_link link;
    struct registry_client *registry_client;
    struct feed *feed;
    struct kv_publisher *kv_publisher;
    struct intake *intake;
    struct routing *routing;
    struct cancels *cancels;
    struct work_settings work_settings;
    struct work *work;
    struct leader_tasks *leader_tasks;
    bool retired;

    enum phase phase;
    int64_t deadline_ms;
    struct watch *timer;
    bool warned_of_no_partition;
};

static void on_registry_change(void *context) {
    struct kafka_transport *transport = context;
    if (!transport->work) {
        return;
    }
    const char *model = transport->link.model;
    bool retired = registry_find(registry_client_registry(transport->registry_client), model)->model_retired;
    if (retired && !transport->retired) {
        log_warning("the model %s is retired, so its jobs are refused; sluice models restore undoes that",
                    model);
    } else if (transport->retired && !retired) {
        log_info("the model %s has been restored", model);
    }
    transport->retired = retired;
    work_set_retired(transport->work, retired);
    leader_tasks_note_change(transport->leader_tasks);
}

static void join_groups(struct kafka_transport *transport) {
    const struct kafka_link *link = &transport->link;
    struct error error;
    transport->intake = intake_new(link, transport->registry_client, transport->routing,
                                   &transport->settings.reply_policy, &error);
    transport->work = transport->intake ? work_new(link, &transport->work_settings, &error) : NULL;
    if (!transport->work) {
        kafka_link_fail(link, &error);
    }
    transport->leader_tasks =
        leader_tasks_new(link, transport->registry_client, transport->intake, &transport->work_settings);
    on_registry_change(transport);
}

static void on_control_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct kafka_transport *transport = context;
    bool is_cancel = cancels_add(transport->cancels, value, length, timestamp_ms);
    if (transport->work && is_cancel) {
        work_check_cancels(transport->work);
    } else if (transport->work) {
        log_warning("passed over a record of %s that is not {\"cancel\": \"JOB_ID\"}",
                    transport->link.topics[TOPIC_CONTROL]);
    }
}

static int64_t read_load(void *context, struct load_report *report) {
    const struct kafka_transport *transport = context;
    return transport->work ? work_read_load(transport->work, report) : 0;
}

static void note_partitions(void *context, const struct load_report *report) {
    const struct kafka_transport *transport = context;
    registry_client_note_partitions(transport->registry_client, report);
}

static void check_partitions(struct kafka_transport *transport) {
    if (!transport->work || !group_has_joined(work_group(transport->work))) {
        return;
    }
    bool has_none = group_assigned_count(work_group(transport->work)) == 0;
    if (has_none && !transport->warned_of_no_partition) {
        log_warning("this worker has no partition of %s, so it stands by: there are more workers than "
                    "partitions; add some with kafka-topics.sh --alter",
                    transport->link.work_topics.names[PRIORITY_INTERACTIVE]);
    }
    transport->warned_of_no_partition = has_none;
}

static bool has_joined(const struct kafka_transport *transport) {
    return !transport->work || (group_has_joined(intake_group(transport->intake)) &&
                                group_has_joined(work_group(transport->work)));
}

void kafka_transport_join(struct kafka_transport *transport) {
    if (transport->phase != PHASE_REGISTERED) {
        return;
    }
    transport->phase = PHASE_JOINING;
    if (!transport->settings.takes_no_jobs) {
        join_groups(transport);
    }
}

static void continue_starting(struct kafka_transport *transport) {
    bool takes_jobs = !transport->settings.takes_no_jobs;
    if (transport->phase == PHASE_CATCHING_UP && feed_has_caught_up(transport->feed)) {
        transport->phase = PHASE_REGISTERING;
        registry_client_register(transport->registry_client,
                                 takes_jobs ? transport->work_settings.info : NULL,
                                 takes_jobs ? service_profile(transport->work_settings.service) : NULL);
    }
    if (transport->phase == PHASE_REGISTERING && registry_client_has_registered(transport->registry_client)) {
        transport->phase = PHASE_REGISTERED;
        transport->settings.on_registered(transport->settings.context);
    }
    if (transport->phase == PHASE_JOINING && has_joined(transport)) {
        transport->phase = PHASE_SERVING;
        check_partitions(transport);
        transport->settings.on_joined(transport->settings.context);
    }
    if (clock_monotonic_ms() > transport->deadline_ms) {
        log_warning("still waiting for Kafka to %s",
                    transport->phase < PHASE_JOINING ? "register the model" : "assign partitions");
        transport->deadline_ms = clock_monotonic_ms() + SLOW_START_MS;
    }
}

static bool has_left(const struct kafka_transport *transport) {
    return producer_unacknowledged(transport->link.producer).records == 0 &&
           (!transport->intake ||
            (group_has_left(intake_group(transport->intake)) && group_has_left(work_group(transport->work)) &&
             leader_tasks_has_left(transport->leader_tasks)));
}

static void check_phase(void *argument) {
    struct kafka_transport *transport = argument;
    if (transport->phase == PHASE_SERVING) {
        check_partitions(transport);
    } else if (transport->phase != PHASE_LEAVING) {
        continue_starting(transport);
    } else if (transport->work && group_is_draining(work_group(transport->work))) {
        transport->deadline_ms = clock_monotonic_ms() + STOP_MS;
    } else if (has_left(transport) || clock_monotonic_ms() > transport->deadline_ms) {
        transport->settings.on_stopped(transport->settings.context, has_left(transport));
        return;
    }
    watch_schedule(transport->timer, transport->phase == PHASE_SERVING ? SERVING_CHECK_MS : CHECK_MS);
}

static bool check_topics(const struct kafka_transport *transport, struct error *error) {
    const struct kafka_link *link = &transport->link;
    const struct work_topics *work = transport->settings.takes_no_jobs ? NULL : &link->work_topics;
    rd_kafka_t *client = producer_client(link->producer);
    return kafka_client_connect(client, link->settings, CONNECT_MS, error) &&
           topics_check_all(client, link->settings->namespace, work, transport->settings.partitions, error);
}

bool kafka_transport_ensure_topics(const struct kafka_transport *transport, struct error *error) {
    const struct kafka_link *link = &transport->link;
    const struct work_topics *work = transport->settings.takes_no_jobs ? NULL : &link->work_topics;
    return topics_ensure_all(producer_client(link->producer), link->settings->namespace, work,
                             transport->settings.partitions, error);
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
        .work_topics = work_topics_of(settings->kafka->namespace, settings->model),
        .on_failure = settings->on_failure,
        .context = settings->context,
    };
    if (!kafka_link_open(link, error) || !check_topics(transport, error)) {
        kafka_transport_free(transport);
        return NULL;
    }
    return transport;
}

static bool prepare_work(struct kafka_transport *transport, const struct work_settings *work,
                         struct error *error) {
    const struct kafka_link *link = &transport->link;
    struct routing_settings routing = {
        .mode = transport->settings.routing_mode,
        .redis = transport->settings.redis,
        .namespace = link->settings->namespace,
        .worker = link->worker,
        .model = link->model,
        .deadline_ms = transport->settings.routing_deadline_ms,
        .registry = registry_client_registry(transport->registry_client),
        .context = transport,
        .read_load = read_load,
        .on_refresh = note_partitions,
    };
    transport->routing = routing_new(link->loop, &routing, error);
    if (!transport->routing) {
        return false;
    }
    transport->cancels = cancels_new();
    transport->work_settings = *work;
    transport->work_settings.model = link->model;
    transport->work_settings.cancels = transport->cancels;
    transport->work_settings.routing = transport->routing;
    return true;
}

bool kafka_transport_start(struct kafka_transport *transport, const struct work_settings *work,
                           const struct kv_event_source *events, struct error *error) {
    const struct kafka_link *link = &transport->link;
    bool takes_jobs = !transport->settings.takes_no_jobs;
    transport->registry_client = registry_client_new(link, on_registry_change, transport);
    if (takes_jobs && !prepare_work(transport, work, error)) {
        return false;
    }
    transport->work_settings.registry = registry_client_registry(transport->registry_client);
    transport->kv_publisher = kv_publisher_new(link, events);
    /* The sources without a callback only check ACLs at start: a takeover is too late for that, and a failed
     * commit does not name the topic. */
    struct feed_source sources[] = {registry_client_feed_source(transport->registry_client),
                                    {link->topics[TOPIC_CONTROL], on_control_record, transport},
                                    {link->topics[TOPIC_TOKENS]},
                                    {link->topics[TOPIC_JOURNAL]},
                                    {link->topics[TOPIC_COMMITS]},
                                    {link->work_topics.names[PRIORITY_INTERACTIVE]},
                                    {link->work_topics.names[PRIORITY_BATCH]}};
    transport->feed = feed_new(link, sources, takes_jobs ? COUNT_OF(sources) : 1, error);
    transport->deadline_ms = clock_monotonic_ms() + SLOW_START_MS;
    watch_schedule(transport->timer, CHECK_MS);
    return transport->feed;
}

void kafka_transport_publish(struct kafka_transport *transport, const struct cache_event *events,
                             size_t count) {
    if (transport->kv_publisher) {
        kv_publisher_add(transport->kv_publisher, events, count);
    }
    if (transport->kv_publisher && transport->routing) {
        routing_note_cache(transport->routing, events, count);
    }
}

struct work_status kafka_transport_status(const struct kafka_transport *transport) {
    if (!transport->work) {
        return (struct work_status){0};
    }
    struct work_status status = work_status(transport->work);
    struct intake_status intake = intake_status(transport->intake);
    status.jobs_lost += intake.lost;
    status.jobs_failed += intake.lost;
    for (int how = 0; how < ROUTED_COUNT; how++) {
        status.routed[how] = routing_count(transport->routing, how);
    }
    /* Unread requests are assumed to be interactive, and for the default model. */
    const char *usual = registry_client_resolve(transport->registry_client, NULL);
    if (usual && strcmp(usual, transport->link.model) == 0) {
        status.queued_jobs[PRIORITY_INTERACTIVE] += intake.backlog;
    }
    return status;
}

bool kafka_transport_is_connected(const struct kafka_transport *transport) {
    return !transport->feed || feed_is_connected(transport->feed);
}

const struct measured_queues *kafka_transport_queues(const struct kafka_transport *transport) {
    return transport->leader_tasks ? leader_tasks_queues(transport->leader_tasks) : NULL;
}

const struct digest *kafka_transport_fleet_key(const struct kafka_transport *transport) {
    const struct registry *registry =
        transport->registry_client ? registry_client_registry(transport->registry_client) : NULL;
    return registry && registry->has_fleet_key ? &registry->fleet_key : NULL;
}

void kafka_transport_stop(struct kafka_transport *transport) {
    if (transport->intake) {
        group_leave(intake_group(transport->intake), 0);
        group_leave(work_group(transport->work), transport->settings.drain_ms);
        leader_tasks_leave(transport->leader_tasks);
    }
    if (transport->routing) {
        routing_leave(transport->routing);
    }
    if (transport->kv_publisher) {
        registry_client_leave(transport->registry_client);
        kv_publisher_close(transport->kv_publisher);
        transport->kv_publisher = NULL;
    }
    transport->phase = PHASE_LEAVING;
    transport->deadline_ms = clock_monotonic_ms() + STOP_MS;
    watch_schedule(transport->timer, 0);
}

void kafka_transport_free(struct kafka_transport *transport) {
    if (transport->intake) {
        leader_tasks_free(transport->leader_tasks);
        intake_free(transport->intake);
        work_free(transport->work);
    }
    if (transport->feed) {
        feed_free(transport->feed);
    }
    if (transport->routing) {
        routing_free(transport->routing);
        cancels_free(transport->cancels);
    }
    if (transport->registry_client) {
        registry_client_free(transport->registry_client);
    }
    kafka_link_close(&transport->link);
    work_topics_free(&transport->link.work_topics);
    watch_free(transport->timer);
    free(transport);
}
