#include "fleet/prefill/door.h"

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
    struct door *door;
    struct link *link;
    struct handshake handshake;
    struct watch *timeout;
    TAILQ_ENTRY(visitor) in_door;
};

struct door {
    struct event_base *loop;
    const struct endpoint *endpoint;
    const struct credentials *credentials;
    door_handler *on_entered;
    void *context;

    struct watch *knocks; /* NULL while descriptors are short */
    struct watch *retry;
    TAILQ_HEAD(, visitor) visitors; /* the oldest first */
    int visitor_count;
    int64_t minute_ends_ms;
    int warnings_left;
};

static void free_visitor(struct visitor *visitor) {
    TAILQ_REMOVE(&visitor->door->visitors, visitor, in_door);
    visitor->door->visitor_count--;
    link_free(visitor->link);
    watch_free(visitor->timeout);
    free(visitor);
}

static void warn(struct door *door, const char *reason) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms >= door->minute_ends_ms) {
        door->minute_ends_ms = now_ms + MINUTE_MS;
        door->warnings_left = WARNINGS_PER_MINUTE;
    }
    if (door->warnings_left > 0) {
        door->warnings_left--;
        log_warning("refused a connection to %s: %s", door->endpoint->address, reason);
    }
}

static void turn_away(void *context, const char *reason) {
    struct visitor *visitor = context;
    warn(visitor->door, reason);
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
    visitor->door->on_entered(visitor->door->context, visitor->link, visitor->handshake.introduction.name);
    visitor->link = NULL;
    free_visitor(visitor);
}

static void greet(struct door *door, int descriptor) {
    static const struct link_listener listener = {.on_frame = on_hello, .on_broken = turn_away};
    struct visitor *visitor = memory_new(1, sizeof *visitor);
    visitor->door = door;
    visitor->link = link_new(door->loop, descriptor, &listener, visitor);
    visitor->handshake = (struct handshake){door->credentials, door->endpoint->address};
    visitor->timeout = watch_timer(door->loop, on_timeout, visitor);
    TAILQ_INSERT_TAIL(&door->visitors, visitor, in_door);
    door->visitor_count++;

    struct buffer challenge = {0};
    handshake_challenge(&visitor->handshake, &challenge);
    link_send(visitor->link, FRAME_CHALLENGE, &challenge);
    link_expect(visitor->link, FRAME_HELLO, HANDSHAKE_MAX_BYTES);
    watch_schedule(visitor->timeout, HANDSHAKE_TIMEOUT_MS);
}

/* The oldest visitor makes room, so that idle connections cannot keep a worker out. */
static void on_knock(void *context) {
    struct door *door = context;
    int descriptor = accept4(door->endpoint->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor >= 0) {
        greet(door, descriptor);
    } else if (errno == EMFILE || errno == ENFILE) {
        warn(door, strerror(errno));
        watch_free(door->knocks);
        door->knocks = NULL;
        watch_schedule(door->retry, RETRY_MS);
    }
    if (door->visitor_count > MAX_VISITORS) {
        turn_away(TAILQ_FIRST(&door->visitors), "too many peers have yet to say hello");
    }
}

static void await_knocks(void *context) {
    struct door *door = context;
    door->knocks = watch_readable(door->loop, door->endpoint->descriptor, on_knock, door);
}

struct door *door_new(struct event_base *loop, const struct endpoint *endpoint,
                      const struct credentials *credentials, door_handler *on_entered, void *context) {
    struct door *door = memory_new(1, sizeof *door);
    *door = (struct door){loop, endpoint, credentials, on_entered, context};
    TAILQ_INIT(&door->visitors);
    door->retry = watch_timer(loop, await_knocks, door);
    await_knocks(door);
    return door;
}

void door_free(struct door *door) {
    for (struct visitor *visitor = TAILQ_FIRST(&door->visitors), *next; visitor; visitor = next) {
        next = TAILQ_NEXT(visitor, in_door);
        free_visitor(visitor);
    }
    watch_free(door->knocks);
    watch_free(door->retry);
    free(door);
}
