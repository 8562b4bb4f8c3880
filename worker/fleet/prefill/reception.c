#include "fleet/prefill/reception.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    MAX_VISITORS = 32,
    WARNINGS_PER_MINUTE = 10,
    MINUTE_MS = 60000,
    RETRY_MS = 200
};

struct visitor {
    struct reception *reception;
    struct link *link;
    struct handshake handshake;
    struct watch *timeout;
    TAILQ_ENTRY(visitor) in_reception;
};

struct reception {
    struct event_base *loop;
    const struct endpoint *endpoint;
    const struct credentials *credentials;
    reception_handler *on_entered;
    void *context;

    struct watch *knocks; /* NULL while descriptors are short */
    struct watch *retry;
    TAILQ_HEAD(, visitor) visitors; /* the oldest first */
    int visitor_count;
    int64_t minute_ends_ms;
    int warnings_left;
};

static void free_visitor(struct visitor *visitor) {
    TAILQ_REMOVE(&visitor->reception->visitors, visitor, in_reception);
    visitor->reception->visitor_count--;
    link_free(visitor->link);
    watch_free(visitor->timeout);
    free(visitor);
}

static void warn(struct reception *reception, const char *reason) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms >= reception->minute_ends_ms) {
        reception->minute_ends_ms = now_ms + MINUTE_MS;
        reception->warnings_left = WARNINGS_PER_MINUTE;
    }
    if (reception->warnings_left > 0) {
        reception->warnings_left--;
        log_warning("refused a connection to %s: %s", reception->endpoint->address, reason);
    }
}

static void turn_away(void *context, const char *reason) {
    struct visitor *visitor = context;
    warn(visitor->reception, reason);
    free_visitor(visitor);
}

static void on_timeout(void *visitor) {
    turn_away(visitor, "the peer said no hello in time");
}

static void on_hello(void *context, struct buffer *hello) {
    struct visitor *visitor = context;
    struct buffer welcome = {0};
    struct error error;
    if (!handshake_welcome(&visitor->handshake, &welcome, hello, &error)) {
        turn_away(visitor, error.message);
        return;
    }
    link_send(visitor->link, FRAME_WELCOME, &welcome);
    visitor->reception->on_entered(visitor->reception->context, visitor->link,
                                   visitor->handshake.introduction.name);
    visitor->link = NULL;
    free_visitor(visitor);
}

static void greet(struct reception *reception, int descriptor) {
    static const struct link_listener listener = {.on_frame = on_hello, .on_broken = turn_away};
    struct visitor *visitor = memory_new(1, sizeof *visitor);
    visitor->reception = reception;
    visitor->link = link_new(reception->loop, descriptor, &listener, visitor);
    visitor->handshake = (struct handshake){reception->credentials, reception->endpoint->address};
    visitor->timeout = watch_timer(reception->loop, on_timeout, visitor);
    TAILQ_INSERT_TAIL(&reception->visitors, visitor, in_reception);
    reception->visitor_count++;

    struct buffer challenge = {0};
    handshake_challenge(&visitor->handshake, &challenge);
    link_send(visitor->link, FRAME_CHALLENGE, &challenge);
    link_expect(visitor->link, FRAME_HELLO, HANDSHAKE_MAX_BYTES);
    watch_schedule(visitor->timeout, HANDSHAKE_TIMEOUT_MS);
}

/* The oldest visitor makes room, so that idle connections cannot keep a worker out. */
static void on_knock(void *context) {
    struct reception *reception = context;
    int descriptor = accept4(reception->endpoint->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor >= 0) {
        greet(reception, descriptor);
    } else if (errno == EMFILE || errno == ENFILE) {
        warn(reception, strerror(errno));
        watch_free(reception->knocks);
        reception->knocks = NULL;
        watch_schedule(reception->retry, RETRY_MS);
    }
    if (reception->visitor_count > MAX_VISITORS) {
        turn_away(TAILQ_FIRST(&reception->visitors), "too many peers have yet to say hello");
    }
}

static void await_knocks(void *context) {
    struct reception *reception = context;
    reception->knocks = watch_readable(reception->loop, reception->endpoint->descriptor, on_knock, reception);
}

struct reception *reception_new(struct event_base *loop, const struct endpoint *endpoint,
                                const struct credentials *credentials, reception_handler *on_entered,
                                void *context) {
    struct reception *reception = memory_new(1, sizeof *reception);
    *reception = (struct reception){loop, endpoint, credentials, on_entered, context};
    TAILQ_INIT(&reception->visitors);
    reception->retry = watch_timer(loop, await_knocks, reception);
    await_knocks(reception);
    return reception;
}

void reception_free(struct reception *reception) {
    for (struct visitor *visitor = TAILQ_FIRST(&reception->visitors), *next; visitor; visitor = next) {
        next = TAILQ_NEXT(visitor, in_reception);
        free_visitor(visitor);
    }
    watch_free(reception->knocks);
    watch_free(reception->retry);
    free(reception);
}
