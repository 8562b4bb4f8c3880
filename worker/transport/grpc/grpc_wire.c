#include "transport/grpc/grpc_wire.h"

#include <arpa/inet.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"

enum {
    MAX_TIMEOUT_DIGITS = 8,
    UNPACKING_SPARE_BYTES = 8 << 20,
};

uint32_t grpc_prefix_length(const char *prefix) {
    uint32_t length;
    memcpy(&length, prefix + 1, sizeof length);
    return ntohl(length);
}

void grpc_append_message(struct buffer *out, const ProtobufCMessage *message) {
    size_t size = protobuf_c_message_get_packed_size(message);
    char *prefix = buffer_extend(out, GRPC_PREFIX_BYTES + size);
    uint32_t length = htonl(size);
    prefix[0] = 0;
    memcpy(prefix + 1, &length, sizeof length);
    protobuf_c_message_pack(message, (uint8_t *)prefix + GRPC_PREFIX_BYTES);
}

static void *allocate_within(void *context, size_t size) {
    size_t *budget = context;
    if (size > *budget) {
        return NULL;
    }
    *budget -= size;
    return malloc(size);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

ProtobufCMessage *grpc_unpack(const ProtobufCMessageDescriptor *type, const char *bytes, size_t length) {
    size_t budget = length + UNPACKING_SPARE_BYTES;
    ProtobufCAllocator allocator = {allocate_within, release, &budget};
    return protobuf_c_message_unpack(type, &allocator, length, (const uint8_t *)bytes);
}

int64_t grpc_timeout_ms(const char *text) {
    static const char units[] = "HMSmun";
    static const double unit_ms[] = {3600000, 60000, 1000, 1, 1e-3, 1e-6};
    size_t digits = strspn(text, "0123456789");
    const char *unit = strlen(text) == digits + 1 ? strchr(units, text[digits]) : NULL;
    if (digits == 0 || digits > MAX_TIMEOUT_DIGITS || !unit) {
        return -1;
    }
    return (int64_t)ceil((double)strtol(text, NULL, 10) * unit_ms[unit - units]);
}

void grpc_append_reason(struct buffer *out, const char *reason) {
    for (const char *at = reason; *at; at++) {
        if (*at >= ' ' && *at <= '~' && *at != '%') {
            buffer_append(out, at, 1);
        } else {
            buffer_format(out, "%%%02X", (unsigned char)*at);
        }
    }
}
