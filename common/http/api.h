/* The HTTP APIs (OpenAI's, Anthropic's and some of vLLM's), over any executor.
 *
 *     server/ -> exchange -> api (routes, API key) -> api_call <-> executor
 *                                                       |  ^
 *                                      endpoints/: parse a request, write its answer
 */
#pragma once

#include "base/watch.h"
#include "http/executor.h"
#include "http/server/http_server.h"

/* What it points to outlives the API. */
struct api_settings {
    const struct http_settings *http;
    struct executor executor;

    /* Appends the body of /metrics for this Accept header, which may be NULL, and returns its content type.
     * The API adds its own figures to text. May be NULL. */
    const char *(*write_metrics)(void *context, struct buffer *out, const char *accept);
    void *context;
};

struct api;

/* Listens. */
struct api *api_new(struct event_base *loop, const struct api_settings *settings, struct error *error);

/* HOST:PORT */
const char *api_address(const struct api *api);

/* As http_server_stop. */
void api_stop(struct api *api, void (*on_stopped)(void *context), void *context);

/* Releases the jobs that are left. Takes NULL. */
void api_free(struct api *api);
