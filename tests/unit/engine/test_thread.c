#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"

static void test_jobs_come_and_go_while_steps_run(void **state) {
    enum {
        JOBS = 60
    };
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct rig_settings settings = {
            .spans = 4, .block_count = 12, .host_blocks = 4, .threads = 2, .overlaps_steps = overlaps};
        struct rig *rig = rig_start(*state, settings);
        for (int i = 0; i < JOBS; i++) {
            rig_submit(rig, rig_job(i % 4, 30, 6));
            if (i % 3 == 2) {
                rig_read_report(rig);
                engine_withdraw(rig->engine, i - 1);
            }
        }
        const struct outcome *last = rig_await(rig, rig->outcomes[JOBS - 1]);
        for (int i = 3; i < JOBS; i += 12) {
            assert_same_answers(rig->outcomes[i], last);
        }
        rig_await_idle(rig);
        rig_stop(rig);
    }
}

static void test_waiting_jobs_are_counted_and_can_be_withdrawn(void **state) {
    enum {
        JOBS = 1000
    };
    struct rig *rig = rig_start(*state, (struct rig_settings){.spans = 1, .gated = true});
    for (int i = 0; i < JOBS; i++) {
        struct job *job = rig_job(i, 4, 9);
        job->choice_count = 2;
        job->priority = i % 2 ? PRIORITY_BATCH : PRIORITY_INTERACTIVE;
        rig_submit(rig, job);
    }
    rig_allow_steps(rig, 2);
    while (rig->stats.received_jobs[PRIORITY_INTERACTIVE] + rig->stats.received_jobs[PRIORITY_BATCH] < JOBS) {
        rig_read_report(rig);
    }
    assert_int_equal(engine_stats_unstarted(&rig->stats), JOBS - 1);
    assert_int_equal(rig->stats.unstarted_jobs[PRIORITY_BATCH], JOBS / 2);
    assert_int_equal(rig->stats.running_sequences + rig->stats.waiting_sequences, 2 * JOBS);

    /* Also a handle that was never used. */
    for (int handle = JOBS; handle >= 0; handle--) {
        engine_withdraw(rig->engine, handle);
    }
    rig_open_gate(rig);
    rig_await_idle(rig);
    assert_int_equal(rig->stats.prompt_tokens, 4);
    rig_stop(rig);
}

static void test_only_a_large_step_tells_the_speed(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    rig_run(rig, rig_job(1, 5, 8));
    for (int seed = 1; seed <= 3; seed++) {
        assert_int_equal(rig->stats.rows_per_s, 0);
        rig_run(rig, rig_job(seed, 200, 1));
    }
    assert_true(rig->stats.rows_per_s > 0);
    rig_stop(rig);
}

static void test_a_stuck_step_ages_and_an_idle_engine_does_not(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){.gated = true});
    assert_int_equal(engine_step_age_ms(rig->engine), 0);
    rig_submit(rig, rig_job(1, 5, 1));
    while (engine_step_age_ms(rig->engine) < 2) {
        sched_yield();
    }
    rig_open_gate(rig);
    rig_read_report(rig); /* the token */
    rig_read_report(rig); /* that it is idle */
    assert_int_equal(engine_step_age_ms(rig->engine), 0);
    rig_stop(rig);
}

static void test_stopping_drops_jobs_in_every_state(void **state) {
    struct rig *rig =
        rig_start(*state, (struct rig_settings){.spans = 2, .overlaps_steps = true, .gated = true});
    for (int i = 0; i < 10; i++) {
        rig_submit(rig, rig_job(i, 20, 2000));
    }
    rig_allow_steps(rig, 2);
    while (rig->stats.output_tokens == 0) {
        rig_read_report(rig);
    }
    assert_true(rig->stats.active_blocks > 0);
    rig_stop(rig);
}

static void test_a_failed_device_is_reported_and_given_no_more_steps(void **state) {
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct rig *rig =
            rig_start(*state, (struct rig_settings){.overlaps_steps = overlaps, .failing_step = 3});
        rig_submit(rig, rig_job(1, 5, 9));
        while (rig->failure.code == ERROR_NONE) {
            rig_read_report(rig);
        }
        rig_submit(rig, rig_job(1, 5, 9));
        rig_read_report(rig);
        assert_string_equal(rig->failure.message, "the device is gone");
        assert_int_equal(rig->stats.output_tokens, 2);
        rig_stop(rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_jobs_come_and_go_while_steps_run),
        cmocka_unit_test(test_waiting_jobs_are_counted_and_can_be_withdrawn),
        cmocka_unit_test(test_only_a_large_step_tells_the_speed),
        cmocka_unit_test(test_a_stuck_step_ages_and_an_idle_engine_does_not),
        cmocka_unit_test(test_stopping_drops_jobs_in_every_state),
        cmocka_unit_test(test_a_failed_device_is_reported_and_given_no_more_steps),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
