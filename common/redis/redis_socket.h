/* One socket to Redis, with or without TLS: commands go out as bytes, and parsed replies come back in order.
 * libevent does the I/O and hiredis the parsing. Every call is on the loop's thread. */
#pragma once

#include <hiredis/hiredis.h>
#include <openssl/ssl.h>

#include "base/watch.h"
#include "redis/redis_url.h"

/* Parses a URL, and reads the files that it names. `*context` is NULL for plain text; otherwise it trusts the
 * URL's authorities, or else the system's. On success the caller frees both. */
bool redis_socket_read_url(struct redis_url *url, SSL_CTX **context, const char *text, struct error *error);

struct addrinfo;
struct redis_socket;

/* Both are called from the event loop, and may free the socket. */
struct redis_socket_handlers {
    void (*on_reply)(void *context, redisReply *reply);  /* which it frees */
    void (*on_close)(void *context, const char *reason); /* nothing follows */
    void *context;
};

/* Starts to connect to `address`, at the URL's port. `tls` is NULL for plain text. NULL if it fails at once.
 */
struct redis_socket *redis_socket_new(struct event_base *loop, const struct redis_url *url, SSL_CTX *tls,
                                      const struct addrinfo *address, struct redis_socket_handlers handlers,
                                      struct error *error);

void redis_socket_send(struct redis_socket *connection, const char *bytes, size_t length);

/* Takes NULL. */
void redis_socket_free(struct redis_socket *connection);
