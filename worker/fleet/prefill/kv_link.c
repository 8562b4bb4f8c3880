#include "fleet/prefill/kv_link.h"

#include <errno.h>
#include <event2/buffer.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

static const struct timeval WRITE_TIMEOUT = {.tv_sec = 30};

struct kv_link {
    int descriptor;
    const struct kv_link_listener *listener;
    void *context;
    struct event *readable;
    struct event *writable;
    struct frame_reader reader;
    struct evbuffer *unsent;
};

static bool is_transient(int number) {
    return number == EAGAIN || number == EINTR;
}

static void hand_frame_over(struct kv_link *kv_link) {
    struct buffer payload = kv_link->reader.payload;
    kv_link->reader = (struct frame_reader){0};
    event_del(kv_link->readable);
    kv_link->listener->on_frame(kv_link->context, &payload);
    buffer_free(&payload);
}

/* Not a bufferevent, which reads 4 KiB a turn: blocks go from the kernel straight to their place. */
static void on_readable(evutil_socket_t descriptor, short what, void *argument) {
    (void)what;
    struct kv_link *kv_link = argument;
    size_t size;
    void *space = frame_reader_space(&kv_link->reader, &size);
    ssize_t received = read(descriptor, space, size);
    if (received < 0 && is_transient(errno)) {
        return;
    }
    if (received <= 0) {
        kv_link->listener->on_broken(kv_link->context, received == 0 ? "the peer hung up" : strerror(errno));
        return;
    }
    struct error error;
    enum frame_result result = frame_reader_advance(&kv_link->reader, received, &error);
    if (result == FRAME_COMPLETE) {
        hand_frame_over(kv_link);
    } else if (result == FRAME_REFUSED) {
        kv_link->listener->on_broken(kv_link->context, error.message);
    }
}

static void on_writable(evutil_socket_t descriptor, short what, void *argument) {
    struct kv_link *kv_link = argument;
    if (!(what & EV_WRITE)) {
        kv_link->listener->on_broken(kv_link->context, "the peer does not read");
    } else if (evbuffer_write(kv_link->unsent, descriptor) < 0 && !is_transient(errno)) {
        kv_link->listener->on_broken(kv_link->context, strerror(errno));
    } else if (evbuffer_get_length(kv_link->unsent) > 0) {
        event_add(kv_link->writable, &WRITE_TIMEOUT);
    } else if (kv_link->listener->on_flushed) {
        kv_link->listener->on_flushed(kv_link->context);
    }
}

struct kv_link *kv_link_new(struct event_base *loop, int descriptor, const struct kv_link_listener *listener,
                            void *context) {
    struct kv_link *kv_link = memory_new(1, sizeof *kv_link);
    kv_link->descriptor = descriptor;
    kv_link->readable = event_new(loop, descriptor, EV_READ | EV_PERSIST, on_readable, kv_link);
    kv_link->writable = event_new(loop, descriptor, EV_WRITE, on_writable, kv_link);
    kv_link->unsent = evbuffer_new();
    kv_link_hand_over(kv_link, listener, context);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return kv_link;
}

void kv_link_hand_over(struct kv_link *kv_link, const struct kv_link_listener *listener, void *context) {
    kv_link->listener = listener;
    kv_link->context = context;
}

void kv_link_expect(struct kv_link *kv_link, enum frame_type type, size_t max_length) {
    kv_link->reader = (struct frame_reader){.expected = type, .max_length = max_length};
    event_add(kv_link->readable, NULL);
}

static void free_sent(const void *data, size_t length, void *allocation) {
    (void)data;
    (void)length;
    free(allocation);
}

void kv_link_send(struct kv_link *kv_link, enum frame_type type, struct buffer *payload) {
    struct frame_header header = frame_header_of(type, payload);
    evbuffer_add(kv_link->unsent, &header, sizeof header);
    evbuffer_add_reference(kv_link->unsent, payload->data, payload->length, free_sent, payload->data);
    *payload = (struct buffer){0};
    event_add(kv_link->writable, &WRITE_TIMEOUT);
}

void kv_link_free(struct kv_link *kv_link) {
    if (!kv_link) {
        return;
    }
    event_free(kv_link->readable);
    event_free(kv_link->writable);
    evbuffer_free(kv_link->unsent);
    buffer_free(&kv_link->reader.payload);
    close(kv_link->descriptor);
    free(kv_link);
}
