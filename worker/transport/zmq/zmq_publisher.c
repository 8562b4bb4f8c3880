#include "transport/zmq/zmq_publisher.h"

#include <endian.h>
#include <string.h>
#include <zmq.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/tcp.h"
#include "transport/zmq/zmq_batch.h"

enum {
    EVENTS_AT_ONCE = 256,
    MAX_KEPT_BATCHES = 10000,
    MAX_KEPT_BYTES = 64 << 20,
    MAX_UNSENT_BATCHES = 2 * MAX_KEPT_BATCHES, /* for each peer: a whole replay must fit */
    MAX_INCOMING_BYTES = 4096,
    LINGER_MS = 500,
    ADDRESS_SIZE = 256,
    END_OF_REPLAY = -1,
};

/* The frames of a request for a replay. */
enum {
    FRAME_PEER,
    FRAME_DELIMITER,
    FRAME_SEQUENCE,
    FRAME_COUNT
};

struct zmq_publisher {
    const char *topic;
    void *context;
    void *live;
    int64_t next_sequence;

    void *replay; /* or NULL, and then nothing is kept */
    struct watch *replay_watch;
    struct watch *replay_timer;
    zmq_msg_t kept[MAX_KEPT_BATCHES]; /* a ring, by sequence number */
    int64_t oldest_sequence;
    size_t kept_bytes;
};

/* Neither kind of socket blocks: each drops what a slow peer has no room for. Peers share the payload. */
static void send_batch(void *socket, const char *topic, int64_t sequence, zmq_msg_t *payload) {
    uint64_t number = htobe64(sequence);
    zmq_msg_t copy;
    zmq_msg_init(&copy);
    if (payload) {
        zmq_msg_copy(&copy, payload);
    }
    zmq_send(socket, topic, strlen(topic), ZMQ_SNDMORE);
    zmq_send(socket, &number, sizeof number, ZMQ_SNDMORE);
    zmq_msg_send(&copy, socket, 0);
    zmq_msg_close(&copy);
}

static zmq_msg_t *kept_batch(struct zmq_publisher *publisher, int64_t sequence) {
    return &publisher->kept[sequence % MAX_KEPT_BATCHES];
}

static void forget_oldest(struct zmq_publisher *publisher) {
    zmq_msg_t *oldest = kept_batch(publisher, publisher->oldest_sequence++);
    publisher->kept_bytes -= zmq_msg_size(oldest);
    zmq_msg_close(oldest);
}

static void publish(struct zmq_publisher *publisher, struct buffer *batch) {
    if (publisher->next_sequence - publisher->oldest_sequence == MAX_KEPT_BATCHES) {
        forget_oldest(publisher);
    }
    zmq_msg_t *payload = kept_batch(publisher, publisher->next_sequence);
    zmq_msg_init_size(payload, batch->length);
    memcpy(zmq_msg_data(payload), batch->data, batch->length);
    publisher->kept_bytes += batch->length;
    buffer_free(batch);
    send_batch(publisher->live, publisher->topic, publisher->next_sequence++, payload);
    while (publisher->kept_bytes > (publisher->replay ? MAX_KEPT_BYTES : 0)) {
        forget_oldest(publisher);
    }
}

void zmq_publisher_add(struct zmq_publisher *publisher, const struct kv_event_source *source,
                       const struct cache_event *events, size_t count) {
    for (size_t at = 0; at < count; at += EVENTS_AT_ONCE) {
        struct buffer batch = {0};
        zmq_batch_write(&batch, source, clock_unix_ms(), events + at, MIN(count - at, EVENTS_AT_ONCE));
        publish(publisher, &batch);
    }
}

void zmq_publisher_add_cleared(struct zmq_publisher *publisher) {
    struct buffer batch = {0};
    zmq_batch_write_cleared(&batch, clock_unix_ms());
    publish(publisher, &batch);
}

static void address_reply(void *socket, const struct buffer *peer) {
    zmq_send(socket, peer->data, peer->length, ZMQ_SNDMORE);
    zmq_send(socket, "", 0, ZMQ_SNDMORE);
}

static void replay(struct zmq_publisher *publisher, const struct buffer *peer, uint64_t first) {
    for (int64_t sequence = publisher->oldest_sequence; sequence < publisher->next_sequence; sequence++) {
        if ((uint64_t)sequence >= first) {
            address_reply(publisher->replay, peer);
            send_batch(publisher->replay, publisher->topic, sequence, kept_batch(publisher, sequence));
        }
    }
    address_reply(publisher->replay, peer);
    send_batch(publisher->replay, "", END_OF_REPLAY, NULL);
}

/* Returns how many frames the waiting message had, or 0. */
static size_t receive(struct buffer frames[FRAME_COUNT], void *socket) {
    size_t count = 0;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (bool more = true; more && zmq_msg_recv(&frame, socket, ZMQ_DONTWAIT) >= 0; count++) {
        if (count < FRAME_COUNT) {
            buffer_append(&frames[count], zmq_msg_data(&frame), zmq_msg_size(&frame));
        }
        more = zmq_msg_more(&frame);
    }
    zmq_msg_close(&frame);
    return count;
}

/* One request a turn. The socket's descriptor does not stay readable for the rest, so a timer comes back. */
static void serve_replay(void *context) {
    struct zmq_publisher *publisher = context;
    struct buffer frames[FRAME_COUNT] = {0};
    size_t count = receive(frames, publisher->replay);
    uint64_t first;
    if (count == FRAME_COUNT && frames[FRAME_SEQUENCE].length == sizeof first) {
        memcpy(&first, frames[FRAME_SEQUENCE].data, sizeof first);
        replay(publisher, &frames[FRAME_PEER], be64toh(first));
    }
    if (count > 0) {
        watch_schedule(publisher->replay_timer, 0);
    }
    for (int i = 0; i < FRAME_COUNT; i++) {
        buffer_free(&frames[i]);
    }
}

static bool check(int status, struct error *error) {
    return status == 0 || error_set(error, ERROR_SETUP, "%s", zmq_strerror(zmq_errno()));
}

static bool listen_on_port(void *socket, const char *where, struct error *error) {
    struct tcp_port tcp_port;
    if (!tcp_listen(&tcp_port, where, error)) {
        return false;
    }
    zmq_setsockopt(socket, ZMQ_USE_FD, &tcp_port.descriptor, sizeof tcp_port.descriptor);
    char *url = memory_format("tcp://%s", tcp_port.address);
    bool bound = check(zmq_bind(socket, url), error);
    free(url);
    return bound;
}

/* As in vLLM, events are sent to a TCP address that has no wildcard, since llm-d's router listens. */
static bool attach(void *socket, int type, const char *where, struct error *error) {
    if (!strstr(where, "://")) {
        return listen_on_port(socket, where, error);
    }
    bool dials = type == ZMQ_PUB && strncmp(where, "tcp://", strlen("tcp://")) == 0 && !strchr(where, '*') &&
                 !strstr(where, "[::]");
    zmq_setsockopt(socket, ZMQ_IPV6, &(int){strchr(where, '[') != NULL}, sizeof(int));
    return check((dials ? zmq_connect : zmq_bind)(socket, where), error);
}

static void *open_socket(void *context, int type, const char *where, const char *flag, struct error *error) {
    void *socket = zmq_socket(context, type);
    zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){MAX_UNSENT_BATCHES}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){LINGER_MS}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){MAX_INCOMING_BYTES}, sizeof(int64_t));
    if (!attach(socket, type, where, error)) {
        error_prefix(error, "%s", flag);
        zmq_close(socket);
        return NULL;
    }
    char address[ADDRESS_SIZE] = "";
    zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, address, &(size_t){sizeof address});
    log_info("%s is at %s", flag, address);
    return socket;
}

static bool open_replay(struct zmq_publisher *publisher, struct event_base *loop, const char *where,
                        struct error *error) {
    publisher->replay = open_socket(publisher->context, ZMQ_ROUTER, where, "--kv-events-replay", error);
    if (!publisher->replay) {
        return false;
    }
    int descriptor;
    zmq_getsockopt(publisher->replay, ZMQ_FD, &descriptor, &(size_t){sizeof descriptor});
    publisher->replay_watch = watch_readable(loop, descriptor, serve_replay, publisher);
    publisher->replay_timer = watch_timer(loop, serve_replay, publisher);
    watch_schedule(publisher->replay_timer, 0);
    return true;
}

struct zmq_publisher *zmq_publisher_new(struct event_base *loop,
                                        const struct zmq_publisher_settings *settings, struct error *error) {
    struct zmq_publisher *publisher = memory_new(1, sizeof *publisher);
    publisher->topic = settings->topic;
    publisher->context = zmq_ctx_new();
    publisher->live = open_socket(publisher->context, ZMQ_PUB, settings->endpoint, "--kv-events-zmq", error);
    if (!publisher->live ||
        (settings->replay_endpoint && !open_replay(publisher, loop, settings->replay_endpoint, error))) {
        zmq_publisher_free(publisher);
        return NULL;
    }
    return publisher;
}

void zmq_publisher_free(struct zmq_publisher *publisher) {
    watch_free(publisher->replay_watch);
    watch_free(publisher->replay_timer);
    zmq_close(publisher->replay);
    zmq_close(publisher->live);
    zmq_ctx_term(publisher->context);
    while (publisher->oldest_sequence < publisher->next_sequence) {
        forget_oldest(publisher);
    }
    free(publisher);
}
