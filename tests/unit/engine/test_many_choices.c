#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"

enum {
    LENGTH = 24,
    SHORT_WAIT = 8 /* steps */
};

static struct job *wide_job(enum priority priority) {
    struct job *job = rig_job(1, 5, LENGTH);
    job->priority = priority;
    job->choice_count = MAX_RIG_CHOICES;
    job->sampling.temperature = 1;
    job->sampling.frequency_penalty = 0.5F;
    rig_add_bias(job, 7, 1);
    return job;
}

static void test_a_lone_job_has_every_place(void **state) {
    for (int round = 0; round < 4; round++) {
        int spans = MAX_RIG_CHOICES / (1 + round / 2);
        struct rig *rig =
            rig_start(*state, (struct rig_settings){.spans = spans, .overlaps_steps = round % 2});
        rig_run(rig, wide_job(PRIORITY_INTERACTIVE));
        rig_await_idle(rig);
        assert_int_equal(rig->gate.step_count, LENGTH * MAX_RIG_CHOICES / spans);
        rig_stop(rig);
    }
}

static void check_late_job(struct rig *rig, enum priority priority, const struct outcome *expected) {
    struct outcome *wide = rig_submit(rig, wide_job(priority));
    rig_allow_steps(rig, 3);
    while (wide->answers[0].tokens.count < 3) {
        rig_read_report(rig);
    }
    struct job *late = rig_job(2, 4 * RIG_BLOCK_SIZE, 1);
    late->priority = priority;
    struct outcome *outcome = rig_submit(rig, late);
    rig_open_gate(rig);
    rig_await(rig, outcome);
    assert_in_range(wide->answers[0].tokens.count, 3, 3 + SHORT_WAIT);
    assert_same_answers(rig_await(rig, wide), expected);
    rig_await_idle(rig);
}

static void test_a_later_job_starts_soon_and_no_answer_changes(void **state) {
    static const struct rig_settings shortages[] = {
        {.spans = 4},
        {.spans = 8, .no_prefix_caching = true},
        {.spans = 10, .block_count = 17},
    };
    struct rig *roomy = rig_start(*state, (struct rig_settings){0});
    const struct outcome *expected = rig_run(roomy, wide_job(PRIORITY_INTERACTIVE));
    for (size_t i = 0; i < 2 * COUNT_OF(shortages); i++) {
        for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
            struct rig_settings settings = shortages[i / 2];
            settings.gated = true;
            settings.overlaps_steps = i % 2;
            struct rig *rig = rig_start(*state, settings);
            check_late_job(rig, priority, expected);
            rig_stop(rig);
        }
    }
    rig_stop(roomy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lone_job_has_every_place),
        cmocka_unit_test(test_a_later_job_starts_soon_and_no_answer_changes),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
