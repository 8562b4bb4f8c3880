#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/simulation.h"

enum {
    PREFIX_LENGTH = 40
};

static struct simulation *simulate(int block_count, int rows, int spans, int host_slots) {
    return simulation_new(&(struct simulation_settings){block_count, rows, spans, false, true, host_slots});
}

static struct simulated_sequence *add_at(struct simulation *simulation, enum priority priority, int length,
                                         int max_tokens) {
    simulation->priority = priority;
    return simulation_add_unique(simulation, length, max_tokens);
}

static struct simulated_sequence *add_with_prefix(struct simulation *simulation, int32_t prefix) {
    int32_t prompt[PREFIX_LENGTH + 1] = {1000 + prefix, [PREFIX_LENGTH] = simulation->sequence_count};
    return simulation_add(simulation, prompt, COUNT_OF(prompt), 1);
}

static void finish(struct simulation *simulation) {
    simulation_finish(simulation);
    simulation_free(simulation);
}

static void test_an_interactive_job_samples_at_once_whatever_batch_jobs_hold(void **state) {
    (void)state;
    static const struct {
        int block_count;
        int spans;
        int batch_prompt;
        int preemptions;
    } shortages[] = {{64, 8, 200, 0} /* rows */, {64, 2, 4, 1} /* spans */, {5, 8, 5, 1} /* blocks */};
    for (size_t i = 0; i < COUNT_OF(shortages); i++) {
        struct simulation *simulation = simulate(shortages[i].block_count, 16, shortages[i].spans, 0);
        for (int j = 0; j < 20; j++) {
            add_at(simulation, PRIORITY_BATCH, shortages[i].batch_prompt, 8);
        }
        simulation_step(simulation);
        const struct simulated_sequence *urgent = add_at(simulation, PRIORITY_INTERACTIVE, 8, 1);
        simulation_step(simulation);
        assert_false(urgent->live);
        assert_int_equal(scheduler_counts(simulation->scheduler).preemptions, shortages[i].preemptions);
        finish(simulation);
    }
}

static void test_a_resumed_sequence_takes_few_rows_only_beside_one_that_decodes(void **state) {
    (void)state;
    for (int decoding = 0; decoding <= 1; decoding++) {
        struct simulation *simulation = simulate(64, 16, 4, 0);
        if (decoding) {
            simulation_add_unique(simulation, 2, 30);
            simulation_step(simulation);
        }
        struct sequence *resumed = &simulation_add_unique(simulation, 40, 1)->sequence;
        resumed->is_resumed = true;
        simulation_step(simulation);
        assert_int_equal(resumed->computed, decoding ? 16 / RESUMED_ROWS_DIVISOR : 16);
        finish(simulation);
    }
}

static void test_batch_jobs_keep_their_share_under_endless_interactive_load(void **state) {
    (void)state;
    for (int spans = 1; spans <= 4; spans += 3) {
        struct simulation *simulation = simulate(64, 16, spans, 0);
        for (int i = 0; i < 20; i++) {
            add_at(simulation, PRIORITY_BATCH, 6, 3);
        }
        simulation_step(simulation);
        while (simulation->sequence_count < 20 + 11 * STARTS_PER_PROMOTION) {
            while (scheduler_counts(simulation->scheduler).waiting < 20 + spans + 1) {
                add_at(simulation, PRIORITY_INTERACTIVE, 6, 3);
            }
            simulation_step(simulation);
        }
        int finished = 0;
        for (int i = 0; i < 20; i++) {
            finished += !simulation->sequences[i].live;
        }
        assert_in_range(finished, 7, 11);
        finish(simulation);
    }
}

static void test_a_batch_job_that_makes_progress_is_not_promoted(void **state) {
    (void)state;
    struct simulation *simulation = simulate(64, 16, 4, 0);
    const struct simulated_sequence *batch = add_at(simulation, PRIORITY_BATCH, 2, 100);
    while (batch->live) {
        add_at(simulation, PRIORITY_INTERACTIVE, 4, 1);
        simulation_step(simulation);
    }
    assert_int_equal(batch->sequence.priority, PRIORITY_BATCH);
    finish(simulation);
}

static void test_a_backlog_is_served_prefix_by_prefix(void **state) {
    (void)state;
    enum {
        PREFIXES = 8,
        JOBS = 200
    };
    struct simulation *simulation = simulate(16, 32, 4, 0);
    simulation->priority = PRIORITY_BATCH;
    for (int i = 0; i < JOBS; i++) {
        add_with_prefix(simulation, i % PREFIXES);
    }
    simulation_finish(simulation);
    assert_int_equal(simulation->row_count, PREFIXES * PREFIX_LENGTH + JOBS);
    simulation_free(simulation);
}

static void test_a_cold_job_is_overtaken_only_so_often(void **state) {
    (void)state;
    struct simulation *simulation = simulate(64, 64, 1, 0);
    add_with_prefix(simulation, 0);
    const struct simulated_sequence *cold = add_with_prefix(simulation, 1);
    for (int i = 0; i < 200; i++) {
        add_with_prefix(simulation, 0);
    }
    while (cold->live) {
        simulation_step(simulation);
    }
    assert_int_equal(simulation->step_count, 1 + 2 * INTERACTIVE_LOOKAHEAD + 1);
    finish(simulation);
}

static void test_a_warm_job_beyond_the_window_waits(void **state) {
    (void)state;
    struct simulation *simulation = simulate(64, 64, 1, 0);
    for (int i = 0; i <= INTERACTIVE_LOOKAHEAD; i++) {
        add_with_prefix(simulation, i);
    }
    const struct simulated_sequence *warm = add_with_prefix(simulation, 0);
    while (warm->live) {
        simulation_step(simulation);
    }
    assert_int_equal(simulation->step_count, 3);
    finish(simulation);
}

static void test_a_preempted_sequence_comes_back_from_the_host(void **state) {
    (void)state;
    int rows[2];
    for (int swaps = 0; swaps <= 1; swaps++) {
        struct simulation *simulation = simulate(12, 64, 4, swaps * 30);
        add_at(simulation, PRIORITY_BATCH, PREFIX_LENGTH, 4);
        simulation_step(simulation);
        add_at(simulation, PRIORITY_INTERACTIVE, 48, 1);
        simulation_finish(simulation);
        rows[swaps] = simulation->row_count;
        simulation_free(simulation);
    }
    assert_int_equal(rows[1], PREFIX_LENGTH + 3 + 48);
    assert_int_equal(rows[0], rows[1] + PREFIX_LENGTH);
}

static void test_a_hold_outlasts_other_jobs_but_not_one_that_needs_its_blocks(void **state) {
    (void)state;
    struct simulation *simulation = simulate(16, 64, 4, 0);
    const struct tokens *tokens = &add_with_prefix(simulation, 0)->sequence.tokens;
    simulation_finish(simulation);
    struct hold *hold = &simulation->holds[0];
    simulation_hold(simulation, hold, tokens);
    for (int i = 0; i < 10; i++) {
        simulation_add_unique(simulation, 20, 4);
    }
    simulation_finish(simulation);
    assert_int_equal(hold->table.groups[0].count, PREFIX_LENGTH / SIMULATED_BLOCK_SIZE);
    simulation_add_unique(simulation, 30, 4);
    simulation_finish(simulation);
    assert_int_equal(hold->table.groups[0].count, 0);
    simulation_free(simulation);
}

static void test_only_a_batch_hold_makes_way_for_an_interactive_job_beside_another(void **state) {
    (void)state;
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct simulation *simulation = simulate(16, 64, 4, 0);
        const struct tokens *tokens = &add_with_prefix(simulation, 0)->sequence.tokens;
        simulation_finish(simulation);
        simulation->priority = priority;
        simulation_hold(simulation, &simulation->holds[0], tokens);
        add_at(simulation, PRIORITY_INTERACTIVE, 2, 10);
        simulation_step(simulation);
        const struct sequence *late = &add_at(simulation, PRIORITY_INTERACTIVE, 30, 4)->sequence;
        simulation_step(simulation);
        assert_int_equal(late->state, priority == PRIORITY_BATCH ? SEQUENCE_RUNNING : SEQUENCE_WAITING);
        finish(simulation);
    }
}

static void test_batch_jobs_are_preempted_only_if_that_lets_an_interactive_one_start(void **state) {
    (void)state;
    /* Of 20 blocks, the first job has 11, and needs one to spare. */
    for (int blocks = 8; blocks <= 9; blocks++) {
        struct simulation *simulation = simulate(20, 64, 8, 0);
        add_at(simulation, PRIORITY_INTERACTIVE, 41, 10);
        add_at(simulation, PRIORITY_BATCH, 2, 10);
        add_at(simulation, PRIORITY_BATCH, 2, 10);
        simulation_step(simulation);
        const struct sequence *late =
            &add_at(simulation, PRIORITY_INTERACTIVE, blocks * SIMULATED_BLOCK_SIZE, 4)->sequence;
        simulation_step(simulation);
        assert_int_equal(late->state, blocks == 8 ? SEQUENCE_RUNNING : SEQUENCE_WAITING);
        assert_int_equal(scheduler_counts(simulation->scheduler).preemptions, blocks == 8 ? 2 : 0);
        finish(simulation);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_interactive_job_samples_at_once_whatever_batch_jobs_hold),
        cmocka_unit_test(test_a_resumed_sequence_takes_few_rows_only_beside_one_that_decodes),
        cmocka_unit_test(test_batch_jobs_keep_their_share_under_endless_interactive_load),
        cmocka_unit_test(test_a_batch_job_that_makes_progress_is_not_promoted),
        cmocka_unit_test(test_a_backlog_is_served_prefix_by_prefix),
        cmocka_unit_test(test_a_cold_job_is_overtaken_only_so_often),
        cmocka_unit_test(test_a_warm_job_beyond_the_window_waits),
        cmocka_unit_test(test_a_preempted_sequence_comes_back_from_the_host),
        cmocka_unit_test(test_a_hold_outlasts_other_jobs_but_not_one_that_needs_its_blocks),
        cmocka_unit_test(test_only_a_batch_hold_makes_way_for_an_interactive_job_beside_another),
        cmocka_unit_test(test_batch_jobs_are_preempted_only_if_that_lets_an_interactive_one_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
