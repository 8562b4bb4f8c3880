/* Between grpc_server.c and grpc_call.c: a server has connections, and a connection has calls. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

#include "transport/grpc/grpc_server.h"

struct grpc_server {
    struct grpc_server_settings settings;
    struct event_base *loop;
    struct evconnlistener *listener; /* NULL once it is stopping */
    struct watch *accept_timer;
    struct background *parsing;
    LIST_HEAD(, grpc_connection) connections;
    int connection_count;
    int call_count;
    size_t request_bytes; /* of all its calls */

    struct watch *stop_timer;
    void (*on_stopped)(void *context);
    void *stop_context;
};

struct grpc_connection {
    LIST_ENTRY(grpc_connection) in_server;
    struct grpc_server *server;
    struct bufferevent *socket;
    nghttp2_session *session;
    struct watch *write_timer;    /* schedule it after giving the session something to send */
    struct watch *greeting_timer; /* NULL once the client has spoken HTTP/2 */
    LIST_HEAD(, grpc_call) calls;
};

void grpc_connection_open(struct grpc_server *server, int descriptor);
void grpc_connection_close(struct grpc_connection *connection);

/* A call gets its request piece by piece, and lives until its stream closes. */
struct grpc_call *grpc_call_new(struct grpc_connection *connection, int32_t stream_id);
void grpc_call_take_header(struct grpc_call *call, const char *name, const char *value);
void grpc_call_end_headers(struct grpc_call *call);
void grpc_call_take_data(struct grpc_call *call, const uint8_t *data, size_t length);
void grpc_call_end_request(struct grpc_call *call);
void grpc_call_free(struct grpc_call *call);
