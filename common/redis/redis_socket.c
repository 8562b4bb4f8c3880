#include "redis/redis_socket.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    WRITE_BYTES = 1 << 20 /* in one turn of the loop */
};

struct redis_socket {
    struct bufferevent *channel; /* NULL once freed from a handler */
    redisReader *reader;
    struct redis_socket_handlers handlers;
    bool is_reading;
};

static void close_socket(struct redis_socket *connection, const char *reason) {
    bufferevent_disable(connection->channel, EV_READ | EV_WRITE);
    connection->handlers.on_close(connection->handlers.context, reason);
}

static void on_readable(struct bufferevent *channel, void *argument) {
    struct redis_socket *connection = argument;
    struct evbuffer *input = bufferevent_get_input(channel);
    size_t length = evbuffer_get_length(input);
    redisReaderFeed(connection->reader, (const char *)evbuffer_pullup(input, -1), length);
    evbuffer_drain(input, length);
    connection->is_reading = true;
    void *reply;
    int status = REDIS_OK;
    while (connection->channel && (status = redisReaderGetReply(connection->reader, &reply)) == REDIS_OK &&
           reply) {
        connection->handlers.on_reply(connection->handlers.context, reply);
    }
    connection->is_reading = false;
    if (!connection->channel) {
        redis_socket_free(connection);
    } else if (status != REDIS_OK) {
        close_socket(connection, "it does not speak Redis's protocol");
    }
}

static void on_event(struct bufferevent *channel, short what, void *argument) {
    if (what & BEV_EVENT_CONNECTED) {
        return;
    }
    int failure = what & BEV_EVENT_ERROR ? errno : 0;
    const SSL *session = bufferevent_openssl_get_ssl(channel);
    unsigned long code = session ? bufferevent_get_openssl_error(channel) : 0;
    struct error error;
    if (session && code && code != SSL_ERROR_SYSCALL) {
        redis_tls_explain(session, code, &error);
    } else {
        error_set(&error, ERROR_SETUP, "%s", failure ? strerror(failure) : "the connection was closed");
    }
    close_socket(argument, error.message);
}

static int start_connecting(const struct addrinfo *address, int port) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } peer;
    memcpy(&peer, address->ai_addr, address->ai_addrlen);
    *(address->ai_family == AF_INET ? &peer.v4.sin_port : &peer.v6.sin6_port) = htons(port);
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
        return -1;
    }
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(descriptor, &peer.any, address->ai_addrlen) != 0 && errno != EINPROGRESS) {
        int failure = errno;
        close(descriptor);
        errno = failure;
        return -1;
    }
    return descriptor;
}

struct redis_socket *redis_socket_new(struct event_base *loop, const struct redis_url *url, SSL_CTX *tls,
                                      const struct addrinfo *address, struct redis_socket_handlers handlers,
                                      struct error *error) {
    int descriptor = start_connecting(address, url->port);
    if (descriptor < 0) {
        error_set(error, ERROR_SETUP, "%s", strerror(errno));
        return NULL;
    }
    struct redis_socket *connection = memory_new(1, sizeof *connection);
    connection->handlers = handlers;
    connection->reader = redisReaderCreate();
    /* Deferred, or a write over TLS could call a handler from within redis_socket_send. */
    connection->channel = tls ? bufferevent_openssl_socket_new(
                                    loop, descriptor, redis_tls_session(tls, url), BUFFEREVENT_SSL_CONNECTING,
                                    BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)
                              : bufferevent_socket_new(loop, descriptor, BEV_OPT_CLOSE_ON_FREE);
    bufferevent_set_max_single_write(connection->channel, WRITE_BYTES);
    bufferevent_setcb(connection->channel, on_readable, NULL, on_event, connection);
    bufferevent_enable(connection->channel, EV_READ | EV_WRITE);
    return connection;
}

void redis_socket_send(struct redis_socket *connection, const char *bytes, size_t length) {
    bufferevent_write(connection->channel, bytes, length);
}

void redis_socket_free(struct redis_socket *connection) {
    if (connection && connection->channel) {
        bufferevent_free(connection->channel);
        connection->channel = NULL;
    }
    if (connection && !connection->is_reading) {
        redisReaderFree(connection->reader);
        free(connection);
    }
}
