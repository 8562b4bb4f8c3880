#include "fleet/prefill/link.h"

#include <errno.h>
#include <event2/buffer.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

static const struct timeval WRITE_PATIENCE = {.tv_sec = 30};

struct link {
    int descriptor;
    const struct link_listener *listener;
    void *context;
    struct event *readable;
    struct event *writable;
    struct frame_reader reader;
    struct evbuffer *unsent;
};

static bool is_passing(int number) {
    return number == EAGAIN || number == EINTR;
}

static void hand_frame_over(struct link *link) {
    struct buffer payload = link->reader.payload;
    link->reader = (struct frame_reader){0};
    event_del(link->readable);
    link->listener->on_frame(link->context, &payload);
    buffer_free(&payload);
}

/* Not a bufferevent, which reads 4 KiB a turn: blocks go from the kernel straight to their place. */
static void on_readable(evutil_socket_t descriptor, short what, void *argument) {
    (void)what;
    struct link *link = argument;
    size_t size;
    void *space = frame_reader_space(&link->reader, &size);
    ssize_t received = read(descriptor, space, size);
    if (received < 0 && is_passing(errno)) {
        return;
    }
    if (received <= 0) {
        link->listener->on_broken(link->context, received == 0 ? "the peer hung up" : strerror(errno));
        return;
    }
    struct error error;
    enum frame_result result = frame_reader_advance(&link->reader, received, &error);
    if (result == FRAME_COMPLETE) {
        hand_frame_over(link);
    } else if (result == FRAME_REFUSED) {
        link->listener->on_broken(link->context, error.message);
    }
}

static void on_writable(evutil_socket_t descriptor, short what, void *argument) {
    struct link *link = argument;
    if (!(what & EV_WRITE)) {
        link->listener->on_broken(link->context, "the peer does not read");
    } else if (evbuffer_write(link->unsent, descriptor) < 0 && !is_passing(errno)) {
        link->listener->on_broken(link->context, strerror(errno));
    } else if (evbuffer_get_length(link->unsent) > 0) {
        event_add(link->writable, &WRITE_PATIENCE);
    } else if (link->listener->on_flushed) {
        link->listener->on_flushed(link->context);
    }
}

struct link *link_new(struct event_base *loop, int descriptor, const struct link_listener *listener,
                      void *context) {
    struct link *link = memory_new(1, sizeof *link);
    link->descriptor = descriptor;
    link->readable = event_new(loop, descriptor, EV_READ | EV_PERSIST, on_readable, link);
    link->writable = event_new(loop, descriptor, EV_WRITE, on_writable, link);
    link->unsent = evbuffer_new();
    link_hand_over(link, listener, context);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return link;
}

void link_hand_over(struct link *link, const struct link_listener *listener, void *context) {
    link->listener = listener;
    link->context = context;
}

void link_expect(struct link *link, enum frame_type type, size_t max_length) {
    link->reader = (struct frame_reader){.expected = type, .max_length = max_length};
    event_add(link->readable, NULL);
}

static void free_sent(const void *data, size_t length, void *allocation) {
    (void)data;
    (void)length;
    free(allocation);
}

void link_send(struct link *link, enum frame_type type, struct buffer *payload) {
    struct frame_header header = frame_header_of(type, payload);
    evbuffer_add(link->unsent, &header, sizeof header);
    evbuffer_add_reference(link->unsent, payload->data, payload->length, free_sent, payload->data);
    *payload = (struct buffer){0};
    event_add(link->writable, &WRITE_PATIENCE);
}

void link_free(struct link *link) {
    if (!link) {
        return;
    }
    event_free(link->readable);
    event_free(link->writable);
    evbuffer_free(link->unsent);
    buffer_free(&link->reader.payload);
    close(link->descriptor);
    free(link);
}
