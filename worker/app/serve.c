#include <signal.h>

#include "app/listener.h"
#include "app/modes.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random_id.h"

enum {
    ID_SUFFIX_BYTES = 4
};

static const struct listener *const LISTENERS[] = {&LISTENER_HTTP, &LISTENER_GRPC, &LISTENER_ZMQ,
                                                   &LISTENER_KAFKA};
static const int STOP_SIGNALS[] = {SIGTERM, SIGINT};

struct server {
    struct worker worker; /* first, so that a worker leads to its server */
    struct {
        const struct listener *listener;
        void *self;
    } open[COUNT_OF(LISTENERS)];
    size_t open_count;
    size_t started_count;
    size_t stopped_count;
    struct buffer addresses; /* where the listeners that have started serve */
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    bool stopping;
    bool cannot_be_freed;
};

void worker_listener_started(struct worker *worker, const char *where) {
    struct server *server = (struct server *)worker;
    if (where) {
        buffer_format(&server->addresses, "%s%s", server->addresses.length > 0 ? " and " : "", where);
    }
    if (++server->started_count == server->open_count && !server->stopping) {
        worker->is_serving = true;
        log_info("ready: worker %s serves %s %s", worker->id, worker->settings->served_model_name,
                 server->addresses.data);
    }
}

void worker_listener_stopped(struct worker *worker, bool orderly) {
    struct server *server = (struct server *)worker;
    server->cannot_be_freed |= !orderly;
    if (++server->stopped_count < server->open_count) {
        return;
    }
    if (server->cannot_be_freed) {
        main_quit();
    }
    log_info("stopped");
    event_base_loopbreak(worker->loop);
}

static void on_cache_events(void *context, const struct cache_event *events, size_t count) {
    const struct server *server = context;
    for (size_t i = 0; i < server->open_count; i++) {
        if (server->open[i].listener->on_cache_events) {
            server->open[i].listener->on_cache_events(server->open[i].self, events, count);
        }
    }
}

bool worker_serve(struct worker *worker, struct checkpoint *checkpoint, const struct settings *settings,
                  struct error *error) {
    struct server *server = (struct server *)worker;
    if (server->stopping) {
        return error_set(error, ERROR_SETUP, "the worker is stopping");
    }
    struct service_settings wanted = checkpoint_service_settings(checkpoint, settings);
    wanted.context = server;
    wanted.on_cache_events = on_cache_events;
    wanted.on_failure = main_fail;
    worker->service = service_new(worker->loop, &wanted, error);
    if (!worker->service) {
        return false;
    }
    worker->settings = settings;
    worker->checkpoint = *checkpoint;
    *checkpoint = (struct checkpoint){0};
    struct metrics_source source = {
        .model_name = settings->served_model_name,
        .info = runner_model_info(worker->checkpoint.runner),
        .service = worker->service,
        .prefix_caching = settings->prefix_caching,
        .summary_interval_s = settings->log_interval_s,
        .kafka = worker->kafka,
    };
    metrics_start(worker->metrics, &source);

    for (size_t i = 0; i < server->open_count; i++) {
        if (!server->open[i].listener->start(server->open[i].self, error)) {
            main_fail(worker, error);
        }
    }
    return true;
}

static void on_stop_signal(evutil_socket_t number, short what, void *context) {
    (void)number;
    (void)what;
    struct server *server = context;
    if (server->stopping) {
        log_info("stopped at once; its jobs continue from the last commit");
        main_quit();
    }
    log_info("stopping: handing its jobs over");
    server->stopping = true;
    server->worker.is_serving = false;
    for (size_t i = 0; i < server->open_count; i++) {
        server->open[i].listener->stop(server->open[i].self);
    }
}

static char *new_id(const char *name) {
    char *prefix = memory_format("%s-", name);
    char *id = random_id_new(prefix, ID_SUFFIX_BYTES);
    free(prefix);
    return id;
}

static bool open_listeners(struct server *server, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(LISTENERS); i++) {
        if (!LISTENERS[i]->is_wanted(server->worker.settings)) {
            continue;
        }
        void *self = LISTENERS[i]->open(&server->worker, error);
        if (!self) {
            return false;
        }
        server->open[server->open_count].listener = LISTENERS[i];
        server->open[server->open_count++].self = self;
    }
    return true;
}

/* Without --model, a listener loads one later. */
static bool serve_given_model(struct worker *worker, struct error *error) {
    const struct settings *settings = worker->settings;
    struct checkpoint checkpoint = {0};
    bool served = !settings->hub.model || (checkpoint_load(&checkpoint, settings, error) &&
                                           worker_serve(worker, &checkpoint, settings, error));
    checkpoint_free(&checkpoint);
    return served;
}

static void run_until_stopped(struct server *server) {
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        server->signals[i] = evsignal_new(server->worker.loop, STOP_SIGNALS[i], on_stop_signal, server);
        event_add(server->signals[i], NULL);
    }
    event_base_dispatch(server->worker.loop);
}

static void free_server(struct server *server) {
    metrics_free(server->worker.metrics);
    for (size_t i = 0; i < server->open_count; i++) {
        server->open[i].listener->free(server->open[i].self);
    }
    service_free(server->worker.service);
    checkpoint_free(&server->worker.checkpoint);
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS) && server->signals[i]; i++) {
        event_free(server->signals[i]);
    }
    buffer_free(&server->addresses);
    free(server->worker.id);
}

/* Ports and the broker come first, so that a wrong address shows before a long download. */
bool mode_serve(struct event_base *loop, const struct settings *settings, struct error *error) {
    struct server server = {
        .worker = {
            .loop = loop, .settings = settings, .id = new_id(settings->name), .metrics = metrics_new(loop)}};
    bool started = open_listeners(&server, error) && serve_given_model(&server.worker, error);
    if (started) {
        run_until_stopped(&server);
    }
    free_server(&server);
    return started;
}
