/* A gRPC server without TLS or compression, for methods that take one message.
 * Every call and callback is on the loop's thread. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/background.h"
#include "base/error.h"
#include "base/options.h"

enum grpc_status {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
};

#define GRPC_PAST_DEADLINE "the call was not finished by its deadline"

struct grpc_call;

struct grpc_method {
    const char *path;
    const ProtobufCMessageDescriptor *request_type;
    /* `request` is valid during this, unless it is kept. It must finish the call, or set its callbacks. */
    void (*handle)(void *context, struct grpc_call *call, const ProtobufCMessage *request);
    bool needs_no_key;
};

/* What it points to outlives the server. */
struct grpc_server_settings {
    const struct grpc_method *methods;
    size_t method_count;
    void *context;
    struct option_list api_keys; /* with none, no call needs one */
};

struct grpc_server;

/* Takes over `descriptor`, a socket that listens. */
struct grpc_server *grpc_server_new(struct event_base *loop, int descriptor,
                                    const struct grpc_server_settings *settings);

/* Takes no more calls, and gives those in progress `grace_ms` to finish. Calls `on_stopped` from the loop. */
void grpc_server_stop(struct grpc_server *server, int64_t grace_ms, void (*on_stopped)(void *context),
                      void *context);

/* Abandons the calls that are left. Takes NULL. */
void grpc_server_free(struct grpc_server *server);

struct grpc_call_callbacks {
    /* It was cancelled, its deadline passed or its connection ended. It must not be used again. */
    void (*on_abandoned)(void *context);
    /* May be NULL. All that was sent has been written. */
    void (*on_drained)(void *context);
};

void grpc_call_set_callbacks(struct grpc_call *call, const struct grpc_call_callbacks *callbacks,
                             void *context);

/* During `handle`. A request that is too large to read on the loop becomes the caller's, to free with
 * protobuf_c_message_free_unpacked, and the result is the thread to read it on. Otherwise NULL. */
struct background *grpc_call_keep_large_request(struct grpc_call *call);

/* Returns the call's deadline on the monotonic clock, or 0. Finishing the call by then is now up to the
 * caller. */
int64_t grpc_call_take_deadline(struct grpc_call *call);

void grpc_call_send(struct grpc_call *call, const ProtobufCMessage *message);

/* The bytes that wait for the client to read. */
size_t grpc_call_backlog(const struct grpc_call *call);

/* `reason` may be NULL. The call must not be used again, and gets no more callbacks. */
void grpc_call_finish(struct grpc_call *call, enum grpc_status status, const char *reason);
