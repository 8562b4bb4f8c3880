#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"
#include "tests/support/tiny_model.h"

enum {
    JOB_COUNT = 8
};

/* Two prompts at many lengths; greedy and sampled; one choice and several; every way to end; with the
 * prompt's log-probabilities, and with bans. */
static struct job *varied_job(int number) {
    static const int prompt_lengths[JOB_COUNT] = {48, 1, 70, 33, 48, 64, 17, 47};
    struct job *job = rig_job(number % 2, prompt_lengths[number], 24 + 3 * number);
    job->choice_count = number % 4 == 3 ? 3 : 1;
    if (number >= 5) {
        job->report.views.by_id = (struct prompt_view){true, 2};
    }
    job->bans.ngram_size = number == 0 ? 2 : 0;
    if (number >= 2) {
        job->sampling.repetition_penalty = 1.3F;
        job->sampling.presence_penalty = 0.4F;
        job->sampling.frequency_penalty = 0.2F;
    }
    if (number >= 3) {
        job->sampling.temperature = 1.5F;
        job->sampling.top_p = 0.95F;
        job->sampling.seed = number;
    }
    if (number >= 5) {
        job->stopping.min_tokens = 12;
        tokens_push(&job->stopping.end_tokens, TINY_TURN_END);
        rig_add_stop_string(job, "abab");
        rig_add_stop_string(job, "aab");
        rig_add_bias(job, TINY_FIRST_BYTE + 'a', number == 5 ? 30 : 12);
        rig_add_bias(job, TINY_FIRST_BYTE + 'b', number == 5 ? 30 : 12);
        rig_add_bias(job, TINY_TURN_END, number == 6 ? 30 : 6);
    }
    return job;
}

struct fixture {
    void *directory;
    bool has_windows;
    bool has_state;
    struct rig *alone; /* ran each job by itself with no cache, under the job's number as handle */
};

static int set_up_model(void **state, int (*write_model)(void **)) {
    struct fixture *fixture = memory_new(1, sizeof *fixture);
    fixture->has_windows = write_model == rig_write_windowed_model;
    fixture->has_state = write_model == rig_write_hybrid_model;
    write_model(&fixture->directory);
    fixture->alone =
        rig_start(fixture->directory, (struct rig_settings){.spans = 1, .no_prefix_caching = true});
    for (int number = 0; number < JOB_COUNT; number++) {
        rig_run(fixture->alone, varied_job(number));
    }
    *state = fixture;
    return 0;
}

static int set_up(void **state) {
    return set_up_model(state, rig_write_model);
}

static int set_up_with_windows(void **state) {
    return set_up_model(state, rig_write_windowed_model);
}

static int set_up_with_state(void **state) {
    return set_up_model(state, rig_write_hybrid_model);
}

/* With windows, a small pool holds as long a sequence as without, but only if they are released. */
static struct rig *start(const struct fixture *fixture, struct rig_settings settings) {
    if (fixture->has_windows && settings.block_count > 0) {
        settings.rows = RIG_BLOCK_SIZE;
        settings.block_count += 2 * (RIG_WINDOW_BLOCKS + 2);
    }
    if (fixture->has_state && settings.block_count > 0) {
        settings.block_count += 3 * RIG_STATE_BLOCKS;
    }
    return rig_start(fixture->directory, settings);
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    rig_stop(fixture->alone);
    folder_tear_down(&fixture->directory);
    free(fixture);
    return 0;
}

static void test_the_jobs_end_in_every_way_and_choices_differ(void **state) {
    const struct rig *alone = ((struct fixture *)*state)->alone;
    int by_length = 0;
    int by_string = 0;
    int by_token = 0;
    for (int number = 0; number < JOB_COUNT; number++) {
        for (int i = 0; i < MAX_RIG_CHOICES; i++) {
            const struct answer *answer = &alone->outcomes[number]->answers[i];
            by_length += answer->finish == FINISH_LENGTH;
            by_string += answer->stop_string.length > 0;
            by_token += answer->finish == FINISH_STOP && answer->stop_string.length == 0;
        }
    }
    assert_true(by_length > 0 && by_string > 0 && by_token > 0);
    assert_string_not_equal(alone->outcomes[3]->answers[0].text.data,
                            alone->outcomes[3]->answers[1].text.data);
    assert_int_equal(alone->stats.cached_tokens, 0);
    assert_int_equal(alone->mirror.event_count, 0);
}

/* Runs all the jobs at once, twice over and at both priorities, in each call order. Returns the last figures.
 */
static struct engine_stats assert_same_as_alone(const struct fixture *fixture, struct rig_settings settings) {
    struct engine_stats stats = {0};
    settings.gated = true;
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        settings.overlaps_steps = overlaps;
        struct rig *rig = start(fixture, settings);
        for (int i = 0; i < 2 * JOB_COUNT; i++) {
            struct job *job = varied_job(i % JOB_COUNT);
            job->priority = i % 3 == 0 ? PRIORITY_BATCH : PRIORITY_INTERACTIVE;
            rig_submit(rig, job);
        }
        rig_open_gate(rig);
        for (int i = 0; i < 2 * JOB_COUNT; i++) {
            assert_same_answers(rig_await(rig, rig->outcomes[i]), fixture->alone->outcomes[i % JOB_COUNT]);
        }
        rig_await_idle(rig);
        stats = rig->stats;
        assert_int_equal(stats.prompt_tokens, 2 * fixture->alone->stats.prompt_tokens);
        assert_int_equal(stats.output_tokens, 2 * fixture->alone->stats.output_tokens);
        rig_stop(rig);
    }
    return stats;
}

static void test_batched(void **state) {
    assert_same_as_alone(*state, (struct rig_settings){.no_prefix_caching = true});
}

static void test_chunked(void **state) {
    assert_same_as_alone(*state, (struct rig_settings){.rows = 7, .spans = 4, .no_prefix_caching = true});
}

static void test_cached(void **state) {
    assert_true(assert_same_as_alone(*state, (struct rig_settings){0}).cached_tokens > 0);
}

static void test_with_more_choices_than_spans(void **state) {
    assert_same_as_alone(*state, (struct rig_settings){.spans = 2});
}

static void test_preempted(void **state) {
    assert_true(assert_same_as_alone(*state, (struct rig_settings){.block_count = 9}).preemptions > 0);
    struct rig_settings uncached = {.rows = 40, .block_count = 9, .no_prefix_caching = true};
    assert_true(assert_same_as_alone(*state, uncached).preemptions > 0);
}

static void test_batched_with_drafts(void **state) {
    assert_same_as_alone(*state, (struct rig_settings){.block_count = 9, .speculative_tokens = 8});
}

static void test_with_drafts(void **state) {
    const struct fixture *fixture = *state;
    struct rig *plain = rig_start(fixture->directory, (struct rig_settings){0});
    test_batched_with_drafts(state);
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct rig_settings settings = {.speculative_tokens = 8, .overlaps_steps = overlaps};
        struct rig *rig = rig_start(fixture->directory, settings);
        for (int number = 0; number < JOB_COUNT; number++) {
            assert_same_answers(rig_run(rig, varied_job(number)), fixture->alone->outcomes[number]);
        }
        assert_same_answers(rig_run(rig, rig_repetitive_job()), rig_run(plain, rig_repetitive_job()));
        assert_in_range(rig->stats.kept_tokens, 10, rig->stats.drafted_tokens - 1);
        rig_stop(rig);
    }
    rig_stop(plain);
}

/* Sampled, nearly always the same letter, and ended by a token that is banned at first. */
static struct job *job_without_penalties(void) {
    struct job *job = rig_job(0, 40, 200);
    job->sampling.temperature = 1;
    job->stopping.min_tokens = 70;
    tokens_push(&job->stopping.end_tokens, TINY_TURN_END);
    bans_add_run(&job->bans, &(int32_t){TINY_FIRST_BYTE + 'b'}, 1, false);
    rig_add_bias(job, TINY_FIRST_BYTE + 'a', 12);
    rig_add_bias(job, TINY_FIRST_BYTE + 'b', 50);
    rig_add_bias(job, TINY_TURN_END, 40);
    return job;
}

static void test_a_whole_draft_is_verified_in_one_launch(void **state) {
    const struct fixture *fixture = *state;
    struct rig *plain = rig_start(fixture->directory, (struct rig_settings){0});
    struct rig *rig = rig_start(fixture->directory, (struct rig_settings){.speculative_tokens = 8});
    assert_same_answers(rig_run(rig, job_without_penalties()), rig_run(plain, job_without_penalties()));
    rig_await_idle(rig);
    assert_int_equal(rig->stats.output_tokens, 71);
    assert_true(rig->stats.kept_tokens >= 10);
    assert_int_equal(rig->gate.step_count, rig->stats.output_tokens - rig->stats.kept_tokens);
    rig_stop(rig);
    rig_stop(plain);
}

/* Mostly one letter, so that drafts are right for a while. The last job has a penalty, and the others none.
 */
static struct job *two_letter_job(int number) {
    struct job *job = rig_job(number, 20, 60);
    job->choice_count = 2;
    job->sampling.temperature = 100;
    job->sampling.seed = number;
    job->sampling.presence_penalty = number == 3 ? 1 : 0;
    job->stopping.min_tokens = 25;
    tokens_append(&job->bans.allowed, (int32_t[]){TINY_FIRST_BYTE + 'a', TINY_FIRST_BYTE + 'b'}, 2);
    rig_add_bias(job, TINY_FIRST_BYTE + 'a', 200);
    rig_add_stop_string(job, number % 2 ? "baaa" : "aaaaaaaaaaaaab");
    return job;
}

static void test_drafts_that_miss_or_run_past_a_stop_string_change_no_choice(void **state) {
    const struct fixture *fixture = *state;
    struct rig *plain = rig_start(fixture->directory, (struct rig_settings){0});
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct rig_settings settings = {.spans = 32, .speculative_tokens = 8, .overlaps_steps = overlaps};
        struct rig *rig = rig_start(fixture->directory, settings);
        int stopped = 0;
        for (int number = 0; number < 4; number++) {
            rig_submit(rig, two_letter_job(number));
            rig_submit(rig, two_letter_job(3 - number));
            const struct outcome *outcome = rig_await(rig, rig->outcomes[2 * number]);
            assert_same_answers(outcome, rig_run(plain, two_letter_job(number)));
            assert_same_answers(rig_await(rig, rig->outcomes[2 * number + 1]),
                                rig_run(plain, two_letter_job(3 - number)));
            stopped += outcome->answers[0].stop_string.length > 0;
        }
        rig_await_idle(rig);
        assert_true(stopped > 0);
        assert_in_range(rig->stats.kept_tokens, 10, rig->stats.drafted_tokens - 1);
        rig_stop(rig);
    }
    rig_stop(plain);
}

static void test_swapped(void **state) {
    static const int host_blocks[] = {1, 5, 100};
    for (size_t i = 0; i < COUNT_OF(host_blocks); i++) {
        struct rig_settings settings = {.block_count = 9, .host_blocks = host_blocks[i]};
        assert_true(assert_same_as_alone(*state, settings).preemptions > 0);
    }
}

static void test_preempted_by_an_interactive_job(void **state) {
    const struct fixture *fixture = *state;
    for (int round = 0; round < 4; round++) {
        struct rig_settings settings = {.spans = 1,
                                        .block_count = 7,
                                        .host_blocks = round / 2 * 10,
                                        .overlaps_steps = round % 2,
                                        .gated = true};
        struct rig *rig = rig_start(fixture->directory, settings);
        struct job *job = varied_job(4);
        job->priority = PRIORITY_BATCH;
        struct outcome *batch = rig_submit(rig, job);
        rig_allow_steps(rig, 3);
        while (batch->answers[0].tokens.count < 3) {
            rig_read_report(rig);
        }
        struct outcome *interactive = rig_submit(rig, varied_job(3));
        rig_open_gate(rig);
        assert_same_answers(rig_await(rig, interactive), fixture->alone->outcomes[3]);
        assert_false(batch->ended);
        assert_same_answers(rig_await(rig, batch), fixture->alone->outcomes[4]);
        assert_int_equal(rig->stats.preemptions, 1);
        rig_stop(rig);
    }
}

/* What is left of the transcript after its first `count` outputs. */
static const char *transcript_after(const struct answer *answer, size_t count) {
    const char *rest = buffer_text(&answer->transcript);
    for (size_t i = 0; i < count && *rest; i++) {
        rest = strchr(rest, '\n') + 1;
    }
    return rest;
}

/* Continues a job of which each choice has sent up to `cut` outputs. False if that leaves nothing to do. */
static bool assert_continues(struct rig *rig, int number, const struct outcome *whole, size_t cut) {
    struct job *job = varied_job(number);
    job->progress = memory_new(job->choice_count, sizeof *job->progress);
    size_t prompt_outputs = job_wants_prompt_logprobs(job) ? job->prompt.count - 1 : 0;
    size_t sampled = cut - MIN(cut, prompt_outputs);
    bool unfinished = false;
    for (int i = 0; i < job->choice_count; i++) {
        const struct tokens *tokens = &whole->answers[i].tokens;
        tokens_append(&job->progress[i].tokens, tokens->ids, MIN(sampled, tokens->count));
        job->progress[i].prompt_tokens = 1 + MIN(cut, prompt_outputs);
        job->progress[i].finished = sampled >= tokens->count;
        unfinished |= !job->progress[i].finished;
    }
    if (!unfinished) {
        job_free(job);
        return false;
    }
    const struct outcome *continued = rig_run(rig, job);
    for (int i = 0; i < MAX_RIG_CHOICES; i++) {
        const struct answer *answer = &whole->answers[i];
        assert_string_equal(buffer_text(&continued->answers[i].transcript), transcript_after(answer, cut));
    }
    return true;
}

static void test_replayed_from_every_cut(void **state) {
    const struct fixture *fixture = *state;
    for (int number = 0; number < JOB_COUNT; number++) {
        struct rig_settings settings = {.overlaps_steps = number % 2, .no_prefix_caching = number % 3 == 0};
        struct rig *rig = rig_start(fixture->directory, settings);
        size_t cut = 0;
        while (assert_continues(rig, number, fixture->alone->outcomes[number], cut)) {
            cut++;
        }
        assert_true(cut > 12);
        rig_stop(rig);
    }
}

static void test_beside_a_job_that_is_withdrawn_in_mid_step(void **state) {
    const struct fixture *fixture = *state;
    for (size_t steps = 0; steps < 20; steps++) {
        struct rig *rig =
            rig_start(fixture->directory, (struct rig_settings){.overlaps_steps = steps % 3, .gated = true});
        struct outcome *withdrawn = rig_submit(rig, varied_job(steps % 5));
        struct outcome *kept = rig_submit(rig, varied_job(steps % JOB_COUNT));
        rig_allow_steps(rig, steps);
        while (withdrawn->answers[0].tokens.count < steps) {
            rig_read_report(rig);
        }
        engine_withdraw(rig->engine, withdrawn->handle);
        rig_open_gate(rig);
        assert_same_answers(rig_await(rig, kept), fixture->alone->outcomes[steps % JOB_COUNT]);
        rig_await_idle(rig);
        assert_in_range(withdrawn->answers[0].tokens.count, steps, steps + 1);

        /* What it left in the cache is sound. */
        assert_same_answers(rig_run(rig, varied_job(steps % 5)), fixture->alone->outcomes[steps % 5]);
        rig_stop(rig);
    }
}

static void test_beside_a_job_that_is_withdrawn_while_it_reports_prompt_logprobs(void **state) {
    const struct fixture *fixture = *state;
    struct rig_settings settings = {.spans = 8, .overlaps_steps = true, .gated = true};
    struct rig *rig = rig_start(fixture->directory, settings);
    struct outcome *withdrawn = rig_submit(rig, varied_job(5));
    rig_allow_steps(rig, 2);
    while (withdrawn->answers[0].transcript.length == 0) {
        rig_read_report(rig);
    }
    engine_withdraw(rig->engine, withdrawn->handle);
    struct outcome *kept = rig_submit(rig, varied_job(7));
    rig_open_gate(rig);
    assert_same_answers(rig_await(rig, kept), fixture->alone->outcomes[7]);
    rig_await_idle(rig);
    assert_int_equal(withdrawn->answers[0].tokens.count, 0);
    rig_stop(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_jobs_end_in_every_way_and_choices_differ),
        cmocka_unit_test(test_batched),
        cmocka_unit_test(test_chunked),
        cmocka_unit_test(test_cached),
        cmocka_unit_test(test_with_more_choices_than_spans),
        cmocka_unit_test(test_preempted),
        cmocka_unit_test(test_with_drafts),
        cmocka_unit_test(test_a_whole_draft_is_verified_in_one_launch),
        cmocka_unit_test(test_drafts_that_miss_or_run_past_a_stop_string_change_no_choice),
        cmocka_unit_test(test_swapped),
        cmocka_unit_test(test_preempted_by_an_interactive_job),
        cmocka_unit_test(test_replayed_from_every_cut),
        cmocka_unit_test(test_beside_a_job_that_is_withdrawn_in_mid_step),
        cmocka_unit_test(test_beside_a_job_that_is_withdrawn_while_it_reports_prompt_logprobs),
    };
    const struct CMUnitTest with_windows[] = {
        cmocka_unit_test(test_batched),
        cmocka_unit_test(test_chunked),
        cmocka_unit_test(test_cached),
        cmocka_unit_test(test_preempted),
        cmocka_unit_test(test_with_drafts),
        cmocka_unit_test(test_drafts_that_miss_or_run_past_a_stop_string_change_no_choice),
        cmocka_unit_test(test_swapped),
        cmocka_unit_test(test_replayed_from_every_cut),
    };
    const struct CMUnitTest with_state[] = {
        cmocka_unit_test(test_chunked),
        cmocka_unit_test(test_cached),
        cmocka_unit_test(test_batched_with_drafts),
        cmocka_unit_test(test_replayed_from_every_cut),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down) +
           cmocka_run_group_tests(with_state, set_up_with_state, tear_down) +
           cmocka_run_group_tests(with_windows, set_up_with_windows, tear_down);
}
