/* What workers send each other. Numbers are little-endian.
 *
 *     "SLKV" | version: 2 | type: 2 | length: 4 | XXH3-64 of the payload: 8 | payload
 *
 * A connection carries the first four types once each, in this order, and then blocks. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    FRAME_VERSION = 1,
    FRAME_HEADER_BYTES = 20
};

enum frame_type {
    FRAME_NONE,      /* never sent: to expect it is to expect silence */
    FRAME_CHALLENGE, /* from the decode worker */
    FRAME_HELLO,     /* from the prefill worker */
    FRAME_WELCOME,   /* from the decode worker */
    FRAME_REQUEST,   /* from the decode worker */
    FRAME_BLOCKS,    /* from the prefill worker: the next whole blocks of the request */
};

struct frame_header {
    char magic[4];
    uint16_t version;
    uint16_t type;
    uint32_t length;
    uint8_t checksum[8];
};

struct frame_header frame_header_of(enum frame_type type, const struct buffer *payload);

/* Reads one frame. Set the first two members and zero the rest; free `payload` whatever happens. */
struct frame_reader {
    enum frame_type expected;
    size_t max_length;
    struct frame_header header;
    struct buffer payload; /* allocated only once the header has been found acceptable */
    size_t received;
};

enum frame_result {
    FRAME_INCOMPLETE,
    FRAME_COMPLETE,
    FRAME_REFUSED,
};

/* Where the next bytes go, and how many of them, at least 1, are this frame's. */
void *frame_reader_space(struct frame_reader *reader, size_t *size);

/* Takes note of `size` bytes that were put there. */
enum frame_result frame_reader_advance(struct frame_reader *reader, size_t size, struct error *error);
