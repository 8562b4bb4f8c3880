/* Between http_server.c and exchange.c: a connection has one exchange at a time. */
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>

#include "http/server/http_server.h"

enum {
    REQUEST_ID_SIZE = 257,
};

struct connection;

/* Counts its stream's backlog, which has just grown. */
void connection_hold_backlog(struct connection *connection);

struct exchange {
    struct evhttp_request *request; /* NULL once the exchange has ended */
    struct connection *connection;
    struct bufferevent *socket;
    refusal_writer *write_refusal;
    const struct exchange_callbacks *callbacks;
    void *context;
    bool is_streaming;
    bool is_evicted; /* to free the memory of its backlog; its connection is about to close */
    bool is_last;    /* of its connection */
    char id[REQUEST_ID_SIZE];
};

void exchange_begin(struct exchange *exchange, struct connection *connection, struct evhttp_request *request,
                    struct bufferevent *socket);

/* Its connection is closing. */
void exchange_lose(struct exchange *exchange);
