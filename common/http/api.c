#include "http/api.h"

#include <string.h>

#include "base/bearer.h"
#include "base/clock.h"
#include "base/memory.h"
#include "http/api_call.h"
#include "protocol/json_text.h"

enum {
    MAX_BODY_BYTES = 8000000 /* with what the server adds, it still is a job that any worker reads */
};

static const char MODEL_PATH[] = "/v1/models/";

struct api {
    struct api_settings settings;
    struct http_server *server;
    struct calls calls;
    int64_t started_s;
};

/* A GET has `serve`, and a POST an endpoint. */
struct route {
    const char *path; /* with a slash at its end, anything may follow */
    bool is_open;     /* it needs no API key */
    void (*serve)(struct api *api, struct exchange *exchange);
    const struct endpoint *endpoint;
};

static void reply_with_tree(struct exchange *exchange, int status, json_t *tree) {
    struct buffer body = {0};
    json_text_append(&body, tree);
    json_decref(tree);
    exchange_reply_json(exchange, status, &body);
}

static void report_state(struct exchange *exchange, const char *trouble) {
    if (trouble) {
        reply_with_tree(exchange, STATUS_UNAVAILABLE,
                        json_pack("{ss ss}", "status", "unavailable", "reason", trouble));
    } else {
        reply_with_tree(exchange, STATUS_OK, json_pack("{ss}", "status", "ok"));
    }
}

static void serve_health(struct api *api, struct exchange *exchange) {
    const struct executor *executor = &api->calls.executor;
    report_state(exchange, executor->ops->check_health(executor->self));
}

static void serve_ready(struct api *api, struct exchange *exchange) {
    const struct executor *executor = &api->calls.executor;
    const char *trouble = executor->ops->check_open(executor->self);
    report_state(exchange, trouble ? trouble : executor->ops->check_served(executor->self));
}

static void append_gauge(struct buffer *out, const char *name, const char *help, size_t value) {
    buffer_format(out, "# HELP %s %s\n# TYPE %s gauge\n%s %zu\n", name, help, name, name, value);
}

static void serve_metrics(struct api *api, struct exchange *exchange) {
    struct buffer body = {0};
    const char *content_type = "text/plain; version=0.0.4; charset=utf-8";
    if (api->settings.write_metrics) {
        content_type =
            api->settings.write_metrics(api->settings.context, &body, exchange_header(exchange, "Accept"));
    }
    if (strstr(content_type, "text/plain")) {
        append_gauge(&body, "sluice_http_connections", "Open HTTP connections.",
                     http_server_connection_count(api->server));
        append_gauge(&body, "sluice_http_jobs", "Jobs of HTTP requests, running or queued.",
                     api->calls.job_count);
        append_gauge(&body, "sluice_http_paused_streams", "Streams that wait for their client to read.",
                     api->calls.paused_count);
    }
    exchange_reply(exchange, STATUS_OK, content_type, &body);
}

static json_t *describe_model(const struct api *api, const char *name) {
    return json_pack("{ss ss sI ss}", "id", name, "object", "model", "created", (json_int_t)api->started_s,
                     "owned_by", "sluice");
}

static void serve_models(struct api *api, struct exchange *exchange) {
    json_t *models = json_array();
    api->calls.executor.ops->list_models(api->calls.executor.self, models);
    for (size_t i = 0; i < json_array_size(models); i++) {
        json_array_set_new(models, i, describe_model(api, json_string_value(json_array_get(models, i))));
    }
    reply_with_tree(exchange, STATUS_OK, json_pack("{ss so}", "object", "list", "data", models));
}

static void serve_model(struct api *api, struct exchange *exchange) {
    char *path = exchange_path(exchange);
    const char *name = path + strlen(MODEL_PATH);
    struct error error;
    if (api->calls.executor.ops->resolve_model(api->calls.executor.self, name, &error)) {
        reply_with_tree(exchange, STATUS_OK, describe_model(api, name));
    } else {
        exchange_fail(exchange, &error);
    }
    free(path);
}

static const struct route ROUTES[] = {
    {"/v1/models", .serve = serve_models},
    {MODEL_PATH, .serve = serve_model},
    {"/health", .is_open = true, .serve = serve_health},
    {"/ready", .is_open = true, .serve = serve_ready},
    {"/metrics", .is_open = true, .serve = serve_metrics},
};

/* Its path is NULL when there is none. */
static struct route find_route(const char *path) {
    const struct endpoint *endpoint = endpoint_find(path);
    if (endpoint) {
        return (struct route){endpoint->path, .endpoint = endpoint};
    }
    for (size_t i = 0; i < COUNT_OF(ROUTES); i++) {
        size_t length = strlen(ROUTES[i].path);
        if (strncmp(path, ROUTES[i].path, length) == 0 && (path[length] == '\0' || path[length - 1] == '/')) {
            return ROUTES[i];
        }
    }
    return (struct route){0};
}

/* Mentions the base URL only where that is the mistake. */
static void refuse_unknown(struct exchange *exchange, const char *path) {
    static const char VERSION_PATH[] = "/v1";
    char *longer = memory_format("%s%s", VERSION_PATH, path);
    const char *advice = "";
    if (find_route(longer).path) {
        advice = "; an OpenAI client's base URL ends in /v1";
    } else if (strncmp(path, VERSION_PATH, strlen(VERSION_PATH)) == 0 &&
               find_route(path + strlen(VERSION_PATH)).path) {
        advice = "; leave /v1 out of this client's base URL";
    }
    exchange_refuse(exchange, STATUS_NOT_FOUND, "unknown_url", "this server has no route %.200s%s", path,
                    advice);
    free(longer);
}

static void answer_in_endpoint(struct exchange *exchange, const struct endpoint *endpoint) {
    exchange_set_refusal_writer(exchange, endpoint->write_refusal);
    if (endpoint->id_header) {
        exchange_add_header(exchange, endpoint->id_header, exchange_id(exchange));
    }
}

static void serve_post(struct api *api, const struct route *route, struct exchange *exchange) {
    size_t length = exchange_body_length(exchange);
    const char *trouble = api->calls.executor.ops->check_open(api->calls.executor.self);
    if (length > MAX_BODY_BYTES) {
        exchange_refuse(exchange, STATUS_TOO_LARGE, "request_too_large",
                        "the body has %zu bytes; the limit is %d", length, MAX_BODY_BYTES);
    } else if (trouble) {
        exchange_refuse(exchange, STATUS_UNAVAILABLE, "server_unavailable", "%s", trouble);
    } else {
        api_call_begin(&api->calls, route->endpoint, exchange);
    }
}

/* Anthropic's clients send theirs in a header of its own. */
static bool has_key(const struct api *api, struct exchange *exchange) {
    const struct option_list *keys = &api->settings.http->api_keys;
    return keys->count == 0 ||
           bearer_is_among(bearer_token(exchange_header(exchange, "Authorization")), keys) ||
           bearer_is_among(exchange_header(exchange, "x-api-key"), keys);
}

static void on_request(void *context, struct exchange *exchange) {
    struct api *api = context;
    char *path = exchange_path(exchange);
    const struct route found = find_route(path);
    const struct route *route = found.path ? &found : NULL;
    if (found.endpoint) {
        answer_in_endpoint(exchange, found.endpoint);
    }
    if (!(route && route->is_open) && !has_key(api, exchange)) {
        exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
        exchange_refuse(exchange, STATUS_UNAUTHORIZED, "invalid_api_key",
                        "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"");
    } else if (!route) {
        refuse_unknown(exchange, path);
    } else if (route->endpoint && exchange_is_post(exchange)) {
        serve_post(api, route, exchange);
    } else if (route->serve && exchange_is_get(exchange)) {
        route->serve(api, exchange);
    } else {
        const char *method = route->endpoint ? "POST" : "GET";
        exchange_add_header(exchange, "Allow", method);
        exchange_refuse(exchange, STATUS_BAD_METHOD, "method_not_allowed", "%s takes %s", route->path,
                        method);
    }
    free(path);
}

struct api *api_new(struct event_base *loop, const struct api_settings *settings, struct error *error) {
    struct api *api = memory_new(1, sizeof *api);
    api->settings = *settings;
    api->calls = (struct calls){loop, settings->executor, settings->http->max_jobs};
    api->started_s = clock_unix_ms() / 1000;
    api->server = http_server_new(loop, settings->http, on_request, api, error);
    if (!api->server) {
        free(api);
        return NULL;
    }
    api->calls.parsing = background_new(loop, "http-parse");
    return api;
}

const char *api_address(const struct api *api) {
    return http_server_address(api->server);
}

void api_stop(struct api *api, void (*on_stopped)(void *context), void *context) {
    http_server_stop(api->server, on_stopped, context);
}

void api_free(struct api *api) {
    if (api) {
        http_server_free(api->server);
        background_free(api->calls.parsing);
        free(api);
    }
}
