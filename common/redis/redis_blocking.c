#include "redis/redis_blocking.h"

#include <netdb.h>

#include "base/clock.h"
#include "base/memory.h"
#include "redis/redis_socket.h"

enum {
    TIMEOUT_MS = 1000
};

struct redis_blocking {
    struct redis_url url;
    SSL_CTX *tls;
    struct event_base *loop; /* runs only during a wait */
    struct watch *alarm;
    struct redis_socket *connection; /* or NULL */
    struct error failure;            /* why it is NULL */
    bool was_refused;

    redisReply **replies; /* [count] those from `taken` on are unread */
    size_t taken;
    size_t count;
    size_t capacity;
};

static void wake(void *context) {
    (void)context;
}

struct redis_blocking *redis_blocking_new(const char *url, struct error *error) {
    struct redis_blocking *redis = memory_new(1, sizeof *redis);
    if (!redis_socket_read_url(&redis->url, &redis->tls, url, error)) {
        free(redis);
        return NULL;
    }
    redis->loop = event_base_new();
    redis->alarm = watch_timer(redis->loop, wake, NULL);
    return redis;
}

static void disconnect(void *context, const char *reason) {
    struct redis_blocking *redis = context;
    error_set(&redis->failure, ERROR_SETUP, "%s", reason);
    redis_socket_free(redis->connection);
    redis->connection = NULL;
}

static void drop_replies(struct redis_blocking *redis) {
    while (redis->taken < redis->count) {
        freeReplyObject(redis->replies[redis->taken++]);
    }
}

void redis_blocking_free(struct redis_blocking *redis) {
    if (redis) {
        redis_socket_free(redis->connection);
        drop_replies(redis);
        free(redis->replies);
        watch_free(redis->alarm);
        event_base_free(redis->loop);
        SSL_CTX_free(redis->tls);
        redis_url_free(&redis->url);
        free(redis);
    }
}

const char *redis_blocking_address(const struct redis_blocking *redis) {
    return redis->url.address;
}

static void keep_reply(void *context, redisReply *reply) {
    struct redis_blocking *redis = context;
    if (redis->taken == redis->count) {
        redis->taken = redis->count = 0;
    }
    redis->replies = memory_grow(redis->replies, &redis->capacity, redis->count + 1, sizeof(redisReply *));
    redis->replies[redis->count++] = reply;
}

void redis_blocking_send(struct redis_blocking *redis, const char *format, ...) {
    if (!redis->connection) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    char *bytes;
    int length = redisvFormatCommand(&bytes, format, arguments);
    va_end(arguments);
    redis_socket_send(redis->connection, bytes, length);
    redisFreeCommand(bytes);
}

static void await_reply(struct redis_blocking *redis) {
    int64_t deadline_ms = clock_monotonic_ms() + TIMEOUT_MS;
    while (redis->connection && redis->taken == redis->count) {
        int64_t left_ms = deadline_ms - clock_monotonic_ms();
        if (left_ms <= 0) {
            disconnect(redis, redis->tls ? "it does not answer, or not with TLS" : "it does not answer");
            return;
        }
        watch_schedule(redis->alarm, left_ms);
        event_base_loop(redis->loop, EVLOOP_ONCE);
    }
}

/* `refusal`, unless NULL, is reported instead of Redis's own error. */
static redisReply *next_reply(struct redis_blocking *redis, const char *refusal, struct error *error) {
    await_reply(redis);
    redisReply *reply = redis->taken < redis->count ? redis->replies[redis->taken++] : NULL;
    redis->was_refused = reply && reply->type == REDIS_REPLY_ERROR;
    if (reply && !redis->was_refused) {
        return reply;
    }
    if (reply) {
        disconnect(redis, refusal ? refusal : reply->str);
        freeReplyObject(reply);
    }
    *error = redis->failure;
    return NULL;
}

redisReply *redis_blocking_reply(struct redis_blocking *redis, struct error *error) {
    return next_reply(redis, NULL, error);
}

static bool is_accepted(struct redis_blocking *redis, const char *refusal, struct error *error) {
    redisReply *reply = next_reply(redis, refusal, error);
    bool accepted = reply;
    freeReplyObject(reply);
    return accepted;
}

static bool handshake(struct redis_blocking *redis, struct error *error) {
    const struct redis_url *url = &redis->url;
    if (url->user) {
        redis_blocking_send(redis, "AUTH %s %s", url->user, url->password ? url->password : "");
    } else if (url->password) {
        redis_blocking_send(redis, "AUTH %s", url->password);
    }
    /* Redis's own error may quote the password. */
    if ((url->user || url->password) && !is_accepted(redis, "the user or the password is wrong", error)) {
        return false;
    }
    if (url->database != 0) {
        redis_blocking_send(redis, "SELECT %d", url->database);
        return is_accepted(redis, NULL, error);
    }
    if (url->user || url->password) {
        return true;
    }
    /* Only a reply shows that this address works. An error reply will do, so PING needs no ACL permission. */
    redis_blocking_send(redis, "PING");
    await_reply(redis);
    drop_replies(redis);
    return redis->connection || error_set(error, ERROR_SETUP, "%s", redis->failure.message);
}

bool redis_blocking_connect(struct redis_blocking *redis, struct error *error) {
    if (redis->connection) {
        return true;
    }
    struct addrinfo *addresses;
    int status =
        getaddrinfo(redis->url.host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0) {
        return error_set(error, ERROR_SETUP, "%s", gai_strerror(status));
    }
    struct redis_socket_handlers handlers = {keep_reply, disconnect, redis};
    bool connected = false;
    redis->was_refused = false;
    for (const struct addrinfo *at = addresses; at && !connected && !redis->was_refused; at = at->ai_next) {
        drop_replies(redis);
        redis->connection = redis_socket_new(redis->loop, &redis->url, redis->tls, at, handlers, error);
        connected = redis->connection && handshake(redis, error);
    }
    freeaddrinfo(addresses);
    return connected;
}
