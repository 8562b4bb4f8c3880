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

enum {
    WIDE_JOBS = 6,
    WIDE_LENGTH = 160
};

static struct job *long_wide_job(enum priority priority, int index) {
    struct job *job = wide_job(priority);
    job->sampling.seed = index;
    job->stopping.max_tokens = WIDE_LENGTH;
    return job;
}

static struct job *small_job(enum priority priority, int choice_count) {
    struct job *job = rig_job(2, RIG_BLOCK_SIZE, 4);
    job->priority = priority;
    job->choice_count = choice_count;
    job->sampling.temperature = 1;
    return job;
}

/* Lets the steps end one at a time, each of which samples a token. Returns how many it took. */
static int count_steps_until(struct rig *rig, const bool *condition) {
    int steps = 0;
    for (; !*condition; steps++) {
        int64_t earlier_tokens = rig->stats.output_tokens;
        rig_allow_steps(rig, 1);
        while (rig->stats.output_tokens == earlier_tokens) {
            rig_read_report(rig);
        }
    }
    return steps;
}

static void check_small_jobs(struct rig *rig, enum priority priority, int wide_count,
                             const struct outcome *const *expected) {
    struct outcome *wide[WIDE_JOBS];
    for (int i = 0; i < wide_count; i++) {
        wide[i] = rig_submit(rig, long_wide_job(priority, i));
    }
    /* They come at every stage of the first choices, up to when those have filled the pool. */
    for (int round = 0; round < WIDE_LENGTH / (2 * SHORT_WAIT); round++) {
        int choice_count = 1 + round % 2;
        struct outcome *small = rig_submit(rig, small_job(priority, choice_count));
        assert_in_range(count_steps_until(rig, &small->ended), 4, choice_count * 4 + SHORT_WAIT);
        assert_same_answers(small, expected[WIDE_JOBS + round % 2]);
        struct outcome *pause = rig_submit(rig, small_job(PRIORITY_INTERACTIVE, 1));
        count_steps_until(rig, &pause->ended);
    }
    rig_open_gate(rig);
    for (int i = 0; i < wide_count; i++) {
        assert_same_answers(rig_await(rig, wide[i]), expected[i]);
    }
    rig_await_idle(rig);
}

static void test_a_small_job_waits_for_no_number_of_wide_ones(void **state) {
    static const struct rig_settings shortages[] = {
        {.spans = 8},
        {.spans = 3, .rows = 16, .overlaps_steps = true},
        {.spans = 16, .block_count = 30},
        {.spans = 16, .block_count = 30, .no_prefix_caching = true, .overlaps_steps = true},
    };
    struct rig *roomy = rig_start(*state, (struct rig_settings){0});
    const struct outcome *expected[WIDE_JOBS + 2];
    for (int i = 0; i < WIDE_JOBS + 2; i++) {
        expected[i] = rig_run(roomy, i < WIDE_JOBS ? long_wide_job(PRIORITY_INTERACTIVE, i)
                                                   : small_job(PRIORITY_INTERACTIVE, 1 + i - WIDE_JOBS));
    }
    for (size_t i = 0; i < 2 * COUNT_OF(shortages); i++) {
        struct rig_settings settings = shortages[i / 2];
        settings.gated = true;
        struct rig *rig = rig_start(*state, settings);
        check_small_jobs(rig, (i + i / 2) % 2 ? PRIORITY_BATCH : PRIORITY_INTERACTIVE, i % 2 ? WIDE_JOBS : 2,
                         expected);
        rig_stop(rig);
    }
    rig_stop(roomy);
}

static void test_a_wide_job_goes_on_among_endless_small_ones(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){.spans = 4, .gated = true});
    struct outcome *wide = rig_submit(rig, wide_job(PRIORITY_INTERACTIVE));
    struct outcome *last = NULL;
    for (int i = 0; i < 8 * LENGTH; i++) {
        last = rig_submit(rig, small_job(PRIORITY_INTERACTIVE, 1));
    }
    rig_open_gate(rig);
    rig_await(rig, wide);
    assert_false(last->ended);
    rig_await_idle(rig);
    rig_stop(rig);
}

static void test_wide_jobs_of_one_size_keep_their_order(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){.spans = 2 * MAX_RIG_CHOICES, .gated = true});
    for (int i = 0; i < WIDE_JOBS; i++) {
        rig_submit(rig, wide_job(PRIORITY_BATCH));
    }
    rig_open_gate(rig);
    rig_await_idle(rig);
    assert_int_equal(rig->stats.preemptions, 0);
    rig_stop(rig);
}

static void test_a_later_job_waits_for_one_choice_that_reports_prompt_logprobs(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){.spans = 16, .gated = true});
    struct job *job = rig_job(1, 100, 0);
    job->choice_count = MAX_RIG_CHOICES;
    job->report.views.by_id.is_wanted = true;
    struct outcome *wide = rig_submit(rig, job);
    rig_allow_steps(rig, 1);
    while (wide->answers[0].transcript.length == 0) {
        rig_read_report(rig);
    }
    struct outcome *late = rig_submit(rig, rig_job(2, 5, LENGTH));
    rig_open_gate(rig);
    while (late->answers[0].tokens.count == 0) {
        rig_read_report(rig);
    }
    assert_int_equal(wide->answers[1].finish, FINISH_NONE);
    rig_await(rig, wide);
    rig_await_idle(rig);
    rig_stop(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lone_job_has_every_place),
        cmocka_unit_test(test_a_later_job_starts_soon_and_no_answer_changes),
        cmocka_unit_test(test_a_later_job_waits_for_one_choice_that_reports_prompt_logprobs),
        cmocka_unit_test(test_a_small_job_waits_for_no_number_of_wide_ones),
        cmocka_unit_test(test_a_wide_job_goes_on_among_endless_small_ones),
        cmocka_unit_test(test_wide_jobs_of_one_size_keep_their_order),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
