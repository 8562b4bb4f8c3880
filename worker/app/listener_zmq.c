/* --kv-events-zmq: KV events for routers that were made for vLLM. */
#include "app/listener.h"
#include "base/memory.h"
#include "transport/zmq/zmq_publisher.h"

struct zmq_listener {
    struct worker *worker;
    struct zmq_publisher *publisher;
    struct kv_event_source source;
};

static bool is_wanted(const struct settings *settings) {
    return settings->kv_events_zmq;
}

static void *open_listener(struct worker *worker, struct error *error) {
    const struct settings *settings = worker->settings;
    struct zmq_publisher_settings wanted = {settings->kv_events_zmq, settings->kv_events_replay,
                                            settings->kv_events_topic};
    struct zmq_listener listener = {worker, zmq_publisher_new(worker->loop, &wanted, error)};
    return listener.publisher ? memory_copy(&listener, sizeof listener) : NULL;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct zmq_listener *listener = self;
    const struct checkpoint *checkpoint = &listener->worker->checkpoint;
    listener->source.medium = runner_model_info(checkpoint->runner)->medium;
    listener->source.block_size = runner_model_info(checkpoint->runner)->block_size;
    zmq_publisher_add_cleared(listener->publisher);
    worker_listener_started(listener->worker, NULL);
    return true;
}

static void on_cache_events(void *self, const struct cache_event *events, size_t count) {
    struct zmq_listener *listener = self;
    zmq_publisher_add(listener->publisher, &listener->source, events, count);
}

/* It goes on publishing while the other listeners finish their jobs. */
static void stop(void *self) {
    struct zmq_listener *listener = self;
    worker_listener_stopped(listener->worker, true);
}

static void free_listener(void *self) {
    struct zmq_listener *listener = self;
    zmq_publisher_add_cleared(listener->publisher);
    zmq_publisher_free(listener->publisher);
    free(listener);
}

const struct listener LISTENER_ZMQ = {is_wanted, open_listener, start, on_cache_events, stop, free_listener};
