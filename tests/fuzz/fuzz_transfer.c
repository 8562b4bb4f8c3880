/* What workers send each other for a remote prefill. An input is tried as a frame, and as each payload. */
#include "fleet/prefill/frame.h"
#include "fleet/prefill/handshake.h"
#include "fleet/prefill/prefill_request.h"
#include "tests/fuzz/harness.h"

static const struct model_info FACTS = {
    .config.vocabulary_size = 1000, .limits.positions = 64, .block_size = 2, .block_count = 16};

/* Gives the reader at most `step` bytes at a time. */
static enum frame_result read_frame(struct buffer *payload, const struct buffer *bytes, size_t step) {
    struct frame_reader reader = {FRAME_REQUEST, prefill_request_max_bytes(&FACTS)};
    enum frame_result result = FRAME_INCOMPLETE;
    struct error error;
    while (result == FRAME_INCOMPLETE && reader.received < bytes->length) {
        size_t size;
        void *space = frame_reader_space(&reader, &size);
        assert(size > 0);
        size = MIN(MIN(size, step), bytes->length - reader.received);
        memcpy(space, bytes->data + reader.received, size);
        result = frame_reader_advance(&reader, size, &error);
    }
    assert(reader.payload.length <= reader.max_length);
    if (result == FRAME_COMPLETE) {
        buffer_append(payload, reader.payload.data, reader.payload.length);
    }
    buffer_free(&reader.payload);
    return result;
}

static void check_as_frame(const struct buffer *bytes) {
    struct buffer whole = {0};
    struct buffer by_bytes = {0};
    enum frame_result result = read_frame(&whole, bytes, SIZE_MAX);
    enum frame_result result_by_bytes = read_frame(&by_bytes, bytes, 1);
    assert(result == result_by_bytes);
    harness_check_same(&whole, &by_bytes);
    buffer_free(&whole);
    buffer_free(&by_bytes);
}

static void check_framed(const struct buffer *bytes) {
    struct frame_header header = frame_header_of(FRAME_REQUEST, bytes);
    struct buffer frame = {0};
    struct buffer payload = {0};
    buffer_append(&frame, &header, sizeof header);
    buffer_append(&frame, bytes->data, bytes->length);
    if (read_frame(&payload, &frame, FRAME_HEADER_BYTES - 1) == FRAME_COMPLETE) {
        harness_check_same(&payload, bytes);
    } else {
        assert(bytes->length > prefill_request_max_bytes(&FACTS));
    }
    buffer_free(&frame);
    buffer_free(&payload);
}

static void check_prefill_request(const struct buffer *bytes) {
    struct prefill_request prefill_request = {0};
    struct error error;
    if (prefill_request_read(&prefill_request, bytes, &FACTS, &error)) {
        assert(bytes->length <= prefill_request_max_bytes(&FACTS) &&
               prefill_request.tokens.count % FACTS.block_size == 0);
        assert((size_t)prefill_request.first_block < prefill_request.tokens.count / FACTS.block_size);
        struct buffer written = {0};
        prefill_request_write(&written, &prefill_request);
        harness_check_same(&written, bytes);
        buffer_free(&written);
    } else {
        harness_check_error(&error, ERROR_INTERNAL);
    }
    prefill_request_free(&prefill_request);
}

/* No input can hold a proof, since the nonces are new each time. */
static void check_handshake(const struct buffer *bytes) {
    static const char name[PREFILL_NAME_LENGTH] = "sample";
    const struct credentials credentials = {0};
    struct handshake decoder = {&credentials, "worker:1"};
    struct handshake prefiller = decoder;
    struct buffer out = {0};
    struct error error;
    handshake_challenge(&decoder, &out);
    bool believed = handshake_welcome(&decoder, &out, bytes, &error);
    bool answered = handshake_hello(&prefiller, &out, bytes, name, &error);
    assert(!believed && answered == (bytes->length == HANDSHAKE_NONCE_BYTES));
    assert(!handshake_finish(&prefiller, bytes, &error));
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct buffer bytes = {(char *)data, size};
    check_as_frame(&bytes);
    check_framed(&bytes);
    check_prefill_request(&bytes);
    check_handshake(&bytes);
    return 0;
}
