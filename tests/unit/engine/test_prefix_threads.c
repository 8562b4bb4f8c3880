#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"

enum {
    BLOCKS = 6,
    PROMPT = BLOCKS * RIG_BLOCK_SIZE + 4,
    PREFIX = 1000 /* a handle that no job has */
};

struct fixture {
    void *directory;
    struct rig *sender; /* has run the job, and holds its prefix */
    struct job *job;
};

static struct job *the_job(void) {
    struct job *job = rig_job(1, PROMPT, 8);
    buffer_append_text(&job->cache_salt, "salt");
    return job;
}

static void assert_reply(struct rig *rig, enum prefix_status status, int cached_blocks) {
    struct prefix_reply reply = rig_take_reply(rig);
    assert_int_equal(reply.status, status);
    assert_int_equal(reply.cached_blocks, cached_blocks);
    assert_int_equal(reply.bytes.length, 0);
}

static void hold(const struct fixture *fixture, struct rig *rig, uint64_t handle, int cached_blocks) {
    engine_hold_prefix(rig->engine, handle, fixture->job, BLOCKS);
    assert_reply(rig, PREFIX_OK, cached_blocks);
}

static struct buffer export_blocks(struct rig *rig, int first, int count) {
    engine_export_blocks(rig->engine, PREFIX, first, count);
    struct prefix_reply reply = rig_take_reply(rig);
    assert_int_equal(reply.handle, PREFIX);
    assert_int_equal(reply.status, PREFIX_OK);
    assert_int_equal(reply.bytes.length, count * engine_block_bytes(rig->engine));
    return reply.bytes;
}

static void send_blocks(const struct fixture *fixture, struct rig *rig, uint64_t handle, int first,
                        int count) {
    struct buffer bytes = export_blocks(fixture->sender, first, count);
    engine_import_blocks(rig->engine, handle, first, &bytes);
}

static int set_up(void **state) {
    struct fixture *fixture = memory_new(1, sizeof *fixture);
    rig_write_model(&fixture->directory);
    fixture->job = the_job();
    fixture->sender = rig_start(fixture->directory, (struct rig_settings){0});
    engine_hash_prompt(fixture->sender->engine, fixture->job);
    rig_run(fixture->sender, the_job());
    hold(fixture, fixture->sender, PREFIX, BLOCKS);
    *state = fixture;
    return 0;
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    rig_stop(fixture->sender);
    job_free(fixture->job);
    folder_tear_down(&fixture->directory);
    free(fixture);
    return 0;
}

static void test_imported_blocks_outlast_other_traffic_and_give_the_same_answer(void **state) {
    const struct fixture *fixture = *state;
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct rig *rig = rig_start(fixture->directory,
                                    (struct rig_settings){.block_count = 12, .overlaps_steps = overlaps});
        const uint64_t handle = 6; /* the job follows six others */
        hold(fixture, rig, handle, 0);
        for (int first = 0; first < BLOCKS; first += 2) {
            rig_submit(rig, rig_job(10 + first, 30, 30));
            send_blocks(fixture, rig, handle, first, 2);
            assert_reply(rig, PREFIX_OK, first + 2);
            rig_run(rig, rig_job(11 + first, 90, 4));
        }
        const struct outcome *outcome = rig_run(rig, the_job());
        assert_same_answers(outcome, fixture->sender->outcomes[0]);
        assert_int_equal(outcome->cached_tokens, BLOCKS * RIG_BLOCK_SIZE);
        rig_await_idle(rig);
        rig_stop(rig);
    }
}

static void test_blocks_that_are_present_are_skipped(void **state) {
    const struct fixture *fixture = *state;
    struct rig *rig = rig_start(fixture->directory, (struct rig_settings){0});
    hold(fixture, rig, PREFIX, 0);
    send_blocks(fixture, rig, PREFIX, 0, 3);
    send_blocks(fixture, rig, PREFIX, 1, 1);
    send_blocks(fixture, rig, PREFIX, 1, 5);
    assert_reply(rig, PREFIX_OK, 3);
    assert_reply(rig, PREFIX_OK, 3);
    assert_reply(rig, PREFIX_OK, BLOCKS);
    assert_int_equal(rig->mirror.event_count, BLOCKS);
    assert_same_answers(rig_run(rig, the_job()), fixture->sender->outcomes[0]);
    hold(fixture, rig, PREFIX, BLOCKS);
    engine_withdraw(rig->engine, PREFIX);
    while (rig->stats.active_blocks > 0) {
        rig_read_report(rig);
    }
    rig_stop(rig);
}

static void test_a_piece_that_cannot_be_served_changes_nothing(void **state) {
    const struct fixture *fixture = *state;
    struct rig *rig = rig_start(fixture->directory, (struct rig_settings){.block_count = 4});
    send_blocks(fixture, rig, PREFIX, 0, 1);
    assert_reply(rig, PREFIX_MISSING, 0);
    hold(fixture, rig, PREFIX, 0);
    send_blocks(fixture, rig, PREFIX, 1, 1);
    assert_reply(rig, PREFIX_MISSING, 0);
    send_blocks(fixture, rig, PREFIX, 0, 5);
    assert_reply(rig, PREFIX_NO_ROOM, 0);
    engine_export_blocks(rig->engine, PREFIX, 0, 1);
    assert_reply(rig, PREFIX_MISSING, 0);

    static const int ranges[][2] = {{-1, 1}, {0, 0}, {BLOCKS, 1}, {INT32_MAX, 1}, {0, INT32_MAX}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        engine_export_blocks(rig->engine, PREFIX, ranges[i][0], ranges[i][1]);
        assert_reply(rig, PREFIX_REFUSED, 0);
    }
    struct buffer bytes = export_blocks(fixture->sender, 0, 2);
    buffer_truncate(&bytes, bytes.length - 1);
    engine_import_blocks(rig->engine, PREFIX, 0, &bytes);
    assert_reply(rig, PREFIX_REFUSED, 0);
    assert_int_equal(rig->mirror.event_count, 0);
    rig_await_idle(rig);
    rig_stop(rig);
}

static void test_a_prefix_gives_way_to_a_job_and_is_exported_from_the_host(void **state) {
    const struct fixture *fixture = *state;
    struct rig *rig =
        rig_start(fixture->directory, (struct rig_settings){.block_count = 7, .host_blocks = 20});
    rig_run(rig, the_job());
    hold(fixture, rig, PREFIX, BLOCKS);
    rig_run(rig, rig_job(2, 7 * RIG_BLOCK_SIZE - 1, 1));
    assert_int_equal(rig->mirror.tier_counts[CACHE_TIER_HOST], BLOCKS);

    struct buffer bytes = export_blocks(rig, 0, BLOCKS);
    struct buffer expected = export_blocks(fixture->sender, 0, BLOCKS);
    assert_memory_equal(bytes.data, expected.data, expected.length);
    buffer_free(&bytes);
    buffer_free(&expected);
    rig_stop(rig);
}

static void test_another_salt_finds_nothing_and_no_cache_refuses(void **state) {
    const struct fixture *fixture = *state;
    struct job *unsalted = rig_job(1, PROMPT, 8);
    engine_hash_prompt(fixture->sender->engine, unsalted);
    engine_hold_prefix(fixture->sender->engine, 1, unsalted, BLOCKS);
    job_free(unsalted);
    assert_reply(fixture->sender, PREFIX_OK, 0);

    struct rig *rig = rig_start(fixture->directory, (struct rig_settings){.no_prefix_caching = true});
    engine_hold_prefix(rig->engine, PREFIX, fixture->job, BLOCKS);
    assert_reply(rig, PREFIX_REFUSED, 0);
    rig_stop(rig);
}

static void test_stopping_drops_pieces_that_wait(void **state) {
    const struct fixture *fixture = *state;
    struct rig *rig = rig_start(fixture->directory, (struct rig_settings){.gated = true});
    hold(fixture, rig, PREFIX, 0);
    rig_submit(rig, rig_job(2, 5, 1000));
    for (int first = 0; first < BLOCKS; first++) {
        send_blocks(fixture, rig, PREFIX, first, 1);
    }
    rig_stop(rig);
}

static void test_polls_that_copy_nothing_do_not_wait_for_a_turn_each(void **state) {
    const struct fixture *fixture = *state;
    struct rig *rig = rig_start(fixture->directory, (struct rig_settings){.gated = true});
    hold(fixture, rig, PREFIX, 0);
    rig_submit(rig, rig_job(2, 5, 100));
    while (rig->stats.running_sequences == 0) {
        rig_read_report(rig);
    }
    for (int i = 0; i < 3; i++) {
        engine_export_blocks(rig->engine, PREFIX, 0, 1);
    }
    send_blocks(fixture, rig, PREFIX, 0, 1);
    send_blocks(fixture, rig, PREFIX, 1, 1);
    rig_allow_steps(rig, 1);
    assert_reply(rig, PREFIX_MISSING, 0);
    assert_int_equal(rig->reply_count, 3); /* in the same report: two more polls, and one import */
    rig_stop(rig);
}

/* Returns the reply to the import, which carried `sent` blocks of all groups. */
static struct prefix_reply move_piece(struct rig *from, struct rig *to, int first, int count, int sent) {
    engine_export_blocks(from->engine, PREFIX, first, count);
    struct prefix_reply piece = rig_take_reply(from);
    assert_int_equal(piece.status, PREFIX_OK);
    assert_int_equal(piece.bytes.length, sent * engine_block_bytes(from->engine) / 3);
    engine_import_blocks(to->engine, PREFIX, first, &piece.bytes);
    struct prefix_reply reply = rig_take_reply(to);
    assert_int_equal(reply.status, PREFIX_OK);
    assert_int_equal(reply.copied_blocks, count);
    assert_int_equal(reply.cached_blocks, first + count);
    return reply;
}

static void test_of_a_windowed_group_only_the_last_window_travels(void **state) {
    struct rig *sender = rig_start(*state, (struct rig_settings){.rows = RIG_BLOCK_SIZE, .block_count = 15});
    struct fixture fixture = {.job = the_job()};
    engine_hash_prompt(sender->engine, fixture.job);
    const struct outcome *expected = rig_run(sender, the_job());
    hold(&fixture, sender, PREFIX, BLOCKS);
    for (int arrives_whole = 0; arrives_whole <= 1; arrives_whole++) {
        struct rig *rig = rig_start(*state, (struct rig_settings){0});
        hold(&fixture, rig, PREFIX, 0);
        assert_int_equal(move_piece(sender, rig, 0, 3, 3).hit_blocks, 0);
        assert_int_equal(move_piece(sender, rig, 2, 3, 3 + 2).hit_blocks, 0);
        if (arrives_whole) {
            assert_int_equal(move_piece(sender, rig, 3, 3, 3 + 2 * RIG_WINDOW_BLOCKS).hit_blocks, BLOCKS);
        }
        const struct outcome *outcome = rig_run(rig, the_job());
        assert_same_answers(outcome, expected);
        assert_int_equal(outcome->cached_tokens, arrives_whole * BLOCKS * RIG_BLOCK_SIZE);
        rig_stop(rig);
    }
    job_free(fixture.job);
    rig_stop(sender);
}

static void test_a_piece_that_lacks_a_windowed_block_is_refused(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    struct fixture fixture = {.job = the_job()};
    engine_hash_prompt(rig->engine, fixture.job);
    hold(&fixture, rig, PREFIX, 0);
    struct buffer bytes = {0};
    buffer_extend(&bytes, BLOCKS * engine_block_bytes(rig->engine) / 3);
    engine_import_blocks(rig->engine, PREFIX, 0, &bytes);
    assert_reply(rig, PREFIX_REFUSED, 0);
    job_free(fixture.job);
    rig_stop(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_imported_blocks_outlast_other_traffic_and_give_the_same_answer),
        cmocka_unit_test(test_blocks_that_are_present_are_skipped),
        cmocka_unit_test(test_a_piece_that_cannot_be_served_changes_nothing),
        cmocka_unit_test(test_a_prefix_gives_way_to_a_job_and_is_exported_from_the_host),
        cmocka_unit_test(test_another_salt_finds_nothing_and_no_cache_refuses),
        cmocka_unit_test(test_stopping_drops_pieces_that_wait),
        cmocka_unit_test(test_polls_that_copy_nothing_do_not_wait_for_a_turn_each),
    };
    const struct CMUnitTest with_windows[] = {
        cmocka_unit_test(test_of_a_windowed_group_only_the_last_window_travels),
        cmocka_unit_test(test_a_piece_that_lacks_a_windowed_block_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down) +
           cmocka_run_group_tests(with_windows, rig_write_windowed_model, folder_tear_down);
}
