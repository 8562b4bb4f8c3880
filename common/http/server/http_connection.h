/* What the server's files share: a server has connections, and a connection has one exchange at a time.
 * The connections keep the limits on their number, their memory and their time. */
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <sys/queue.h>

#include "base/map.h"
#include "base/tcp.h"
#include "http/server/http_server.h"
#include "protocol/envelope.h"

enum {
    REQUEST_ID_SIZE = 257,
    MAX_READ_BODY_BYTES = 2 * MAX_JOB_BYTES, /* up to here the API refuses a body, in clearer words */
    LINGER_MS = 1000,
    LINGERING_CONNECTIONS = 128,
};

struct connection;

struct http_server {
    struct event_base *loop;
    const struct http_settings *settings;
    void (*on_request)(void *context, struct exchange *exchange);
    void *context;
    struct tcp_port tcp_port;
    struct evhttp *http;
    struct evhttp_bound_socket *listener; /* NULL once stopping */
    LIST_HEAD(, connection) connections;
    struct map by_socket;
    int max_connections;
    int lingering_count;
    size_t held_bytes;

    struct watch *stop_timer;
    bool is_overdue;
    void (*on_stopped)(void *context);
    void *stop_context;
};

/* libevent's callbacks, with the server as their context: for a new socket, and for a whole request. */
struct bufferevent *connection_new(struct event_base *loop, void *server);
void connection_take_request(struct evhttp_request *request, void *context);

/* For a server that stops: closes the connections that are not answering, and the others once they have. */
void connection_drain_all(struct http_server *server);

/* Tells the exchanges that are left that they are overdue. */
void connection_expire_all(struct http_server *server);

/* As exchange_hold_answer. */
bool connection_hold_answer(struct connection *connection, size_t bytes);

/* Counts its stream's backlog, which has just grown. */
void connection_hold_backlog(struct connection *connection);

struct exchange {
    struct evhttp_request *request; /* NULL once the exchange has ended */
    struct connection *connection;
    struct bufferevent *socket;
    refusal_writer *write_refusal;
    const struct exchange_callbacks *listener;
    void *context;
    bool is_streaming;
    bool is_evicted; /* its backlog gave way to others, and its connection is about to close */
    bool is_last;    /* of its connection */
    char id[REQUEST_ID_SIZE];
};

void exchange_begin(struct exchange *exchange, struct connection *connection, struct evhttp_request *request,
                    struct bufferevent *socket);

/* Its connection is closing. */
void exchange_lose(struct exchange *exchange);
