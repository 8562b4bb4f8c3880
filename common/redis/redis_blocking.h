/* A blocking Redis client, for the sluice command. It times out after a second of silence, and any failure
 * closes the connection. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/error.h"

struct redis_blocking;

/* Fails only for a URL that it cannot use. */
struct redis_blocking *redis_blocking_new(const char *url, struct error *error);

/* Takes NULL. */
void redis_blocking_free(struct redis_blocking *redis);

/* HOST:PORT, the only part of the URL that is safe to log. */
const char *redis_blocking_address(const struct redis_blocking *redis);

/* Connects and logs in, unless it is connected. */
bool redis_blocking_connect(struct redis_blocking *redis, struct error *error);

/* While connected. `format` is hiredis's. */
void redis_blocking_send(struct redis_blocking *redis, const char *format, ...);

/* The next reply, for the caller to free. It is never an error. */
redisReply *redis_blocking_reply(struct redis_blocking *redis, struct error *error);
