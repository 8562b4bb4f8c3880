#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/memory.h"
#include "fleet/prefill/frame.h"
#include "fleet/prefill/prefill_request.h"

enum {
    ROUNDS = 20000,
    MAX_PAYLOAD = 300,
    BLOCK_SIZE = 16
};

static const struct model_info FACTS = {
    .config = {.vocabulary_size = 100},
    .limits = {.positions = 4 * BLOCK_SIZE},
    .block_size = BLOCK_SIZE,
    .block_count = 8,
};

static size_t draw(unsigned *seed, size_t bound) {
    return (size_t)rand_r(seed) % bound;
}

static struct buffer random_frame(unsigned *seed, enum frame_type type, size_t length) {
    struct buffer payload = {0};
    for (size_t i = 0; i < length; i++) {
        *buffer_extend(&payload, 1) = (char)draw(seed, 256);
    }
    struct frame_header header = frame_header_of(type, &payload);
    struct buffer frame = {0};
    buffer_append(&frame, &header, sizeof header);
    buffer_append(&frame, payload.data, payload.length);
    buffer_free(&payload);
    return frame;
}

/* In cuts of random sizes, until the reader has a verdict or the bytes run out. */
static enum frame_result feed(struct frame_reader *reader, const struct buffer *bytes, unsigned *seed,
                              struct error *error) {
    enum frame_result result = FRAME_INCOMPLETE;
    for (size_t at = 0; result == FRAME_INCOMPLETE && at < bytes->length;) {
        size_t room;
        void *space = frame_reader_space(reader, &room);
        assert_true(room > 0);
        size_t size = 1 + draw(seed, MIN(room, bytes->length - at));
        memcpy(space, bytes->data + at, size);
        at += size;
        result = frame_reader_advance(reader, size, error);
    }
    return result;
}

static void a_frame_is_read_however_it_is_cut_and_no_further(void **state) {
    (void)state;
    unsigned seed = 1;
    for (size_t length = 0; length <= MAX_PAYLOAD; length++) {
        struct buffer bytes = random_frame(&seed, FRAME_BLOCKS, length);
        buffer_append_text(&bytes, "the next frame");
        struct frame_reader reader = {FRAME_BLOCKS, MAX_PAYLOAD};
        struct error error;
        assert_int_equal(feed(&reader, &bytes, &seed, &error), FRAME_COMPLETE);
        assert_int_equal(reader.received, FRAME_HEADER_BYTES + length);
        assert_int_equal(reader.payload.length, length);
        assert_memory_equal(reader.payload.data, bytes.data + FRAME_HEADER_BYTES, length);
        buffer_free(&reader.payload);
        buffer_free(&bytes);
    }
}

static void mutate(struct buffer *bytes, unsigned *seed) {
    if (draw(seed, 4) == 0) {
        buffer_truncate(bytes, draw(seed, bytes->length));
    } else {
        size_t span = draw(seed, 2) ? bytes->length : MIN(bytes->length, FRAME_HEADER_BYTES);
        ((uint8_t *)bytes->data)[draw(seed, span)] ^= 1 + draw(seed, 255);
    }
}

static void no_damaged_frame_is_accepted_or_makes_the_reader_grow(void **state) {
    (void)state;
    unsigned seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        struct buffer bytes = random_frame(&seed, FRAME_REQUEST, draw(&seed, MAX_PAYLOAD));
        mutate(&bytes, &seed);
        struct frame_reader reader = {FRAME_REQUEST, MAX_PAYLOAD};
        struct error error;
        assert_int_not_equal(feed(&reader, &bytes, &seed, &error), FRAME_COMPLETE);
        assert_true(reader.payload.length <= MAX_PAYLOAD);
        buffer_free(&reader.payload);
        buffer_free(&bytes);
    }
}

static void a_bad_header_is_refused_before_anything_is_allocated(void **state) {
    (void)state;
    static const struct {
        enum frame_type expected;
        struct frame_header header;
        const char *complaint;
    } cases[] = {
        {FRAME_HELLO, {"GET ", FRAME_VERSION, FRAME_HELLO, 1}, "not a Sluice worker"},
        {FRAME_HELLO, {"SLKV", FRAME_VERSION + 1, FRAME_HELLO, 1}, "version 2"},
        {FRAME_HELLO, {"SLKV", FRAME_VERSION, FRAME_BLOCKS, 1}, "out of turn"},
        {FRAME_NONE, {"SLKV", FRAME_VERSION, FRAME_NONE, 0}, "out of turn"},
        {FRAME_HELLO, {"SLKV", FRAME_VERSION, FRAME_HELLO, MAX_PAYLOAD + 1}, "at most 300"},
        {FRAME_HELLO, {"SLKV", FRAME_VERSION, FRAME_HELLO, UINT32_MAX}, "at most 300"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct frame_reader reader = {cases[i].expected, MAX_PAYLOAD, cases[i].header};
        struct error error;
        assert_int_equal(frame_reader_advance(&reader, FRAME_HEADER_BYTES, &error), FRAME_REFUSED);
        assert_non_null(strstr(error.message, cases[i].complaint));
        assert_null(reader.payload.data);
    }
}

static struct buffer written_prefill_request(int block_count, int32_t last_token) {
    struct prefill_request prefill_request = {
        .first_block = 1, .piece_blocks = 2, .priority = PRIORITY_BATCH};
    buffer_append_text(&prefill_request.cache_salt, "odd");
    for (int i = 1; i < block_count * BLOCK_SIZE; i++) {
        tokens_push(&prefill_request.tokens, i);
    }
    tokens_push(&prefill_request.tokens, last_token);
    struct buffer bytes = {0};
    prefill_request_write(&bytes, &prefill_request);
    prefill_request_free(&prefill_request);
    return bytes;
}

static void a_prefill_request_is_read_only_if_the_engine_can_run_it(void **state) {
    (void)state;
    static const struct {
        int block_count;
        int32_t last_token;
        const char *complaint;
    } cases[] = {
        {4, 99, NULL}, {5, 99, "does not fit"}, {1, 99, "malformed"}, {4, 100, "id 100"}, {4, -1, "id -1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer bytes = written_prefill_request(cases[i].block_count, cases[i].last_token);
        struct prefill_request prefill_request = {0};
        struct error error;
        assert_int_equal(prefill_request_read(&prefill_request, &bytes, &FACTS, &error), !cases[i].complaint);
        assert_true(!cases[i].complaint || strstr(error.message, cases[i].complaint));
        prefill_request_free(&prefill_request);
        buffer_free(&bytes);
    }
}

static void assert_runnable(const struct prefill_request *prefill_request) {
    assert_int_equal(prefill_request->tokens.count % BLOCK_SIZE, 0);
    assert_in_range(prefill_request->tokens.count, BLOCK_SIZE, FACTS.limits.positions);
    assert_in_range(prefill_request->first_block, 0, prefill_request->tokens.count / BLOCK_SIZE - 1);
    assert_in_range(prefill_request->priority, 0, PRIORITY_COUNT - 1);
    assert_true(prefill_request->piece_blocks > 0);
    for (size_t i = 0; i < prefill_request->tokens.count; i++) {
        assert_in_range(prefill_request->tokens.ids[i], 0, FACTS.config.vocabulary_size - 1);
    }
}

static void a_damaged_prefill_request_is_refused_or_means_what_it_says(void **state) {
    (void)state;
    unsigned seed = 3;
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct buffer bytes = written_prefill_request(3, 0);
        mutate(&bytes, &seed);
        struct buffer exact = {memory_copy(bytes.data, bytes.length), bytes.length}; /* for ASan */
        struct prefill_request prefill_request = {0};
        struct error error;
        if (prefill_request_read(&prefill_request, &exact, &FACTS, &error)) {
            accepted++;
            assert_runnable(&prefill_request);
            buffer_truncate(&bytes, 0);
            prefill_request_write(&bytes, &prefill_request);
            assert_int_equal(bytes.length, exact.length);
            assert_memory_equal(bytes.data, exact.data, exact.length);
        }
        prefill_request_free(&prefill_request);
        buffer_free(&exact);
        buffer_free(&bytes);
    }
    assert_in_range(accepted, 1, ROUNDS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_read_however_it_is_cut_and_no_further),
        cmocka_unit_test(no_damaged_frame_is_accepted_or_makes_the_reader_grow),
        cmocka_unit_test(a_bad_header_is_refused_before_anything_is_allocated),
        cmocka_unit_test(a_prefill_request_is_read_only_if_the_engine_can_run_it),
        cmocka_unit_test(a_damaged_prefill_request_is_refused_or_means_what_it_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
