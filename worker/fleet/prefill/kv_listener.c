#include "fleet/prefill/kv_listener.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    MAX_PEERS = 32,
    WARNINGS_PER_MINUTE = 10,
    MINUTE_MS = 60000,
    RETRY_MS = 200
};

struct peer {
    struct kv_listener *kv_listener;
    struct kv_link *kv_link;
    struct handshake handshake;
    struct watch *timeout;
    TAILQ_ENTRY(peer) in_kv_listener;
};

struct kv_listener {
    struct event_base *loop;
    const struct tcp_port *tcp_port;
    const struct credentials *credentials;
    kv_listener_handler *on_authenticated;
    void *context;

    struct watch *accepts; /* NULL while descriptors are short */
    struct watch *retry;
    TAILQ_HEAD(, peer) peers; /* the oldest first */
    int peer_count;
    int64_t minute_ends_ms;
    int warnings_left;
};

static void free_peer(struct peer *peer) {
    TAILQ_REMOVE(&peer->kv_listener->peers, peer, in_kv_listener);
    peer->kv_listener->peer_count--;
    kv_link_free(peer->kv_link);
    watch_free(peer->timeout);
    free(peer);
}

static void warn(struct kv_listener *kv_listener, const char *reason) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms >= kv_listener->minute_ends_ms) {
        kv_listener->minute_ends_ms = now_ms + MINUTE_MS;
        kv_listener->warnings_left = WARNINGS_PER_MINUTE;
    }
    if (kv_listener->warnings_left > 0) {
        kv_listener->warnings_left--;
        log_warning("refused a connection to %s: %s", kv_listener->tcp_port->address, reason);
    }
}

static void refuse(void *context, const char *reason) {
    struct peer *peer = context;
    warn(peer->kv_listener, reason);
    free_peer(peer);
}

static void on_timeout(void *peer) {
    refuse(peer, "the peer said no hello in time");
}

static void on_hello(void *context, struct buffer *hello) {
    struct peer *peer = context;
    struct buffer welcome = {0};
    struct error error;
    if (!handshake_welcome(&peer->handshake, &welcome, hello, &error)) {
        refuse(peer, error.message);
        return;
    }
    kv_link_send(peer->kv_link, FRAME_WELCOME, &welcome);
    peer->kv_listener->on_authenticated(peer->kv_listener->context, peer->kv_link,
                                        peer->handshake.introduction.name);
    peer->kv_link = NULL;
    free_peer(peer);
}

static void start_handshake(struct kv_listener *kv_listener, int descriptor) {
    static const struct kv_link_listener listener = {.on_frame = on_hello, .on_broken = refuse};
    struct peer *peer = memory_new(1, sizeof *peer);
    peer->kv_listener = kv_listener;
    peer->kv_link = kv_link_new(kv_listener->loop, descriptor, &listener, peer);
    peer->handshake = (struct handshake){kv_listener->credentials, kv_listener->tcp_port->address};
    peer->timeout = watch_timer(kv_listener->loop, on_timeout, peer);
    TAILQ_INSERT_TAIL(&kv_listener->peers, peer, in_kv_listener);
    kv_listener->peer_count++;

    struct buffer challenge = {0};
    handshake_challenge(&peer->handshake, &challenge);
    kv_link_send(peer->kv_link, FRAME_CHALLENGE, &challenge);
    kv_link_expect(peer->kv_link, FRAME_HELLO, HANDSHAKE_MAX_BYTES);
    watch_schedule(peer->timeout, HANDSHAKE_TIMEOUT_MS);
}

/* The oldest peer makes room, so that idle connections cannot keep a worker out. */
static void on_acceptable(void *context) {
    struct kv_listener *kv_listener = context;
    int descriptor = accept4(kv_listener->tcp_port->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor >= 0) {
        start_handshake(kv_listener, descriptor);
    } else if (errno == EMFILE || errno == ENFILE) {
        warn(kv_listener, strerror(errno));
        watch_free(kv_listener->accepts);
        kv_listener->accepts = NULL;
        watch_schedule(kv_listener->retry, RETRY_MS);
    }
    if (kv_listener->peer_count > MAX_PEERS) {
        refuse(TAILQ_FIRST(&kv_listener->peers), "too many peers have yet to say hello");
    }
}

static void start_accepting(void *context) {
    struct kv_listener *kv_listener = context;
    kv_listener->accepts =
        watch_readable(kv_listener->loop, kv_listener->tcp_port->descriptor, on_acceptable, kv_listener);
}

struct kv_listener *kv_listener_new(struct event_base *loop, const struct tcp_port *tcp_port,
                                    const struct credentials *credentials,
                                    kv_listener_handler *on_authenticated, void *context) {
    struct kv_listener *kv_listener = memory_new(1, sizeof *kv_listener);
    *kv_listener = (struct kv_listener){loop, tcp_port, credentials, on_authenticated, context};
    TAILQ_INIT(&kv_listener->peers);
    kv_listener->retry = watch_timer(loop, start_accepting, kv_listener);
    start_accepting(kv_listener);
    return kv_listener;
}

void kv_listener_free(struct kv_listener *kv_listener) {
    for (struct peer *peer = TAILQ_FIRST(&kv_listener->peers), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, in_kv_listener);
        free_peer(peer);
    }
    watch_free(kv_listener->accepts);
    watch_free(kv_listener->retry);
    free(kv_listener);
}
