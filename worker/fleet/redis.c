#include "fleet/redis.h"

#include <hiredis/adapters/libevent.h>
#include <hiredis/async.h>
#include <netdb.h>
#include <signal.h>
#include <string.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "fleet/redis_url.h"

enum {
    TIMEOUT_MS = 2000,
    RETRY_MS = 1000,
    MAX_UNANSWERED_BYTES = 4 << 20
};

enum redis_state {
    REDIS_STATE_WAITING, /* for the next try */
    REDIS_STATE_LOOKING_UP,
    REDIS_STATE_GREETING,
    REDIS_STATE_UP,
    REDIS_STATE_CLOSING,
};

struct redis {
    struct event_base *loop;
    struct redis_url url;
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

    redisAsyncContext *link; /* or NULL */
    size_t unanswered_bytes;
};

struct request {
    redis_reply_handler *on_reply;
    void *context;
    size_t size;
    const char *refusal; /* said in place of Redis's own error, or NULL */
};

static void connect_to_next_address(struct redis *redis);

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

/* Gives up on the link, which the caller or hiredis frees. */
static void fail(struct redis *redis, const char *reason) {
    redis->link = NULL;
    redis->unanswered_bytes = 0;
    redis->deadline_ms = 0;
    if (redis->untried) {
        connect_to_next_address(redis);
        return;
    }
    redis->state = REDIS_STATE_WAITING;
    watch_schedule(redis->retry, RETRY_MS);
    report_outage(redis, reason);
}

static void hang_up(struct redis *redis, const char *reason) {
    redisAsyncContext *link = redis->link;
    fail(redis, reason);
    redisAsyncFree(link);
}

static void on_disconnect(const redisAsyncContext *link, int status) {
    (void)status;
    struct redis *redis = link->data;
    if (link == redis->link) {
        fail(redis, link->err ? link->errstr : "the connection was closed");
    }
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
        hang_up(redis, "it does not answer");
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
    /* Not at the greeting: a Redis that is full or read-only answers that, and then refuses the work. */
    if (was_up && redis->in_outage) {
        redis->in_outage = false;
        log_info("Redis at %s is back", redis->url.address);
    }
}

static void on_answer(redisAsyncContext *link, void *answer, void *argument) {
    struct redis *redis = link->data;
    const redisReply *reply = answer;
    struct request request = *(struct request *)argument;
    free(argument);
    if (link == redis->link && reply && reply->type != REDIS_REPLY_ERROR) {
        take_answer(redis, &request, reply);
        return;
    }
    if (link == redis->link && reply) {
        redis->untried = NULL; /* the server is found: its refusal is the news */
        hang_up(redis, request.refusal ? request.refusal : reply->str);
    } else {
        on_disconnect(link, REDIS_ERR);
    }
    if (request.on_reply && redis->state != REDIS_STATE_CLOSING) {
        request.on_reply(request.context, NULL);
    }
}

static bool submit(struct redis *redis, struct redis_command *command, struct request request) {
    struct buffer bytes = {0};
    redis_command_finish(command, &bytes);
    request.size = bytes.length;
    struct request *kept = memory_copy(&request, sizeof request);
    bool sent =
        redisAsyncFormattedCommand(redis->link, on_answer, kept, bytes.data, bytes.length) == REDIS_OK;
    buffer_free(&bytes);
    if (!sent) {
        free(kept);
        return false;
    }
    if (redis->unanswered_bytes == 0) {
        expect_answer(redis);
    }
    redis->unanswered_bytes += request.size;
    return true;
}

bool redis_send(struct redis *redis, struct redis_command *command, redis_reply_handler *on_reply,
                void *context) {
    if (redis->state != REDIS_STATE_UP || redis->unanswered_bytes > MAX_UNANSWERED_BYTES) {
        buffer_free(&command->arguments);
        command->count = 0;
        return false;
    }
    return submit(redis, command, (struct request){on_reply, context});
}

static void on_greeted(void *context, const redisReply *reply) {
    struct redis *redis = context;
    if (reply) {
        redis->state = REDIS_STATE_UP;
        redis->untried = NULL;
        redis->on_change(redis->context, true);
    }
}

static void greet(struct redis *redis) {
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
    submit(redis, &command, (struct request){on_greeted, redis});
}

static void connect_to_next_address(struct redis *redis) {
    const struct addrinfo *address = redis->untried;
    redis->untried = address->ai_next;
    redis->state = REDIS_STATE_GREETING;
    char number[NI_MAXHOST] = "";
    getnameinfo(address->ai_addr, address->ai_addrlen, number, sizeof number, NULL, 0, NI_NUMERICHOST);
    redis->link = redisAsyncConnect(number, redis->url.port);
    redis->link->data = redis;
    if (redis->link->err) {
        hang_up(redis, redis->link->errstr);
        return;
    }
    redisLibeventAttach(redis->link, redis->loop);
    redisAsyncSetDisconnectCallback(redis->link, on_disconnect);
    greet(redis);
}

/* On the resolver's thread: hiredis would look the name up on the loop's. */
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

struct redis *redis_new(struct event_base *loop, const char *url,
                        void (*on_change)(void *context, bool is_up), void *context, struct error *error) {
    struct redis *redis = memory_new(1, sizeof *redis);
    if (!redis_url_parse(&redis->url, url, error)) {
        free(redis);
        return NULL;
    }
    signal(SIGPIPE, SIG_IGN);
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
    redisAsyncContext *link = redis->link;
    redis->link = NULL;
    redis->state = REDIS_STATE_CLOSING;
    if (link) {
        redisAsyncFree(link);
    }
    background_free(redis->resolver);
    forget_addresses(redis);
    watch_free(redis->retry);
    watch_free(redis->timeout);
    redis_url_free(&redis->url);
    free(redis);
}
