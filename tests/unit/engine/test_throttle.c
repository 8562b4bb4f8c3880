/* Jobs with slow grammars, in the real scheduler and on a clock of the test's own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "engine/throttle.h"
#include "tests/support/simulation.h"

enum {
    CHOICES = 8,
    STEP_US = 5000,
    SLOW_MASK_US = 10 * 1000,
    PLAIN_LENGTH = 2000,
    SLOW_LENGTH = 100
};

struct fixture {
    struct simulation *simulation;
    struct throttle throttle;
    struct job_throttle paces[CHOICES];
    int job_count;
    struct simulated_sequence *choices[CHOICES];
    int64_t now_us;
};

static void start(struct fixture *fixture, int job_count, bool overlaps) {
    *fixture = (struct fixture){simulation_new(&(struct simulation_settings){4096, 64, 16, overlaps, true}),
                                .job_count = job_count};
    for (int i = 0; i < CHOICES; i++) {
        fixture->choices[i] = simulation_add_unique(fixture->simulation, 2, SLOW_LENGTH);
        fixture->choices[i]->sequence.token_budget = &fixture->paces[i % job_count].token_budget;
    }
}

/* Returns how many of the choices drew. */
static int step(struct fixture *fixture, int mask_us) {
    int lengths[CHOICES];
    for (int i = 0; i < CHOICES; i++) {
        lengths[i] = fixture->choices[i]->sequence.length;
    }
    simulation_step(fixture->simulation);
    int sampled = 0;
    for (int i = 0; i < CHOICES; i++) {
        if (fixture->choices[i]->sequence.length > lengths[i]) {
            throttle_charge(&fixture->throttle, &fixture->paces[i % fixture->job_count], mask_us);
            sampled++;
        }
    }
    fixture->now_us += STEP_US + (int64_t)sampled * mask_us;
    throttle_set_budgets(&fixture->throttle, fixture->now_us);
    return sampled;
}

static void finish(struct fixture *fixture) {
    for (int i = 0; i < fixture->job_count; i++) {
        job_throttle_end(&fixture->paces[i]);
    }
    assert_false(throttle_reset(&fixture->throttle));
    simulation_finish(fixture->simulation);
    simulation_free(fixture->simulation);
}

static void slow_jobs_together_take_a_twentieth_of_the_time(void **state) {
    (void)state;
    for (int round = 0; round < 4; round++) {
        struct fixture fixture;
        start(&fixture, round < 2 ? 1 : CHOICES, round % 2);
        const struct simulated_sequence *plain = simulation_add_unique(fixture.simulation, 2, PLAIN_LENGTH);
        int64_t sampled = 0;
        for (int i = 0; i < PLAIN_LENGTH; i++) {
            int count = step(&fixture, SLOW_MASK_US);
            assert_true(i == 0 || count <= fixture.job_count);
            sampled += count;
        }
        assert_true(sequence_is_complete(&plain->sequence));
        assert_in_range(100 * sampled * SLOW_MASK_US / fixture.now_us, 4, 7);
        finish(&fixture);
    }
}

static void usual_masks_are_free_and_a_reset_job_goes_on_in_short_steps(void **state) {
    (void)state;
    struct fixture fixture;
    start(&fixture, 1, false);
    for (int i = 0; i < 20; i++) {
        assert_int_equal(step(&fixture, FREE_MASK_US), CHOICES);
    }
    for (int i = 0; i < 20; i++) {
        int affordable = 1 + MAX_EXCESS_US / (SLOW_MASK_US - FREE_MASK_US);
        assert_int_equal(step(&fixture, SLOW_MASK_US), i == 0 ? CHOICES : affordable);
        assert_int_equal(fixture.paces[0].token_budget.left, 0);
        assert_true(throttle_reset(&fixture.throttle));
    }
    assert_int_equal(fixture.paces[0].excess_us, 0);
    for (int i = 0; i < 50; i++) {
        step(&fixture, 0);
    }
    throttle_set_budgets(&fixture.throttle, fixture.now_us + (int64_t)MASK_SHARE_DIVISOR * MAX_EXCESS_US);
    assert_int_equal(fixture.throttle.throttled_count, 0);
    finish(&fixture);
}

static void choices_that_were_preempted_keep_to_their_token_budget(void **state) {
    (void)state;
    struct fixture fixture;
    start(&fixture, 1, false);
    struct scheduler *scheduler = fixture.simulation->scheduler;
    step(&fixture, SLOW_MASK_US);
    for (int i = 0; i < CHOICES; i++) {
        scheduler_suspend(scheduler, &fixture.choices[i]->sequence);
        scheduler_add(scheduler, &fixture.choices[i]->sequence);
    }
    const struct simulated_sequence *behind = simulation_add_unique(fixture.simulation, 2, 1);
    assert_int_equal(step(&fixture, SLOW_MASK_US), 0);
    assert_false(behind->live);
    finish(&fixture);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_jobs_together_take_a_twentieth_of_the_time),
        cmocka_unit_test(usual_masks_are_free_and_a_reset_job_goes_on_in_short_steps),
        cmocka_unit_test(choices_that_were_preempted_keep_to_their_token_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
