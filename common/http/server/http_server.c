#include "http/server/http_server.h"

#include "base/log.h"
#include "base/memory.h"
#include "http/server/http_connection.h"

enum {
    MAX_HEADER_BYTES = 64 << 10,
    OTHER_DESCRIPTORS = 256,
};

static int make_room_for(int connections) {
    int limit = watch_raise_descriptor_limit();
    int room = MAX(limit - OTHER_DESCRIPTORS - LINGERING_CONNECTIONS, 1);
    if (room < connections) {
        log_warning("the limit on open files leaves room for %d HTTP connections: raise it with ulimit -n",
                    room);
    }
    return MIN(room, connections);
}

struct http_server *http_server_new(struct event_base *loop, const struct http_settings *settings,
                                    void (*on_request)(void *context, struct exchange *exchange),
                                    void *context, struct error *error) {
    struct tcp_port tcp_port;
    if (!tcp_listen(&tcp_port, settings->address, error)) {
        error_prefix(error, "--http");
        return NULL;
    }
    struct http_server *server = memory_new(1, sizeof *server);
    *server = (struct http_server){loop, settings, on_request, context, tcp_port, evhttp_new(loop)};
    server->max_connections = make_room_for(settings->max_connections);
    evhttp_set_allowed_methods(server->http, UINT16_MAX);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, MAX_READ_BODY_BYTES);
    evhttp_set_bevcb(server->http, connection_new, server);
    evhttp_set_gencb(server->http, connection_take_request, server);
    server->listener = evhttp_accept_socket_with_handle(server->http, tcp_port.descriptor);
    return server;
}

const char *http_server_address(const struct http_server *server) {
    return server->tcp_port.address;
}

int http_server_connection_count(const struct http_server *server) {
    return (int)server->by_socket.count - server->lingering_count;
}

static void on_stop_timer(void *context) {
    struct http_server *server = context;
    if (server->is_overdue || LIST_EMPTY(&server->connections)) {
        watch_free(server->stop_timer);
        server->stop_timer = NULL;
        server->on_stopped(server->stop_context);
        return;
    }
    server->is_overdue = true;
    watch_schedule(server->stop_timer, LINGER_MS);
    connection_expire_all(server);
}

void http_server_stop(struct http_server *server, void (*on_stopped)(void *context), void *context) {
    evhttp_del_accept_socket(server->http, server->listener);
    server->listener = NULL;
    server->on_stopped = on_stopped;
    server->stop_context = context;
    server->stop_timer = watch_timer(server->loop, on_stop_timer, server);
    watch_schedule(server->stop_timer, LIST_EMPTY(&server->connections)
                                           ? 0
                                           : (int64_t)server->settings->shutdown_timeout_s * 1000);
    connection_drain_all(server);
}

void http_server_free(struct http_server *server) {
    if (server) {
        evhttp_free(server->http);
        watch_free(server->stop_timer);
        map_free(&server->by_socket, NULL);
        free(server);
    }
}
