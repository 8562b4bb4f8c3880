#include <signal.h>

#include "app/checkpoint.h"
#include "app/modes.h"
#include "app/role.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "fleet/presence.h"
#include "transport/kafka/transport.h"

enum {
    ID_SUFFIX_BYTES = 4
};

static const int STOP_SIGNALS[] = {SIGTERM, SIGINT};

enum state {
    STATE_STARTING,
    STATE_SERVING,
    STATE_STOPPING,
};

struct worker {
    struct event_base *loop;
    const struct settings *settings;
    char *id;
    struct checkpoint checkpoint;
    struct service *service;
    struct kafka_transport *kafka;
    struct presence *presence; /* NULL without Redis */
    struct role role;
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    enum state state;
    bool stopped_in_order;
};

static void on_cache_events(void *context, const struct cache_event *events, size_t count) {
    struct worker *worker = context;
    kafka_transport_publish(worker->kafka, events, count);
    if (worker->presence) {
        presence_note_cache_events(worker->presence, events, count);
    }
}

static void read_status(void *context, struct worker_status *status) {
    static const char *const state_names[] = {"starting", "ready", "stopping"};
    const struct worker *worker = context;
    struct work_status work = kafka_transport_status(worker->kafka);
    *status = (struct worker_status){
        .state = state_names[worker->state],
        .engine = service_stats(worker->service),
        .jobs_done = work.jobs_done,
        .jobs_failed = work.jobs_failed,
        .queued_batch_jobs = work.queued_jobs[PRIORITY_BATCH],
        .remote_prefills = worker->role.pool.prefills,
        .remote_prefills_failed = worker->role.pool.failed_prefills,
        .remote_blocks = worker->role.pool.blocks,
        .oldest_queued_ms = work.oldest_queued_ms,
        .measured = kafka_transport_queues(worker->kafka),
    };
    status->queued_jobs = work.queued_jobs[PRIORITY_INTERACTIVE] + work.queued_jobs[PRIORITY_BATCH];
}

static void set_state(struct worker *worker, enum state state) {
    worker->state = state;
    if (worker->presence) {
        presence_refresh(worker->presence);
    }
}

/* Runs once Redis has the worker's keys, so that they are there before its first job. */
static void start_kafka(void *context) {
    struct worker *worker = context;
    if (worker->state != STATE_STARTING) {
        return;
    }
    const struct settings *settings = worker->settings;
    const struct model_facts *facts = model_facts(worker->checkpoint.model);
    struct work_settings work = {
        .service = worker->service,
        .tokenizer = worker->checkpoint.tokenizer,
        .facts = facts,
        .stream_interval_ms = settings->stream_interval_ms,
    };
    struct kv_event_source events = {
        .worker = worker->id,
        .model = settings->served_model_name,
        .medium = worker->checkpoint.backend->medium,
        .block_size = facts->block_size,
        .with_token_ids = settings->kv_events_token_ids,
    };
    struct error error;
    if (!kafka_transport_start(worker->kafka, &work, &events, &error)) {
        main_fail(worker, &error);
    }
}

static void announce_serving(void *context) {
    struct worker *worker = context;
    set_state(worker, STATE_SERVING);
    if (worker->settings->role == ROLE_PREFILL) {
        log_info("ready: worker %s takes prefills for %s", worker->id, worker->settings->served_model_name);
        return;
    }
    log_info("ready: worker %s serves %s from %s.requests", worker->id, worker->settings->served_model_name,
             worker->settings->common.kafka.namespace);
}

static void on_joined(void *context) {
    struct worker *worker = context;
    const struct settings *settings = worker->settings;
    const struct prefill_pool pool = {
        .loop = worker->loop,
        .service = worker->service,
        .facts = model_facts(worker->checkpoint.model),
        .medium = worker->checkpoint.backend->medium,
        .redis = settings->common.redis,
        .namespace = settings->common.kafka.namespace,
        .model = settings->served_model_name,
        .worker = worker->id,
    };
    struct error error;
    if (!role_start(&worker->role, &pool, kafka_transport_fleet_key(worker->kafka), announce_serving, worker,
                    &error)) {
        main_fail(worker, &error);
    }
}

static void finish_stopping(void *context) {
    struct worker *worker = context;
    if (!worker->stopped_in_order) {
        log_warning("stopped without an answer from Kafka; its jobs continue from the last commit");
        main_quit();
    }
    log_info("stopped");
    event_base_loopbreak(worker->loop);
}

static void on_kafka_stopped(void *context, bool orderly) {
    struct worker *worker = context;
    worker->stopped_in_order = orderly;
    if (worker->presence) {
        presence_leave(worker->presence, finish_stopping);
    } else {
        finish_stopping(worker);
    }
}

static void stop_kafka(void *context) {
    struct worker *worker = context;
    kafka_transport_stop(worker->kafka);
}

static void on_stop_signal(evutil_socket_t number, short what, void *context) {
    (void)number;
    (void)what;
    struct worker *worker = context;
    if (worker->state == STATE_STOPPING) {
        log_info("stopped at once; its jobs continue from the last commit");
        main_quit();
    }
    log_info("stopping: handing its jobs over");
    set_state(worker, STATE_STOPPING);
    role_stop(&worker->role, stop_kafka, worker);
}

static char *new_id(const char *name) {
    unsigned char random[ID_SUFFIX_BYTES];
    char suffix[2 * ID_SUFFIX_BYTES + 1];
    evutil_secure_rng_get_bytes(random, sizeof random);
    text_hex(suffix, random, sizeof random);
    return memory_format("%s-%s", name, suffix);
}

static bool connect_kafka(struct worker *worker, struct error *error) {
    const struct settings *settings = worker->settings;
    struct kafka_transport_settings wanted = {
        .kafka = &settings->common.kafka,
        .worker = worker->id,
        .model = settings->served_model_name,
        .partitions = settings->partitions,
        .redis = settings->common.redis,
        .routing_mode = settings->router,
        .routing_deadline_ms = settings->routing_deadline_ms,
        .takes_no_jobs = settings->role == ROLE_PREFILL,
        .reply_policy = {settings->reply_topic_prefixes.items, settings->reply_topic_prefixes.count},
        .context = worker,
        .on_joined = on_joined,
        .on_stopped = on_kafka_stopped,
        .on_failure = main_fail,
    };
    worker->kafka = kafka_transport_new(worker->loop, &wanted, error);
    return worker->kafka;
}

static bool start_service(struct worker *worker, struct error *error) {
    struct service_settings wanted = checkpoint_service_settings(&worker->checkpoint, worker->settings);
    wanted.context = worker;
    wanted.on_cache_events = on_cache_events;
    wanted.on_failure = main_fail;
    worker->service = service_new(worker->loop, &wanted, error);
    return worker->service;
}

static bool start_presence(struct worker *worker, struct error *error) {
    const struct settings *settings = worker->settings;
    if (!settings->common.redis) {
        start_kafka(worker);
        return true;
    }
    struct presence_settings wanted = {
        .url = settings->common.redis,
        .namespace = settings->common.kafka.namespace,
        .worker = worker->id,
        .model = settings->served_model_name,
        .device = worker->checkpoint.backend->device,
        .role = ROLE_NAMES[settings->role],
        .facts = model_facts(worker->checkpoint.model),
        .context = worker,
        .read_status = read_status,
        .on_settled = start_kafka,
    };
    worker->presence = presence_new(worker->loop, &wanted, error);
    return worker->presence;
}

static void run_until_stopped(struct worker *worker) {
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        worker->signals[i] = evsignal_new(worker->loop, STOP_SIGNALS[i], on_stop_signal, worker);
        event_add(worker->signals[i], NULL);
    }
    event_base_dispatch(worker->loop);
}

static void free_worker(struct worker *worker) {
    if (worker->presence) {
        presence_free(worker->presence);
    }
    if (worker->kafka) {
        kafka_transport_free(worker->kafka);
    }
    role_free(&worker->role);
    if (worker->service) {
        service_free(worker->service);
    }
    checkpoint_free(&worker->checkpoint);
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS) && worker->signals[i]; i++) {
        event_free(worker->signals[i]);
    }
    free(worker->id);
}

/* The port and the broker come first, so that a wrong address shows before a long download. */
bool mode_serve(struct event_base *loop, const struct settings *settings, struct error *error) {
    struct worker worker = {
        .loop = loop, .settings = settings, .id = new_id(settings->name), .role = {settings}};
    bool started = role_listen(&worker.role, error) && connect_kafka(&worker, error) &&
                   checkpoint_load(&worker.checkpoint, settings, error) && start_service(&worker, error) &&
                   start_presence(&worker, error);
    if (started) {
        run_until_stopped(&worker);
    }
    free_worker(&worker);
    return started;
}
