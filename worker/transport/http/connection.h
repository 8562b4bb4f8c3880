/* What server.c and exchange.c share. A connection has one exchange at a time. */
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <sys/queue.h>

#include "transport/http/server.h"

enum {
    REQUEST_ID_SIZE = 257
};

struct connection;

/* As exchange_hold_answer. */
bool connection_hold_answer(struct connection *connection, size_t bytes);

struct exchange {
    struct evhttp_request *request; /* NULL once the exchange has ended */
    struct connection *connection;
    struct bufferevent *socket;
    const struct exchange_listener *listener;
    void *context;
    bool is_streaming;
    bool is_last; /* of its connection */
    char id[REQUEST_ID_SIZE];
};

void exchange_begin(struct exchange *exchange, struct connection *connection, struct evhttp_request *request,
                    struct bufferevent *socket);

/* Its connection is closing. */
void exchange_lose(struct exchange *exchange);
