#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"
#include "tests/support/tiny_model.h"

#define BYTE(byte) (TINY_FIRST_BYTE + (byte))

enum {
    WATER = TINY_FIRST_MERGE + 3
};

static int start(void **state, bool overlaps_steps) {
    void *directory = NULL;
    rig_write_model(&directory);
    *state = rig_start(directory, (struct rig_settings){.overlaps_steps = overlaps_steps});
    return folder_tear_down(&directory);
}

static int start_in_order(void **state) {
    return start(state, false);
}

static int start_overlapped(void **state) {
    return start(state, true);
}

static int stop(void **state) {
    rig_stop(*state);
    return 0;
}

/* A job that samples `token` whenever it may. */
static struct job *job_that_says(int32_t token, int max_tokens) {
    struct job *job = rig_job(1, 5, max_tokens);
    rig_add_bias(job, token, 100);
    return job;
}

static struct job *after_sending(struct job *job, const int32_t *tokens, size_t count) {
    job->progress = memory_new(1, sizeof *job->progress);
    tokens_append(&job->progress->tokens, tokens, count);
    return job;
}

static const struct answer *assert_answer(struct rig *rig, struct job *job, const char *text,
                                          size_t token_count, enum finish_reason finish) {
    const struct answer *answer = &rig_run(rig, job)->answers[0];
    assert_string_equal(buffer_text(&answer->text), text);
    assert_int_equal(answer->tokens.count, token_count);
    assert_int_equal(answer->finish, finish);
    return answer;
}

static void test_a_repeated_token_arrives_each_time_and_the_last_with_length(void **state) {
    assert_answer(*state, job_that_says(BYTE('x'), 2), "xx", 2, FINISH_LENGTH);
}

static void test_a_stop_string_cuts_the_text_and_overrides_length_and_a_stop_token(void **state) {
    struct job *job = job_that_says(WATER, 1);
    rig_add_stop_string(job, "ter");
    rig_add_stop_string(job, "at");
    assert_string_equal(assert_answer(*state, job, "w", 1, FINISH_STOP)->stop_string.data, "at");

    job = job_that_says(WATER, 9);
    rig_add_stop_string(job, "at");
    tokens_push(&job->stopping.stop_tokens, WATER);
    job->stopping.include_string = true;
    assert_int_equal(assert_answer(*state, job, "wat", 1, FINISH_STOP)->stop_token, -1);
}

static void test_a_stop_string_spans_tokens_and_held_text_is_released_at_the_finish(void **state) {
    struct job *job = job_that_says(WATER, 9);
    rig_add_stop_string(job, "erwaterw");
    assert_answer(*state, job, "wat", 3, FINISH_STOP);

    job = job_that_says(WATER, 2);
    rig_add_stop_string(job, "erwaterw");
    assert_answer(*state, job, "waterwater", 2, FINISH_LENGTH);
}

static void test_an_end_token_is_in_the_ids_but_never_in_the_text(void **state) {
    struct job *job = job_that_says(WATER, 1);
    tokens_push(&job->stopping.end_tokens, WATER);
    tokens_push(&job->stopping.stop_tokens, WATER);
    job->stopping.include_string = true;
    assert_int_equal(assert_answer(*state, job, "", 1, FINISH_STOP)->stop_token, -1);
}

static void test_a_stop_token_is_in_the_text_only_if_asked(void **state) {
    for (int include = 0; include <= 1; include++) {
        struct job *job = job_that_says(WATER, 9);
        tokens_push(&job->stopping.stop_tokens, WATER);
        job->stopping.include_string = include;
        assert_int_equal(assert_answer(*state, job, include ? "water" : "", 1, FINISH_STOP)->stop_token,
                         WATER);
    }
}

static void test_special_tokens_are_skipped_only_if_asked(void **state) {
    for (int skip = 0; skip <= 1; skip++) {
        struct job *job = job_that_says(TINY_TURN_END, 1);
        job->skip_special_tokens = skip;
        assert_answer(*state, job, skip ? "" : "<|im_end|>", 1, FINISH_LENGTH);
    }
}

static void test_nothing_stops_an_answer_within_min_tokens(void **state) {
    struct job *job = job_that_says(BYTE('\n'), 99);
    rig_add_stop_string(job, "\n");
    job->stopping.min_tokens = 50;
    char newlines[51] = {0};
    memset(newlines, '\n', 50);
    assert_answer(*state, job, newlines, 51, FINISH_STOP);

    job = job_that_says(BYTE('x'), 99);
    rig_add_bias(job, TINY_TURN_END, 300);
    rig_add_bias(job, WATER, 200);
    tokens_push(&job->stopping.end_tokens, TINY_TURN_END);
    tokens_push(&job->stopping.stop_tokens, WATER);
    job->stopping.min_tokens = 3;
    assert_answer(*state, job, "xxx", 4, FINISH_STOP);
}

static void test_a_character_that_is_never_completed_is_replaced_and_can_be_a_stop_string(void **state) {
    assert_answer(*state, job_that_says(BYTE(0xE2), 2), "\uFFFD\uFFFD", 2, FINISH_LENGTH);

    struct job *job = job_that_says(BYTE(0xE2), 1);
    rig_add_stop_string(job, "\uFFFD");
    assert_answer(*state, job, "", 1, FINISH_STOP);
}

static void test_replay_restores_held_text_and_half_a_character(void **state) {
    struct job *job = after_sending(job_that_says(WATER, 3), (int32_t[]){BYTE(' '), BYTE('E')}, 2);
    rig_add_stop_string(job, "END");
    assert_answer(*state, job, "Ewater", 1, FINISH_LENGTH);

    job = after_sending(job_that_says(BYTE('D'), 9), (int32_t[]){BYTE('E'), BYTE('N')}, 2);
    rig_add_stop_string(job, "END");
    assert_answer(*state, job, "", 1, FINISH_STOP);

    assert_answer(*state, after_sending(job_that_says(BYTE(0xA9), 2), (int32_t[]){BYTE(0xC3)}, 1), "é", 1,
                  FINISH_LENGTH);
}

static void test_tokens_that_this_worker_could_not_go_on_from_are_an_error(void **state) {
    static const int32_t sent[] = {WATER, WATER, WATER};
    struct job *jobs[] = {
        after_sending(job_that_says(WATER, 9), sent, 3),
        after_sending(job_that_says(WATER, 2), sent, 3),
        after_sending(job_that_says(WATER, 3), sent, 3),
        after_sending(job_that_says(WATER, 9), (int32_t[]){TINY_TOKENIZER_SIZE}, 1),
        after_sending(job_that_says(WATER, 9), (int32_t[]){-1}, 1),
    };
    rig_add_stop_string(jobs[0], "rw");
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const struct outcome *outcome = rig_run(*state, jobs[i]);
        assert_int_equal(outcome->error.code, ERROR_MODEL_CHANGED);
        assert_int_equal(outcome->answers[0].tokens.count, 0);
    }
}

static void test_a_job_that_can_sample_nothing_fails_alone(void **state) {
    struct outcome *neighbour = rig_submit(*state, rig_job(2, 20, 40));
    struct job *job = rig_job(1, 5, 9);
    job->choice_count = 3;
    job->stopping.min_tokens = 1;
    for (int32_t token = 0; token < TINY_TOKENIZER_SIZE; token++) {
        tokens_push(&job->stopping.stop_tokens, token);
    }
    assert_int_equal(rig_run(*state, job)->error.code, ERROR_INVALID_REQUEST);
    rig_await(*state, neighbour);
    assert_same_answers(neighbour, rig_run(*state, rig_job(2, 20, 40)));
    rig_await_idle(*state);
}

static void test_an_ignored_end_token_ends_nothing_and_is_not_sampled_within_min_tokens(void **state) {
    struct job *job = job_that_says(BYTE('x'), 4);
    rig_add_bias(job, WATER, 200);
    tokens_push(&job->stopping.end_tokens, WATER);
    job->stopping.ignore_end_tokens = true;
    job->stopping.min_tokens = 2;
    assert_answer(*state, job, "xxwaterwater", 4, FINISH_LENGTH);
}

static void test_a_hidden_stop_token_is_never_in_the_text(void **state) {
    struct job *job = job_that_says(WATER, 9);
    tokens_push(&job->stopping.stop_tokens, WATER);
    tokens_push(&job->stopping.hidden_tokens, WATER);
    job->stopping.include_string = true;
    assert_int_equal(assert_answer(*state, job, "", 1, FINISH_STOP)->stop_token, WATER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_repeated_token_arrives_each_time_and_the_last_with_length),
        cmocka_unit_test(test_a_stop_string_cuts_the_text_and_overrides_length_and_a_stop_token),
        cmocka_unit_test(test_a_stop_string_spans_tokens_and_held_text_is_released_at_the_finish),
        cmocka_unit_test(test_an_end_token_is_in_the_ids_but_never_in_the_text),
        cmocka_unit_test(test_a_stop_token_is_in_the_text_only_if_asked),
        cmocka_unit_test(test_special_tokens_are_skipped_only_if_asked),
        cmocka_unit_test(test_nothing_stops_an_answer_within_min_tokens),
        cmocka_unit_test(test_a_character_that_is_never_completed_is_replaced_and_can_be_a_stop_string),
        cmocka_unit_test(test_replay_restores_held_text_and_half_a_character),
        cmocka_unit_test(test_tokens_that_this_worker_could_not_go_on_from_are_an_error),
        cmocka_unit_test(test_a_job_that_can_sample_nothing_fails_alone),
        cmocka_unit_test(test_an_ignored_end_token_ends_nothing_and_is_not_sampled_within_min_tokens),
        cmocka_unit_test(test_a_hidden_stop_token_is_never_in_the_text),
    };
    return cmocka_run_group_tests_name("in order", tests, start_in_order, stop) +
           cmocka_run_group_tests_name("overlapped", tests, start_overlapped, stop);
}
