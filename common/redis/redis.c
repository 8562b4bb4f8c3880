#include "redis/redis.h"

#include <netdb.h>
#include <signal.h>
#include <string.h>
#include <sys/queue.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "redis/redis_socket.h"

enum {
    TIMEOUT_MS = 2000,
    RETRY_MS = 1000,
    MAX_UNANSWERED_BYTES = 4 << 20
};

enum redis_state {
    REDIS_STATE_WAITING, /* for the next try */
    REDIS_STATE_LOOKING_UP,
    REDIS_STATE_HANDSHAKE,
    REDIS_STATE_UP,
};

struct request {
    redis_reply_handler *on_reply;
    void *context;
    const char *refusal; /* reported instead of Redis's own error, or NULL */
    size_t size;
    STAILQ_ENTRY(request) in_order;
};

STAILQ_HEAD(requests, request);

struct redis {
    struct event_base *loop;
    struct redis_url url;
    SSL_CTX *tls; /* or NULL */
    void (*on_change)(void *context, bool is_up);
    void *context;

    enum redis_state state;
    bool in_outage;
    struct watch *retry;
    struct watch *timeout;
    int64_t deadline_ms; /* for the next sign of life; 0 while none is due */

    /* While looking up, these two belong to the resolver's thread. */
    struct addrinfo *addresses;
    int lookup_status;
    struct background *resolver;
    const struct addrinfo *untried;

    struct redis_socket *connection; /* or NULL */
    struct requests unanswered;
    size_t unanswered_bytes;
};

static void connect_to_next_address(struct redis *redis);

void redis_command_add(struct redis_command *command, const char *text) {
    buffer_format(&command->arguments, "$%zu\r\n%s\r\n", strlen(text), text);
    command->count++;
}

void redis_command_format(struct redis_command *command, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&text, format, arguments);
    va_end(arguments);
    redis_command_add(command, buffer_text(&text));
    buffer_free(&text);
}

static void clear_command(struct redis_command *command) {
    buffer_free(&command->arguments);
    command->count = 0;
}

static void expect_answer(struct redis *redis) {
    redis->deadline_ms = clock_monotonic_ms() + TIMEOUT_MS;
    watch_schedule(redis->timeout, TIMEOUT_MS);
}

static void report_outage(struct redis *redis, const char *reason) {
    if (!redis->in_outage) {
        log_warning("cannot use Redis at %s: %s; jobs run without it meanwhile", redis->url.address, reason);
    }
    redis->in_outage = true;
    redis->on_change(redis->context, false);
}

static void fail(struct redis *redis, const char *reason) {
    redis->deadline_ms = 0;
    if (redis->untried) {
        connect_to_next_address(redis);
        return;
    }
    redis->state = REDIS_STATE_WAITING;
    watch_schedule(redis->retry, RETRY_MS);
    report_outage(redis, reason);
}

static void drop_requests(struct requests *requests, bool tell) {
    struct request *request;
    while ((request = STAILQ_FIRST(requests))) {
        STAILQ_REMOVE_HEAD(requests, in_order);
        if (tell && request->on_reply) {
            request->on_reply(request->context, NULL);
        }
        free(request);
    }
}

static void disconnect(void *context, const char *reason) {
    struct redis *redis = context;
    struct requests lost = STAILQ_HEAD_INITIALIZER(lost);
    STAILQ_CONCAT(&lost, &redis->unanswered);
    redis->unanswered_bytes = 0;
    redis_socket_free(redis->connection);
    redis->connection = NULL;
    fail(redis, reason);
    drop_requests(&lost, true);
}

static void on_timeout(void *context) {
    struct redis *redis = context;
    int64_t left_ms = redis->deadline_ms - clock_monotonic_ms();
    if (redis->deadline_ms == 0) {
        return;
    }
    if (left_ms > 0) {
        watch_schedule(redis->timeout, left_ms);
    } else if (redis->state == REDIS_STATE_LOOKING_UP) {
        report_outage(redis, "looking up its name takes too long");
    } else {
        bool may_be_plain = redis->tls && redis->state == REDIS_STATE_HANDSHAKE;
        disconnect(redis, may_be_plain ? "it does not answer, or not with TLS" : "it does not answer");
    }
}

static void take_answer(struct redis *redis, const struct request *request, const redisReply *reply) {
    bool was_up = redis->state == REDIS_STATE_UP;
    redis->unanswered_bytes -= request->size;
    expect_answer(redis);
    if (request->on_reply) {
        request->on_reply(request->context, reply);
    }
    if (redis->unanswered_bytes > 0) {
        return;
    }
    redis->deadline_ms = 0;
    /* Not after the handshake: a Redis that is full or read-only passes that, and then rejects writes. */
    if (was_up && redis->in_outage) {
        redis->in_outage = false;
        log_info("Redis at %s is back", redis->url.address);
    }
}

static void on_answer(void *context, redisReply *reply) {
    struct redis *redis = context;
    struct request *request = STAILQ_FIRST(&redis->unanswered);
    if (reply->type == REDIS_REPLY_ERROR) {
        redis->untried = NULL; /* the server answered, so no other address is tried */
        disconnect(redis, request && request->refusal ? request->refusal : reply->str);
    } else if (!request) {
        disconnect(redis, "it answers what was not asked");
    } else {
        STAILQ_REMOVE_HEAD(&redis->unanswered, in_order);
        take_answer(redis, request, reply);
        free(request);
    }
    freeReplyObject(reply);
}

static void submit(struct redis *redis, struct redis_command *command, struct request request) {
    struct buffer bytes = {0};
    buffer_format(&bytes, "*%d\r\n", command->count);
    buffer_append(&bytes, command->arguments.data, command->arguments.length);
    clear_command(command);
    request.size = bytes.length;
    struct request *kept = memory_copy(&request, sizeof request);
    STAILQ_INSERT_TAIL(&redis->unanswered, kept, in_order);
    redis_socket_send(redis->connection, bytes.data, bytes.length);
    buffer_free(&bytes);
    if (redis->unanswered_bytes == 0) {
        expect_answer(redis);
    }
    redis->unanswered_bytes += request.size;
}

bool redis_send(struct redis *redis, struct redis_command *command, redis_reply_handler *on_reply,
                void *context) {
    if (redis->state != REDIS_STATE_UP || redis->unanswered_bytes > MAX_UNANSWERED_BYTES) {
        clear_command(command);
        return false;
    }
    submit(redis, command, (struct request){on_reply, context});
    return true;
}

static void on_handshake(void *context, const redisReply *reply) {
    struct redis *redis = context;
    if (reply) {
        redis->state = REDIS_STATE_UP;
        redis->untried = NULL;
        redis->on_change(redis->context, true);
    }
}

static void handshake(struct redis *redis) {
    const struct redis_url *url = &redis->url;
    struct redis_command command = {0};
    if (url->user || url->password) {
        redis_command_add(&command, "AUTH");
        if (url->user) {
            redis_command_add(&command, url->user);
        }
        redis_command_add(&command, url->password ? url->password : "");
        /* Redis's own error may quote the password. */
        submit(redis, &command,
               (struct request){.refusal = "it does not accept the user and password of --redis"});
    }
    if (url->database != 0) {
        redis_command_add(&command, "SELECT");
        redis_command_format(&command, "%d", url->database);
        submit(redis, &command, (struct request){0});
    }
    redis_command_add(&command, "PING");
    submit(redis, &command, (struct request){on_handshake, redis});
}

static void connect_to_next_address(struct redis *redis) {
    const struct addrinfo *address = redis->untried;
    redis->untried = address->ai_next;
    redis->state = REDIS_STATE_HANDSHAKE;
    struct redis_socket_handlers handlers = {on_answer, disconnect, redis};
    struct error error;
    redis->connection = redis_socket_new(redis->loop, &redis->url, redis->tls, address, handlers, &error);
    if (redis->connection) {
        handshake(redis);
    } else {
        fail(redis, error.message);
    }
}

/* On the resolver's thread, since it blocks. */
static void look_up(void *task) {
    struct redis *redis = task;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    redis->lookup_status = getaddrinfo(redis->url.host, NULL, &hints, &redis->addresses);
}

static void on_looked_up(void *task, bool abandoned) {
    struct redis *redis = task;
    if (abandoned) {
        return;
    }
    if (redis->lookup_status != 0) {
        fail(redis, gai_strerror(redis->lookup_status));
        return;
    }
    redis->untried = redis->addresses;
    connect_to_next_address(redis);
}

static void forget_addresses(struct redis *redis) {
    if (redis->addresses) {
        freeaddrinfo(redis->addresses);
        redis->addresses = NULL;
    }
}

static void try_to_connect(void *context) {
    struct redis *redis = context;
    forget_addresses(redis);
    redis->state = REDIS_STATE_LOOKING_UP;
    expect_answer(redis);
    background_submit(redis->resolver, look_up, on_looked_up, redis);
}

bool redis_check_url(const char *text, struct error *error) {
    struct redis_url url = {0};
    SSL_CTX *tls = NULL;
    bool usable = !text || redis_socket_read_url(&url, &tls, text, error);
    SSL_CTX_free(tls);
    redis_url_free(&url);
    return usable;
}

struct redis *redis_new(struct event_base *loop, const char *url,
                        void (*on_change)(void *context, bool is_up), void *context, struct error *error) {
    struct redis *redis = memory_new(1, sizeof *redis);
    if (!redis_socket_read_url(&redis->url, &redis->tls, url, error)) {
        free(redis);
        return NULL;
    }
    signal(SIGPIPE, SIG_IGN);
    STAILQ_INIT(&redis->unanswered);
    redis->loop = loop;
    redis->on_change = on_change;
    redis->context = context;
    redis->retry = watch_timer(loop, try_to_connect, redis);
    redis->timeout = watch_timer(loop, on_timeout, redis);
    redis->resolver = background_new(loop, "redis-lookup");
    try_to_connect(redis);
    return redis;
}

void redis_free(struct redis *redis) {
    redis_socket_free(redis->connection);
    drop_requests(&redis->unanswered, false);
    background_free(redis->resolver);
    forget_addresses(redis);
    watch_free(redis->retry);
    watch_free(redis->timeout);
    SSL_CTX_free(redis->tls);
    redis_url_free(&redis->url);
    free(redis);
}
