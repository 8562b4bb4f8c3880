#include "fleet/prefill/frame.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

static_assert(sizeof(struct frame_header) == FRAME_HEADER_BYTES, "the header has no padding");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers travel as they lie in memory");

static const char MAGIC[] = {'S', 'L', 'K', 'V'};

struct frame_header frame_header_of(enum frame_type type, const struct buffer *payload) {
    struct frame_header header = {.version = FRAME_VERSION, .type = type, .length = payload->length};
    uint64_t checksum = XXH3_64bits(buffer_text(payload), payload->length);
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    memcpy(header.checksum, &checksum, sizeof checksum);
    return header;
}

void *frame_reader_space(struct frame_reader *reader, size_t *size) {
    if (reader->received < FRAME_HEADER_BYTES) {
        *size = FRAME_HEADER_BYTES - reader->received;
        return (char *)&reader->header + reader->received;
    }
    size_t filled = reader->received - FRAME_HEADER_BYTES;
    *size = reader->payload.length - filled;
    return reader->payload.data + filled;
}

static bool check_header(const struct frame_reader *reader, struct error *error) {
    const struct frame_header *header = &reader->header;
    if (memcmp(header->magic, MAGIC, sizeof MAGIC) != 0) {
        return error_set(error, ERROR_INTERNAL, "the peer is not a Sluice worker");
    }
    if (header->version != FRAME_VERSION) {
        return error_set(error, ERROR_INTERNAL, "the peer's frames have version %d, and ours %d",
                         header->version, FRAME_VERSION);
    }
    if (header->type != reader->expected || header->type == FRAME_NONE) {
        return error_set(error, ERROR_INTERNAL, "a frame of type %d came out of turn", header->type);
    }
    if (header->length > reader->max_length) {
        return error_set(error, ERROR_INTERNAL, "a frame has %u bytes, and at most %zu fit", header->length,
                         reader->max_length);
    }
    return true;
}

enum frame_result frame_reader_advance(struct frame_reader *reader, size_t size, struct error *error) {
    reader->received += size;
    if (reader->received == FRAME_HEADER_BYTES) {
        if (!check_header(reader, error)) {
            return FRAME_REFUSED;
        }
        buffer_extend(&reader->payload, reader->header.length);
    }
    if (reader->received < FRAME_HEADER_BYTES + reader->payload.length) {
        return FRAME_INCOMPLETE;
    }
    struct frame_header wanted = frame_header_of(reader->expected, &reader->payload);
    if (memcmp(wanted.checksum, reader->header.checksum, sizeof wanted.checksum) != 0) {
        error_set(error, ERROR_INTERNAL, "a frame has a wrong checksum");
        return FRAME_REFUSED;
    }
    return FRAME_COMPLETE;
}
