#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <endian.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/zmq/zmq_batch.h"
#include "transport/zmq/zmq_publisher.h"

enum {
    PATIENCE_MS = 60000,
    LARGE_BLOCK = 1 << 19
};

/* A publisher with a client of its replay. */
struct rig {
    struct event_base *loop;
    struct zmq_publisher *publisher;
    void *context;
    void *dealer;
};

static int set_up(void **state) {
    struct rig *rig = *state = memory_new(1, sizeof *rig);
    char *address = memory_format("ipc://@sluice-test-replay-%d", getpid());
    struct error error;
    rig->loop = event_base_new();
    rig->publisher =
        zmq_publisher_new(rig->loop, &(struct zmq_publisher_settings){"0", address, "t"}, &error);
    assert_non_null(rig->publisher);
    rig->context = zmq_ctx_new();
    rig->dealer = zmq_socket(rig->context, ZMQ_DEALER);
    assert_int_equal(zmq_connect(rig->dealer, address), 0);
    free(address);
    return 0;
}

static int tear_down(void **state) {
    struct rig *rig = *state;
    zmq_close(rig->dealer);
    zmq_ctx_term(rig->context);
    zmq_publisher_free(rig->publisher);
    event_base_free(rig->loop);
    free(rig);
    return 0;
}

static int64_t receive_sequence(struct rig *rig) {
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    zmq_pollitem_t item = {.socket = rig->dealer, .events = ZMQ_POLLIN};
    while (zmq_poll(&item, 1, 1) == 0) {
        assert_true(clock_monotonic_ms() < deadline_ms);
        event_base_loop(rig->loop, EVLOOP_NONBLOCK);
    }
    uint64_t frame_starts[4];
    for (size_t i = 0; i < COUNT_OF(frame_starts); i++) {
        assert_true(zmq_recv(rig->dealer, &frame_starts[i], sizeof frame_starts[i], 0) >= 0);
    }
    return (int64_t)be64toh(frame_starts[2]);
}

static void assert_replays(struct rig *rig, int64_t first, int64_t end) {
    zmq_send(rig->dealer, "", 0, ZMQ_SNDMORE);
    zmq_send(rig->dealer, &(uint64_t){0}, sizeof(uint64_t), 0);
    for (int64_t sequence = first; sequence < end; sequence++) {
        assert_int_equal(receive_sequence(rig), sequence);
    }
    assert_int_equal(receive_sequence(rig), -1);
}

static void the_latest_ten_thousand_batches_are_replayed_without_a_gap(void **state) {
    struct rig *rig = *state;
    for (int i = 0; i < 10500; i++) {
        zmq_publisher_add_cleared(rig->publisher);
    }
    assert_replays(rig, 500, 10500);
}

/* Each batch is a little over 2.5 MiB. */
static void no_more_than_64_mib_are_kept(void **state) {
    struct rig *rig = *state;
    int32_t *tokens = memory_new(LARGE_BLOCK, sizeof *tokens);
    memset(tokens, 1, LARGE_BLOCK * sizeof *tokens);
    for (int i = 0; i < 27; i++) {
        zmq_publisher_add(rig->publisher,
                          &(struct kv_event_source){.medium = "CPU", .block_size = LARGE_BLOCK},
                          &(struct cache_event){.tokens = tokens}, 1);
    }
    free(tokens);
    assert_replays(rig, 2, 27);
}

static void a_chain_is_one_event_whose_small_hashes_keep_all_64_bits(void **state) {
    (void)state;
    const int32_t tokens[] = {5, 6};
    const struct cache_event events[] = {
        {.hash.bytes[7] = 2, .has_parent = true, .parent.bytes[7] = 1, .tokens = tokens},
        {.hash.bytes[7] = 3, .has_parent = true, .parent.bytes[7] = 2, .tokens = tokens + 1},
    };
    static const char expected[] = "block_hashes\x92\xcf\0\0\0\0\0\0\0\2\xcf\0\0\0\0\0\0\0\3"
                                   "\xb1parent_block_hash\xcf\0\0\0\0\0\0\0\1\xa9token_ids\x92\5\6";
    struct buffer batch = {0};
    zmq_batch_write(&batch, &(struct kv_event_source){.medium = "GPU", .block_size = 1}, 0, events, 2);
    assert_non_null(memmem(batch.data, batch.length, expected, sizeof expected - 1));
    buffer_free(&batch);
}

int main(void) {
    log_set_level(LOG_LEVEL_WARNING);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_latest_ten_thousand_batches_are_replayed_without_a_gap, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(no_more_than_64_mib_are_kept, set_up, tear_down),
        cmocka_unit_test(a_chain_is_one_event_whose_small_hashes_keep_all_64_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
