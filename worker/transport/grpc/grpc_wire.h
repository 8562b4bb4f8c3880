/* gRPC's wire format over HTTP/2. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "base/buffer.h"

enum {
    GRPC_PREFIX_BYTES = 5 /* before each message: 1 if it is compressed, then its length */
};

uint32_t grpc_prefix_length(const char *prefix);

/* With its prefix. */
void grpc_append_message(struct buffer *out, const ProtobufCMessage *message);

/* NULL if the bytes are no such message, or would take many times their size in memory. Release it with
 * protobuf_c_message_free_unpacked and no allocator. */
ProtobufCMessage *grpc_unpack(const ProtobufCMessageDescriptor *type, const char *bytes, size_t length);

/* The value of grpc-timeout, rounded up; -1 if it is malformed. */
int64_t grpc_timeout_ms(const char *text);

/* The value of grpc-message. */
void grpc_append_reason(struct buffer *out, const char *reason);
