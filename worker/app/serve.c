#include <signal.h>

#include "app/door.h"
#include "app/modes.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random_id.h"

enum {
    ID_SUFFIX_BYTES = 4
};

static const struct door *const DOORS[] = {&DOOR_METRICS, &DOOR_HTTP, &DOOR_GRPC, &DOOR_ZMQ, &DOOR_KAFKA};
static const int STOP_SIGNALS[] = {SIGTERM, SIGINT};

struct house {
    struct worker worker; /* first, so that a worker leads to its house */
    struct {
        const struct door *door;
        void *self;
    } open[COUNT_OF(DOORS)];
    size_t open_count;
    size_t started_count;
    size_t stopped_count;
    struct buffer places; /* where the doors that have started serve */
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    bool stopping;
    bool cannot_be_freed;
};

void worker_door_started(struct worker *worker, const char *where) {
    struct house *house = (struct house *)worker;
    if (where) {
        buffer_format(&house->places, "%s%s", house->places.length > 0 ? " and " : "", where);
    }
    if (++house->started_count == house->open_count && !house->stopping) {
        worker->is_serving = true;
        log_info("ready: worker %s serves %s %s", worker->id, worker->settings->served_model_name,
                 house->places.data);
    }
}

void worker_door_stopped(struct worker *worker, bool orderly) {
    struct house *house = (struct house *)worker;
    house->cannot_be_freed |= !orderly;
    if (++house->stopped_count < house->open_count) {
        return;
    }
    if (house->cannot_be_freed) {
        main_quit();
    }
    log_info("stopped");
    event_base_loopbreak(worker->loop);
}

static void on_cache_events(void *context, const struct cache_event *events, size_t count) {
    const struct house *house = context;
    for (size_t i = 0; i < house->open_count; i++) {
        if (house->open[i].door->on_cache_events) {
            house->open[i].door->on_cache_events(house->open[i].self, events, count);
        }
    }
}

bool worker_serve(struct worker *worker, struct checkpoint *checkpoint, const struct settings *settings,
                  struct error *error) {
    struct house *house = (struct house *)worker;
    if (house->stopping) {
        return error_set(error, ERROR_SETUP, "the worker is stopping");
    }
    struct service_settings wanted = checkpoint_service_settings(checkpoint, settings);
    wanted.context = house;
    wanted.on_cache_events = on_cache_events;
    wanted.on_failure = main_fail;
    worker->service = service_new(worker->loop, &wanted, error);
    if (!worker->service) {
        return false;
    }
    worker->settings = settings;
    worker->checkpoint = *checkpoint;
    *checkpoint = (struct checkpoint){0};
    for (size_t i = 0; i < house->open_count; i++) {
        if (!house->open[i].door->start(house->open[i].self, error)) {
            main_fail(worker, error);
        }
    }
    return true;
}

static void on_stop_signal(evutil_socket_t number, short what, void *context) {
    (void)number;
    (void)what;
    struct house *house = context;
    if (house->stopping) {
        log_info("stopped at once; its jobs continue from the last commit");
        main_quit();
    }
    log_info("stopping: handing its jobs over");
    house->stopping = true;
    house->worker.is_serving = false;
    for (size_t i = 0; i < house->open_count; i++) {
        house->open[i].door->stop(house->open[i].self);
    }
}

static char *new_id(const char *name) {
    char *prefix = memory_format("%s-", name);
    char *id = random_id_new(prefix, ID_SUFFIX_BYTES);
    free(prefix);
    return id;
}

static bool open_doors(struct house *house, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(DOORS); i++) {
        if (!DOORS[i]->is_wanted(house->worker.settings)) {
            continue;
        }
        void *self = DOORS[i]->open(&house->worker, error);
        if (!self) {
            return false;
        }
        house->open[house->open_count].door = DOORS[i];
        house->open[house->open_count++].self = self;
    }
    return true;
}

/* Without --model, a door loads one later. */
static bool serve_given_model(struct worker *worker, struct error *error) {
    const struct settings *settings = worker->settings;
    struct checkpoint checkpoint = {0};
    bool served = !settings->hub.model || (checkpoint_load(&checkpoint, settings, error) &&
                                           worker_serve(worker, &checkpoint, settings, error));
    checkpoint_free(&checkpoint);
    return served;
}

static void run_until_stopped(struct house *house) {
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        house->signals[i] = evsignal_new(house->worker.loop, STOP_SIGNALS[i], on_stop_signal, house);
        event_add(house->signals[i], NULL);
    }
    event_base_dispatch(house->worker.loop);
}

static void free_house(struct house *house) {
    for (size_t i = 0; i < house->open_count; i++) {
        house->open[i].door->free(house->open[i].self);
    }
    service_free(house->worker.service);
    checkpoint_free(&house->worker.checkpoint);
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS) && house->signals[i]; i++) {
        event_free(house->signals[i]);
    }
    buffer_free(&house->places);
    free(house->worker.id);
}

/* Ports and the broker come first, so that a wrong address shows before a long download. */
bool mode_serve(struct event_base *loop, const struct settings *settings, struct error *error) {
    struct house house = {.worker = {.loop = loop, .settings = settings, .id = new_id(settings->name)}};
    bool started = open_doors(&house, error) && serve_given_model(&house.worker, error);
    if (started) {
        run_until_stopped(&house);
    }
    free_house(&house);
    return started;
}
