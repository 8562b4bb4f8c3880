/* Frames over one socket. It reads only while a frame is expected, so a busy reader slows the writer. */
#pragma once

#include "base/watch.h"
#include "fleet/prefill/frame.h"

/* Each may free the link. */
struct kv_link_listener {
    /* May take the payload, and leave it zeroed. */
    void (*on_frame)(void *context, struct buffer *payload);
    /* The kernel has all that was sent. May be NULL. */
    void (*on_flushed)(void *context);
    /* Must free the link. */
    void (*on_broken)(void *context, const char *reason);
};

struct kv_link;

/* Takes over a non-blocking socket, which may still be connecting. */
struct kv_link *kv_link_new(struct event_base *loop, int descriptor, const struct kv_link_listener *listener,
                            void *context);

/* Gives the link another owner. The listener outlives the link. */
void kv_link_hand_over(struct kv_link *kv_link, const struct kv_link_listener *listener, void *context);

/* Reads one frame. Anything else breaks the link. */
void kv_link_expect(struct kv_link *kv_link, enum frame_type type, size_t max_length);

/* Takes the payload, and leaves it empty. A peer that reads nothing for several seconds breaks the link. */
void kv_link_send(struct kv_link *kv_link, enum frame_type type, struct buffer *payload);

/* Takes NULL. */
void kv_link_free(struct kv_link *kv_link);
