/* --kv-events-zmq: KV events for routers that were made for vLLM. */
#include "app/door.h"
#include "base/memory.h"
#include "transport/zmq/publisher.h"

struct zmq_door {
    struct worker *worker;
    struct zmq_publisher *publisher;
    struct kv_event_source source;
};

static bool is_wanted(const struct settings *settings) {
    return settings->kv_events_zmq;
}

static void *open_door(struct worker *worker, struct error *error) {
    const struct settings *settings = worker->settings;
    struct zmq_publisher_settings wanted = {settings->kv_events_zmq, settings->kv_events_replay,
                                            settings->kv_events_topic};
    struct zmq_door door = {worker, zmq_publisher_new(worker->loop, &wanted, error)};
    return door.publisher ? memory_copy(&door, sizeof door) : NULL;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct zmq_door *door = self;
    const struct checkpoint *checkpoint = &door->worker->checkpoint;
    door->source.medium = checkpoint->backend->medium;
    door->source.block_size = model_info(checkpoint->model)->block_size;
    zmq_publisher_add_cleared(door->publisher);
    worker_door_started(door->worker, NULL);
    return true;
}

static void on_cache_events(void *self, const struct cache_event *events, size_t count) {
    struct zmq_door *door = self;
    zmq_publisher_add(door->publisher, &door->source, events, count);
}

/* It goes on publishing while the other doors finish their jobs. */
static void stop(void *self) {
    struct zmq_door *door = self;
    worker_door_stopped(door->worker, true);
}

static void free_door(void *self) {
    struct zmq_door *door = self;
    zmq_publisher_add_cleared(door->publisher);
    zmq_publisher_free(door->publisher);
    free(door);
}

const struct door DOOR_ZMQ = {is_wanted, open_door, start, on_cache_events, stop, free_door};
