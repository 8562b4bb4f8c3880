/* --brokers: the Kafka transport, with the worker's heartbeat in Redis and its role. */
#include <unistd.h>

#include "app/listener.h"
#include "app/modes.h"
#include "base/log.h"
#include "base/memory.h"
#include "fleet/heartbeat.h"
#include "fleet/prefill/provider.h"
#include "fleet/prefill/requester.h"
#include "redis/redis.h"
#include "transport/kafka/kafka_transport.h"

enum state {
    STATE_STARTING,
    STATE_SERVING,
    STATE_STOPPING,
};

struct kafka_listener {
    struct worker *worker;
    struct kafka_transport *kafka;
    struct heartbeat *heartbeat; /* NULL without Redis */
    enum state state;
    bool stopped_in_order;

    /* What --role adds: nothing, or one side of remote prefill. */
    struct prefill_pool pool;
    struct provider *provider;
    struct requester *requester;
    struct tcp_port kv_port; /* its descriptor is -1 unless this is a decode worker */
};

static void on_cache_events(void *self, const struct cache_event *events, size_t count) {
    struct kafka_listener *listener = self;
    kafka_transport_publish(listener->kafka, events, count);
    if (listener->heartbeat) {
        heartbeat_note_cache_events(listener->heartbeat, events, count);
    }
}

static void read_status(void *self, struct worker_status *status) {
    static const char *const state_names[] = {"starting", "ready", "stopping"};
    const struct kafka_listener *listener = self;
    struct work_status work = kafka_transport_status(listener->kafka);
    bool is_cut_off = listener->state == STATE_SERVING && !kafka_transport_is_connected(listener->kafka);
    *status = (struct worker_status){
        .state = is_cut_off ? "no-broker" : state_names[listener->state],
        .engine = service_stats(listener->worker->service),
        .jobs_done = work.jobs_done,
        .jobs_failed = work.jobs_failed,
        .queued_batch_jobs = work.queued_jobs[PRIORITY_BATCH],
        .remote_prefills = listener->pool.prefills,
        .remote_prefills_failed = listener->pool.failed_prefills,
        .remote_blocks = listener->pool.blocks,
        .oldest_queued_ms = work.oldest_queued_ms,
        .measured = kafka_transport_queues(listener->kafka),
    };
    status->queued_jobs = work.queued_jobs[PRIORITY_INTERACTIVE] + work.queued_jobs[PRIORITY_BATCH];
}

static void set_state(struct kafka_listener *listener, enum state state) {
    listener->state = state;
    if (listener->heartbeat) {
        heartbeat_refresh(listener->heartbeat);
    }
}

/* Runs once Redis has the worker's keys, so that they are there before its first job. */
static void start_kafka(void *self) {
    struct kafka_listener *listener = self;
    if (listener->state != STATE_STARTING) {
        return;
    }
    const struct worker *worker = listener->worker;
    const struct settings *settings = worker->settings;
    const struct model_info *info = runner_model_info(worker->checkpoint.runner);
    struct work_settings work = {
        .service = worker->service,
        .tokenizer = worker->checkpoint.tokenizer,
        .info = info,
        .stream_interval_ms = settings->stream_interval_ms,
    };
    struct kv_event_source events = {
        .worker = worker->id,
        .model = settings->served_model_name,
        .medium = info->medium,
        .block_size = info->block_size,
        .with_token_ids = settings->kv_events_token_ids,
    };
    struct error error;
    if (!kafka_transport_start(listener->kafka, &work, &events, &error)) {
        main_fail(listener, &error);
    }
}

static void announce_serving(void *self) {
    struct kafka_listener *listener = self;
    const struct settings *settings = listener->worker->settings;
    set_state(listener, STATE_SERVING);
    char *source = memory_format("from %s.requests", settings->common.kafka.namespace);
    worker_listener_started(listener->worker,
                            settings->role == ROLE_PREFILL ? "as a prefill worker" : source);
    free(source);
}

static void join_kafka(void *self) {
    struct kafka_listener *listener = self;
    kafka_transport_join(listener->kafka);
}

/* The role comes first, since jobs are taken over as soon as a group is joined. */
static void start_role(void *self) {
    struct kafka_listener *listener = self;
    const struct worker *worker = listener->worker;
    const struct settings *settings = worker->settings;
    listener->pool = (struct prefill_pool){
        .loop = worker->loop,
        .service = worker->service,
        .info = runner_model_info(worker->checkpoint.runner),
        .medium = runner_model_info(worker->checkpoint.runner)->medium,
        .redis = settings->common.redis,
        .namespace = settings->common.kafka.namespace,
        .model = settings->served_model_name,
        .worker = worker->id,
    };
    prefill_pool_join(&listener->pool, kafka_transport_fleet_key(listener->kafka));
    struct error error;
    if (settings->role == ROLE_PREFILL) {
        listener->provider = provider_new(&listener->pool, join_kafka, listener, &error);
    } else if (settings->role == ROLE_DECODE) {
        const struct prefill_queue_settings wanted = {
            .max_local_length = settings->max_local_prefill_length,
            .max_queue_size = settings->max_prefill_queue_size,
            .timeout_ms = settings->remote_prefill_timeout_ms,
            .address = listener->kv_port.address,
            .on_ready = join_kafka,
            .ready_context = listener,
        };
        listener->requester = requester_new(&listener->pool, &listener->kv_port, &wanted, &error);
    } else {
        join_kafka(listener);
        return;
    }
    if (!listener->provider && !listener->requester) {
        main_fail(listener, &error);
    }
}

static void finish_stopping(void *self) {
    struct kafka_listener *listener = self;
    if (!listener->stopped_in_order) {
        log_warning("stopped without an answer from Kafka; its jobs continue from the last commit");
    }
    worker_listener_stopped(listener->worker, listener->stopped_in_order);
}

static void on_kafka_stopped(void *self, bool orderly) {
    struct kafka_listener *listener = self;
    listener->stopped_in_order = orderly;
    if (listener->heartbeat) {
        heartbeat_leave(listener->heartbeat, finish_stopping);
    } else {
        finish_stopping(listener);
    }
}

static void stop_kafka(void *self) {
    struct kafka_listener *listener = self;
    kafka_transport_stop(listener->kafka);
}

static void stop(void *self) {
    struct kafka_listener *listener = self;
    set_state(listener, STATE_STOPPING);
    if (listener->provider) {
        provider_stop(listener->provider, stop_kafka);
    } else {
        stop_kafka(listener);
    }
}

static bool start(void *self, struct error *error) {
    struct kafka_listener *listener = self;
    const struct worker *worker = listener->worker;
    const struct settings *settings = worker->settings;
    /* Only now, so that a model that does not load leaves no topics behind. */
    if (!kafka_transport_ensure_topics(listener->kafka, error)) {
        return false;
    }
    if (!settings->common.redis) {
        start_kafka(listener);
        return true;
    }
    struct heartbeat_settings wanted = {
        .url = settings->common.redis,
        .namespace = settings->common.kafka.namespace,
        .worker = worker->id,
        .model = settings->served_model_name,
        .device = runner_model_info(worker->checkpoint.runner)->device,
        .role = ROLE_NAMES[settings->role],
        .info = runner_model_info(worker->checkpoint.runner),
        .context = listener,
        .read_status = read_status,
        .on_first_attempt = start_kafka,
    };
    listener->heartbeat = heartbeat_new(worker->loop, &wanted, error);
    return listener->heartbeat;
}

static bool connect_kafka(struct kafka_listener *listener, struct error *error) {
    const struct settings *settings = listener->worker->settings;
    struct kafka_transport_settings wanted = {
        .kafka = &settings->common.kafka,
        .worker = listener->worker->id,
        .model = settings->served_model_name,
        .partitions = settings->partitions,
        .redis = settings->common.redis,
        .routing_mode = settings->router,
        .routing_deadline_ms = settings->routing_deadline_ms,
        .drain_ms = settings->http.shutdown_timeout_s * 1000,
        .takes_no_jobs = settings->role == ROLE_PREFILL,
        .reply_policy = {settings->reply_topic_prefixes.items, settings->reply_topic_prefixes.count},
        .context = listener,
        .on_registered = start_role,
        .on_joined = announce_serving,
        .on_stopped = on_kafka_stopped,
        .on_failure = main_fail,
    };
    listener->kafka = kafka_transport_new(listener->worker->loop, &wanted, error);
    listener->worker->kafka = listener->kafka;
    return listener->kafka;
}

static void free_listener(void *self) {
    struct kafka_listener *listener = self;
    if (listener->heartbeat) {
        heartbeat_free(listener->heartbeat);
    }
    if (listener->kafka) {
        kafka_transport_free(listener->kafka);
    }
    provider_free(listener->provider);
    requester_free(listener->requester);
    if (listener->kv_port.descriptor >= 0) {
        close(listener->kv_port.descriptor);
    }
    free(listener);
}

static bool open_kv_port(struct kafka_listener *listener, struct error *error) {
    const struct settings *settings = listener->worker->settings;
    struct tcp_port port;
    if (settings->role != ROLE_DECODE) {
        return true;
    }
    if (!tcp_listen(&port, settings->kv_listen, error)) {
        return error_prefix(error, "--kv-listen");
    }
    listener->kv_port = port;
    log_info("prefill workers deliver to %s (--kv-listen)", port.address);
    return true;
}

static void *open_listener(struct worker *worker, struct error *error) {
    struct kafka_listener *listener = memory_new(1, sizeof *listener);
    *listener = (struct kafka_listener){.worker = worker, .kv_port.descriptor = -1};
    if (!redis_check_url(worker->settings->common.redis, error) || !open_kv_port(listener, error) ||
        !connect_kafka(listener, error)) {
        free_listener(listener);
        return NULL;
    }
    return listener;
}

static bool is_wanted(const struct settings *settings) {
    return settings->common.kafka.brokers;
}

const struct listener LISTENER_KAFKA = {is_wanted,       open_listener, start,
                                        on_cache_events, stop,          free_listener};
