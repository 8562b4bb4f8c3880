#include <event2/listener.h>
#include <unistd.h>

#include "base/memory.h"
#include "transport/grpc/grpc_internal.h"

enum {
    MAX_CONNECTIONS = 2048,
    ACCEPT_PAUSE_MS = 100
};

static void on_accept(struct evconnlistener *listener, evutil_socket_t descriptor, struct sockaddr *peer,
                      int peer_size, void *context) {
    (void)listener;
    (void)peer;
    (void)peer_size;
    struct grpc_server *server = context;
    if (server->connection_count < MAX_CONNECTIONS) {
        grpc_connection_open(server, descriptor);
    } else {
        close(descriptor);
    }
}

/* With no descriptor left, the socket stays readable, and the loop would spin on it. */
static void on_accept_error(struct evconnlistener *listener, void *context) {
    struct grpc_server *server = context;
    evconnlistener_disable(listener);
    watch_schedule(server->accept_timer, ACCEPT_PAUSE_MS);
}

static void accept_again(void *context) {
    struct grpc_server *server = context;
    evconnlistener_enable(server->listener);
}

struct grpc_server *grpc_server_new(struct event_base *loop, int descriptor,
                                    const struct grpc_server_settings *settings) {
    watch_raise_descriptor_limit();
    struct grpc_server *server = memory_new(1, sizeof *server);
    server->settings = *settings;
    server->loop = loop;
    server->parsing = background_new(loop, "grpc-parse");
    server->listener = evconnlistener_new(loop, on_accept, server,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, descriptor);
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    server->accept_timer = watch_timer(loop, accept_again, server);
    return server;
}

static void stop_listening(struct grpc_server *server) {
    if (server->listener) {
        evconnlistener_free(server->listener);
        watch_free(server->accept_timer);
        server->listener = NULL;
    }
}

static void close_all(struct grpc_server *server) {
    watch_free(server->stop_timer);
    server->stop_timer = NULL;
    while (!LIST_EMPTY(&server->connections)) {
        grpc_connection_close(LIST_FIRST(&server->connections));
    }
}

static void finish_stopping(void *context) {
    struct grpc_server *server = context;
    close_all(server);
    server->on_stopped(server->stop_context);
}

void grpc_server_stop(struct grpc_server *server, int64_t grace_ms, void (*on_stopped)(void *context),
                      void *context) {
    stop_listening(server);
    server->on_stopped = on_stopped;
    server->stop_context = context;
    server->stop_timer = watch_timer(server->loop, finish_stopping, server);
    watch_schedule(server->stop_timer, server->connection_count > 0 ? grace_ms : 0);
    struct grpc_connection *connection;
    LIST_FOREACH (connection, &server->connections, in_server) {
        grpc_connection_refuse_new_calls(connection);
    }
}

void grpc_server_free(struct grpc_server *server) {
    if (server) {
        stop_listening(server);
        close_all(server);
        background_free(server->parsing);
        free(server);
    }
}
