/* --grpc: LocalAI's back end, which may also be what loads the model. */
#include <string.h>

#include "app/door.h"
#include "base/background.h"
#include "base/endpoint.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/grpc/local_ai.h"

enum {
    STOP_GRACE_MS = 5000
};

struct grpc_door {
    struct worker *worker;
    const struct settings *given; /* at the start */
    struct endpoint endpoint;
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
    struct grpc_door *door = self;
    door->loaded = checkpoint_load(&door->checkpoint, &door->amended, &door->load_error);
}

static void finish_load(void *self, bool abandoned) {
    struct grpc_door *door = self;
    bool served = !abandoned && door->loaded &&
                  worker_serve(door->worker, &door->checkpoint, &door->amended, &door->load_error);
    if (!served && !abandoned) {
        log_warning("LoadModel failed: %s", door->load_error.message);
    }
    if (door->load_call) {
        local_ai_answer_load(door->load_call, served ? NULL : &door->load_error);
    }
    checkpoint_free(&door->checkpoint);
    door->checkpoint = (struct checkpoint){0};
    door->load_call = NULL;
    door->loading = false;
}

static void forget_load_call(void *self) {
    struct grpc_door *door = self;
    door->load_call = NULL;
}

static bool begin_load(struct grpc_door *door, struct grpc_call *call, json_t *options, struct error *error) {
    if (door->loading) {
        return error_set(error, ERROR_SETUP, "a model is being loaded: try again when that has ended");
    }
    settings_free(&door->amended);
    if (!settings_amend(&door->amended, door->given, options, error)) {
        return false;
    }
    door->loading = true;
    door->load_call = call;
    grpc_call_listen(call, &(struct grpc_call_listener){forget_load_call}, door);
    background_submit(door->loader, run_load, finish_load, door);
    return true;
}

/* A worker keeps its model for life, so a later LoadModel succeeds only if it would change nothing. */
static bool check_unchanged(const struct grpc_door *door, json_t *options, struct error *error) {
    const struct settings *present = door->worker->settings;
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
    struct grpc_door *door = self;
    struct error error;
    if (door->worker->service) {
        local_ai_answer_load(call, check_unchanged(door, options, &error) ? NULL : &error);
    } else if (!begin_load(door, call, options, &error)) {
        local_ai_answer_load(call, &error);
    }
}

static bool is_wanted(const struct settings *settings) {
    return settings->grpc;
}

static void *open_door(struct worker *worker, struct error *error) {
    struct endpoint endpoint;
    if (!endpoint_listen(&endpoint, worker->settings->grpc, error)) {
        error_prefix(error, "--grpc");
        return NULL;
    }
    struct grpc_door *door = memory_new(1, sizeof *door);
    *door = (struct grpc_door){worker, worker->settings, endpoint, {.context = door, .load = load}};
    struct grpc_server_settings wanted = local_ai_server_settings(&door->back_end);
    wanted.api_keys = worker->settings->http.api_keys;
    door->server = grpc_server_new(worker->loop, endpoint.descriptor, &wanted);
    door->loader = background_new(worker->loop, "load");
    if (!worker->settings->hub.model) {
        log_info("waiting for LoadModel on grpc://%s", endpoint.address);
    }
    return door;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct grpc_door *door = self;
    door->back_end.service = door->worker->service;
    char *where = memory_format("on grpc://%s", door->endpoint.address);
    worker_door_started(door->worker, where);
    free(where);
    return true;
}

/* A download cannot be interrupted. */
static void on_stopped(void *self) {
    struct grpc_door *door = self;
    worker_door_stopped(door->worker, !door->loading);
}

static void stop(void *self) {
    struct grpc_door *door = self;
    grpc_server_stop(door->server, door->loading ? 0 : STOP_GRACE_MS, on_stopped, door);
}

static void free_door(void *self) {
    struct grpc_door *door = self;
    grpc_server_free(door->server);
    background_free(door->loader);
    door->worker->settings = door->given;
    settings_free(&door->amended);
    free(door);
}

const struct door DOOR_GRPC = {is_wanted, open_door, start, NULL, stop, free_door};
