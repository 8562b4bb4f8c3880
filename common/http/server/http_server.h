/* libevent's HTTP server, with the limits that it lacks: on connections, on the memory of requests, and on
 * the time of clients. */
#pragma once

#include "base/options.h"
#include "base/watch.h"
#include "http/server/exchange.h"

/* The options that the worker and the gateway share. */
struct http_settings {
    const char *address;         /* [HOST:]PORT, or NULL */
    struct option_list api_keys; /* with none, no request needs one */
    int max_jobs;
    int max_connections;
    int timeout_s;
    int shutdown_timeout_s;
};

enum {
    HTTP_SPEC_COUNT = 6
};

/* Their offsets are in a struct http_settings. */
extern const struct option_spec HTTP_SPECS[HTTP_SPEC_COUNT];

struct http_server;

/* Listens. `on_request` answers the exchange, or calls exchange_set_callbacks. `settings` outlive the server.
 */
struct http_server *http_server_new(struct event_base *loop, const struct http_settings *settings,
                                    void (*on_request)(void *context, struct exchange *exchange),
                                    void *context, struct error *error);

/* HOST:PORT */
const char *http_server_address(const struct http_server *server);

int http_server_connection_count(const struct http_server *server);

/* Takes no more requests, and calls `on_stopped` from the loop once the open ones are answered: at the latest
 * a second after the shutdown timeout. */
void http_server_stop(struct http_server *server, void (*on_stopped)(void *context), void *context);

/* Open exchanges are gone. Takes NULL. */
void http_server_free(struct http_server *server);
