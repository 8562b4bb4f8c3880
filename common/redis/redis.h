/* An asynchronous Redis client that reconnects by itself. An error reply, or a few seconds of silence, counts
 * as an outage: it is logged once, and the client reconnects until commands succeed. Every call is on the
 * loop's thread. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/watch.h"

/* A command, built an argument at a time. A zeroed one is empty. */
struct redis_command {
    struct buffer arguments; /* as the protocol writes them */
    int count;
};

/* Each adds exactly one argument, whatever is in it. */
void redis_command_add(struct redis_command *command, const char *text);
void redis_command_format(struct redis_command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

struct redis;

/* `reply` is never an error, and is valid during the call. NULL: the command may or may not have run. */
typedef void redis_reply_handler(void *context, const redisReply *reply);

/* Whether redis_new would accept the URL, and the TLS files that it names. NULL passes. */
bool redis_check_url(const char *text, struct error *error);

/* Calls `on_change` after each try to connect, and when a connection is lost. No callback may free the
 * connection. Fails only for a URL that it cannot use. From here on the process ignores SIGPIPE. */
struct redis *redis_new(struct event_base *loop, const char *url,
                        void (*on_change)(void *context, bool is_up), void *context, struct error *error);

/* Empties `command`. Returns false, and calls nothing, while Redis is down or too much is unanswered.
 * Otherwise `on_reply`, unless NULL, is called once, later. Commands run in order. */
bool redis_send(struct redis *redis, struct redis_command *command, redis_reply_handler *on_reply,
                void *context);

/* Calls no more callbacks. Waits for a name lookup, if one is in progress. */
void redis_free(struct redis *redis);
