/* --grpc: LocalAI's back end, which may also be what loads the model. */
#include <string.h>

#include "app/listener.h"
#include "base/background.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/tcp.h"
#include "transport/grpc/local_ai.h"

enum {
    STOP_GRACE_MS = 5000
};

struct grpc_listener {
    struct worker *worker;
    const struct settings *given; /* at the start */
    struct tcp_port tcp_port;
    struct local_ai back_end;
    struct grpc_server *server;

    /* While `loading`, the last four belong to the loader. */
    struct background *loader;
    bool loading;
    struct grpc_call *load_call; /* NULL once its client has left; the load goes on */
    struct settings amended;
    struct checkpoint checkpoint;
    bool loaded;
    struct error load_error;
};

static void run_load(void *self) {
    struct grpc_listener *listener = self;
    listener->loaded = checkpoint_load(&listener->checkpoint, &listener->amended, &listener->load_error);
}

static void finish_load(void *self, bool abandoned) {
    struct grpc_listener *listener = self;
    bool served =
        !abandoned && listener->loaded &&
        worker_serve(listener->worker, &listener->checkpoint, &listener->amended, &listener->load_error);
    if (!served && !abandoned) {
        log_warning("LoadModel failed: %s", listener->load_error.message);
    }
    if (listener->load_call) {
        local_ai_answer_load(listener->load_call, served ? NULL : &listener->load_error);
    }
    checkpoint_free(&listener->checkpoint);
    listener->checkpoint = (struct checkpoint){0};
    listener->load_call = NULL;
    listener->loading = false;
}

static void forget_load_call(void *self) {
    struct grpc_listener *listener = self;
    listener->load_call = NULL;
}

static bool begin_load(struct grpc_listener *listener, struct grpc_call *call, json_t *options,
                       struct error *error) {
    if (listener->loading) {
        return error_set(error, ERROR_SETUP, "a model is being loaded: try again when that has ended");
    }
    settings_free(&listener->amended);
    if (!settings_amend(&listener->amended, listener->given, options, error)) {
        return false;
    }
    listener->loading = true;
    listener->load_call = call;
    grpc_call_set_callbacks(call, &(struct grpc_call_callbacks){forget_load_call}, listener);
    background_submit(listener->loader, run_load, finish_load, listener);
    return true;
}

/* A worker keeps its model for life, so a later LoadModel succeeds only if it would change nothing. */
static bool check_unchanged(const struct grpc_listener *listener, json_t *options, struct error *error) {
    const struct settings *present = listener->worker->settings;
    const char *model = json_string_value(json_object_get(options, "model"));
    if (strcmp(model, present->served_model_name) == 0) {
        json_object_del(options, "model");
    }
    json_object_del(options, "trust-remote-code");
    struct settings wanted;
    bool unchanged = settings_amend(&wanted, present, options, error);
    const char *name;
    json_t *value;
    json_object_foreach (options, name, value) {
        if (unchanged &&
            !json_equal(options_value(&wanted.options, name), options_value(&present->options, name))) {
            unchanged = error_set(error, ERROR_SETUP, "%s is loaded, and another --%s needs another worker",
                                  present->served_model_name, name);
        }
    }
    settings_free(&wanted);
    return unchanged;
}

static void load(void *self, struct grpc_call *call, json_t *options) {
    struct grpc_listener *listener = self;
    struct error error;
    if (listener->worker->service) {
        local_ai_answer_load(call, check_unchanged(listener, options, &error) ? NULL : &error);
    } else if (!begin_load(listener, call, options, &error)) {
        local_ai_answer_load(call, &error);
    }
}

static bool is_wanted(const struct settings *settings) {
    return settings->grpc;
}

static void *open_listener(struct worker *worker, struct error *error) {
    struct tcp_port tcp_port;
    if (!tcp_listen(&tcp_port, worker->settings->grpc, error)) {
        error_prefix(error, "--grpc");
        return NULL;
    }
    struct grpc_listener *listener = memory_new(1, sizeof *listener);
    *listener = (struct grpc_listener){
        worker, worker->settings, tcp_port, {.loop = worker->loop, .context = listener, .load = load}};
    struct grpc_server_settings wanted = local_ai_server_settings(&listener->back_end);
    wanted.api_keys = worker->settings->http.api_keys;
    listener->server = grpc_server_new(worker->loop, tcp_port.descriptor, &wanted);
    listener->loader = background_new(worker->loop, "load");
    if (!worker->settings->hub.model) {
        log_info("waiting for LoadModel on grpc://%s", tcp_port.address);
    }
    return listener;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct grpc_listener *listener = self;
    listener->back_end.service = listener->worker->service;
    char *where = memory_format("on grpc://%s", listener->tcp_port.address);
    worker_listener_started(listener->worker, where);
    free(where);
    return true;
}

/* A download cannot be interrupted. */
static void on_stopped(void *self) {
    struct grpc_listener *listener = self;
    worker_listener_stopped(listener->worker, !listener->loading);
}

static void stop(void *self) {
    struct grpc_listener *listener = self;
    grpc_server_stop(listener->server, listener->loading ? 0 : STOP_GRACE_MS, on_stopped, listener);
}

static void free_listener(void *self) {
    struct grpc_listener *listener = self;
    grpc_server_free(listener->server);
    background_free(listener->loader);
    listener->worker->settings = listener->given;
    settings_free(&listener->amended);
    free(listener);
}

const struct listener LISTENER_GRPC = {is_wanted, open_listener, start, NULL, stop, free_listener};
