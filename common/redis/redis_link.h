/* One connection to Redis, with or without TLS: commands go out as bytes, and replies come back in order.
 * libevent carries them and hiredis parses them. Every call is on the loop's thread. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/loop.h"
#include "redis/redis_tls.h"

struct addrinfo;
struct redis_link;

/* Both come from the loop, and may free the link. */
struct redis_link_handlers {
    void (*on_reply)(void *context, redisReply *reply);  /* which it frees */
    void (*on_close)(void *context, const char *reason); /* nothing follows */
    void *context;
};

/* Starts to connect to `address`, at the URL's port. `tls` is NULL for plain text. NULL if it fails at once.
 */
struct redis_link *redis_link_new(struct event_base *loop, const struct redis_url *url, SSL_CTX *tls,
                                  const struct addrinfo *address, struct redis_link_handlers handlers,
                                  struct error *error);

void redis_link_send(struct redis_link *link, const char *bytes, size_t length);

/* Takes NULL. */
void redis_link_free(struct redis_link *link);
