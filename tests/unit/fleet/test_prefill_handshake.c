#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/memory.h"
#include "fleet/prefill/handshake.h"

static const char NAME[] = "0123456789abcdef0123456789abcdef";
static const char ADDRESS[] = "127.0.0.1:7000";
static const struct credentials OURS = {.key = {{1}}, .pool = {{2}}};

/* A handshake up to the hello. */
struct meeting {
    struct handshake decode;
    struct handshake prefill;
    struct buffer challenge;
    struct buffer hello;
    struct buffer welcome;
    struct error error;
};

static void meet(struct meeting *meeting, const struct credentials *visitor, const char *dialled) {
    *meeting = (struct meeting){.decode = {&OURS, ADDRESS}, .prefill = {visitor, dialled}};
    handshake_challenge(&meeting->decode, &meeting->challenge);
    assert_true(
        handshake_hello(&meeting->prefill, &meeting->hello, &meeting->challenge, NAME, &meeting->error));
}

static bool welcomes(struct meeting *meeting, const struct buffer *hello) {
    return handshake_welcome(&meeting->decode, &meeting->welcome, hello, &meeting->error);
}

static bool finishes(struct meeting *meeting, const struct buffer *welcome) {
    return handshake_finish(&meeting->prefill, welcome, &meeting->error);
}

static void part(struct meeting *meeting) {
    buffer_free(&meeting->challenge);
    buffer_free(&meeting->hello);
    buffer_free(&meeting->welcome);
}

static void workers_of_one_pool_accept_each_other(void **state) {
    (void)state;
    struct meeting meeting;
    meet(&meeting, &OURS, ADDRESS);
    assert_true(welcomes(&meeting, &meeting.hello));
    assert_true(finishes(&meeting, &meeting.welcome));
    assert_memory_equal(meeting.decode.introduction.name, NAME, PREFILL_NAME_LENGTH);
    assert_true(meeting.hello.length <= HANDSHAKE_MAX_BYTES);
    part(&meeting);
}

static void another_key_pool_or_address_gets_no_welcome(void **state) {
    (void)state;
    static const struct {
        struct credentials credentials;
        const char *dialled;
        const char *complaint;
    } cases[] = {
        {{.key = {{9}}, .pool = {{2}}}, ADDRESS, "fleet key"},
        {{.key = {{1}}, .pool = {{9}}}, ADDRESS, "other weights"},
        {{.key = {{1}}, .pool = {{2}}}, "127.0.0.1:7001", "fleet key"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct meeting meeting;
        meet(&meeting, &cases[i].credentials, cases[i].dialled);
        assert_false(welcomes(&meeting, &meeting.hello));
        assert_non_null(strstr(meeting.error.message, cases[i].complaint));
        assert_int_equal(meeting.welcome.length, 0);
        part(&meeting);
    }
}

static void a_proof_cannot_be_replayed_or_reflected(void **state) {
    (void)state;
    struct meeting first;
    struct meeting second;
    meet(&first, &OURS, ADDRESS);
    meet(&second, &OURS, ADDRESS);
    assert_true(welcomes(&first, &first.hello));
    assert_false(welcomes(&second, &first.hello));

    buffer_truncate(&second.hello, 0);
    assert_true(handshake_hello(&second.prefill, &second.hello, &first.challenge, NAME, &second.error));
    assert_false(finishes(&second, &first.welcome));

    struct buffer own_proof = {first.hello.data + first.hello.length - DIGEST_BYTES, DIGEST_BYTES};
    assert_false(finishes(&first, &own_proof));
    part(&first);
    part(&second);
}

static void assert_every_byte_counts(struct meeting *meeting, struct buffer *message,
                                     bool (*accepts)(struct meeting *, const struct buffer *)) {
    for (size_t i = 0; i < message->length; i++) {
        message->data[i] ^= 1;
        assert_false(accepts(meeting, message));
        message->data[i] ^= 1;
        assert_false(accepts(meeting, &(struct buffer){message->data, i}));
    }
    assert_true(accepts(meeting, message));
}

static void a_changed_or_short_message_is_refused(void **state) {
    (void)state;
    struct meeting meeting;
    meet(&meeting, &OURS, ADDRESS);
    assert_every_byte_counts(&meeting, &meeting.hello, welcomes);
    assert_every_byte_counts(&meeting, &meeting.welcome, finishes);
    buffer_append(&meeting.challenge, "", 1);
    assert_false(handshake_hello(&meeting.prefill, &meeting.hello, &meeting.challenge, NAME, &meeting.error));
    part(&meeting);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(workers_of_one_pool_accept_each_other),
        cmocka_unit_test(another_key_pool_or_address_gets_no_welcome),
        cmocka_unit_test(a_proof_cannot_be_replayed_or_reflected),
        cmocka_unit_test(a_changed_or_short_message_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
