/* --brokers: the queue, and what goes with it: the worker's keys in Redis, and its role. */
#include "app/door.h"
#include "app/modes.h"
#include "app/role.h"
#include "base/log.h"
#include "base/memory.h"
#include "fleet/presence.h"
#include "redis/redis_tls.h"
#include "transport/kafka/transport.h"

enum state {
    STATE_STARTING,
    STATE_SERVING,
    STATE_STOPPING,
};

struct kafka_door {
    struct worker *worker;
    struct kafka_transport *kafka;
    struct presence *presence; /* NULL without Redis */
    struct role role;
    enum state state;
    bool stopped_in_order;
};

static void on_cache_events(void *self, const struct cache_event *events, size_t count) {
    struct kafka_door *door = self;
    kafka_transport_publish(door->kafka, events, count);
    if (door->presence) {
        presence_note_cache_events(door->presence, events, count);
    }
}

static void read_status(void *self, struct worker_status *status) {
    static const char *const state_names[] = {"starting", "ready", "stopping"};
    const struct kafka_door *door = self;
    struct work_status work = kafka_transport_status(door->kafka);
    bool is_cut_off = door->state == STATE_SERVING && !kafka_transport_is_connected(door->kafka);
    *status = (struct worker_status){
        .state = is_cut_off ? "no-broker" : state_names[door->state],
        .engine = service_stats(door->worker->service),
        .jobs_done = work.jobs_done,
        .jobs_failed = work.jobs_failed,
        .queued_batch_jobs = work.queued_jobs[PRIORITY_BATCH],
        .remote_prefills = door->role.pool.prefills,
        .remote_prefills_failed = door->role.pool.failed_prefills,
        .remote_blocks = door->role.pool.blocks,
        .oldest_queued_ms = work.oldest_queued_ms,
        .measured = kafka_transport_queues(door->kafka),
    };
    status->queued_jobs = work.queued_jobs[PRIORITY_INTERACTIVE] + work.queued_jobs[PRIORITY_BATCH];
}

static void set_state(struct kafka_door *door, enum state state) {
    door->state = state;
    if (door->presence) {
        presence_refresh(door->presence);
    }
}

/* Runs once Redis has the worker's keys, so that they are there before its first job. */
static void start_kafka(void *self) {
    struct kafka_door *door = self;
    if (door->state != STATE_STARTING) {
        return;
    }
    const struct worker *worker = door->worker;
    const struct settings *settings = worker->settings;
    const struct model_info *info = model_info(worker->checkpoint.model);
    struct work_settings work = {
        .service = worker->service,
        .tokenizer = worker->checkpoint.tokenizer,
        .info = info,
        .stream_interval_ms = settings->stream_interval_ms,
    };
    struct kv_event_source events = {
        .worker = worker->id,
        .model = settings->served_model_name,
        .medium = worker->checkpoint.backend->medium,
        .block_size = info->block_size,
        .with_token_ids = settings->kv_events_token_ids,
    };
    struct error error;
    if (!kafka_transport_start(door->kafka, &work, &events, &error)) {
        main_fail(door, &error);
    }
}

static void announce_serving(void *self) {
    struct kafka_door *door = self;
    const struct settings *settings = door->worker->settings;
    set_state(door, STATE_SERVING);
    char *source = memory_format("from %s.requests", settings->common.kafka.namespace);
    worker_door_started(door->worker, settings->role == ROLE_PREFILL ? "as a prefill worker" : source);
    free(source);
}

static void join_kafka(void *self) {
    struct kafka_door *door = self;
    kafka_transport_join(door->kafka);
}

/* The role comes first, since jobs are taken over as soon as a group is joined. */
static void start_role(void *self) {
    struct kafka_door *door = self;
    const struct worker *worker = door->worker;
    const struct settings *settings = worker->settings;
    const struct prefill_pool pool = {
        .loop = worker->loop,
        .service = worker->service,
        .info = model_info(worker->checkpoint.model),
        .medium = worker->checkpoint.backend->medium,
        .redis = settings->common.redis,
        .namespace = settings->common.kafka.namespace,
        .model = settings->served_model_name,
        .worker = worker->id,
    };
    struct error error;
    if (!role_start(&door->role, &pool, kafka_transport_fleet_key(door->kafka), join_kafka, door, &error)) {
        main_fail(door, &error);
    }
}

static void finish_stopping(void *self) {
    struct kafka_door *door = self;
    if (!door->stopped_in_order) {
        log_warning("stopped without an answer from Kafka; its jobs continue from the last commit");
    }
    worker_door_stopped(door->worker, door->stopped_in_order);
}

static void on_kafka_stopped(void *self, bool orderly) {
    struct kafka_door *door = self;
    door->stopped_in_order = orderly;
    if (door->presence) {
        presence_leave(door->presence, finish_stopping);
    } else {
        finish_stopping(door);
    }
}

static void stop_kafka(void *self) {
    struct kafka_door *door = self;
    kafka_transport_stop(door->kafka);
}

static void stop(void *self) {
    struct kafka_door *door = self;
    set_state(door, STATE_STOPPING);
    role_stop(&door->role, stop_kafka, door);
}

static bool start(void *self, struct error *error) {
    struct kafka_door *door = self;
    const struct worker *worker = door->worker;
    const struct settings *settings = worker->settings;
    /* Only now, so that a model that does not load leaves no topics behind. */
    if (!kafka_transport_ensure_topics(door->kafka, error)) {
        return false;
    }
    if (!settings->common.redis) {
        start_kafka(door);
        return true;
    }
    struct presence_settings wanted = {
        .url = settings->common.redis,
        .namespace = settings->common.kafka.namespace,
        .worker = worker->id,
        .model = settings->served_model_name,
        .device = worker->checkpoint.backend->device,
        .role = ROLE_NAMES[settings->role],
        .info = model_info(worker->checkpoint.model),
        .context = door,
        .read_status = read_status,
        .on_settled = start_kafka,
    };
    door->presence = presence_new(worker->loop, &wanted, error);
    return door->presence;
}

static bool connect_kafka(struct kafka_door *door, struct error *error) {
    const struct settings *settings = door->worker->settings;
    struct kafka_transport_settings wanted = {
        .kafka = &settings->common.kafka,
        .worker = door->worker->id,
        .model = settings->served_model_name,
        .partitions = settings->partitions,
        .redis = settings->common.redis,
        .routing_mode = settings->router,
        .routing_deadline_ms = settings->routing_deadline_ms,
        .drain_ms = settings->http.shutdown_timeout_s * 1000,
        .takes_no_jobs = settings->role == ROLE_PREFILL,
        .reply_policy = {settings->reply_topic_prefixes.items, settings->reply_topic_prefixes.count},
        .context = door,
        .on_registered = start_role,
        .on_joined = announce_serving,
        .on_stopped = on_kafka_stopped,
        .on_failure = main_fail,
    };
    door->kafka = kafka_transport_new(door->worker->loop, &wanted, error);
    door->worker->kafka = door->kafka;
    return door->kafka;
}

static void free_door(void *self) {
    struct kafka_door *door = self;
    if (door->presence) {
        presence_free(door->presence);
    }
    if (door->kafka) {
        kafka_transport_free(door->kafka);
    }
    role_free(&door->role);
    free(door);
}

static bool check_redis_url(const char *text, struct error *error) {
    struct redis_url url = {0};
    SSL_CTX *tls = NULL;
    bool usable = !text || redis_tls_read_url(&url, &tls, text, error);
    SSL_CTX_free(tls);
    redis_url_free(&url);
    return usable;
}

static void *open_door(struct worker *worker, struct error *error) {
    struct kafka_door *door = memory_new(1, sizeof *door);
    *door = (struct kafka_door){.worker = worker, .role = {worker->settings}};
    if (!check_redis_url(worker->settings->common.redis, error) || !role_listen(&door->role, error) ||
        !connect_kafka(door, error)) {
        free_door(door);
        return NULL;
    }
    return door;
}

static bool is_wanted(const struct settings *settings) {
    return settings->common.kafka.brokers;
}

const struct door DOOR_KAFKA = {is_wanted, open_door, start, on_cache_events, stop, free_door};
