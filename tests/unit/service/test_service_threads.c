#include <semaphore.h>

#include "grammar/grammar.h"
#include "tests/support/service_rig.h"

static const char SAMPLED_JOB[] = "{'prompt': 'the water', 'max_tokens': 24, 'ignore_eos': true, 'n': 2,"
                                  "'frequency_penalty': 0.5, 'temprature': 1}";
static const char LONG_JOB[] = "{'prompt': 'x', 'ignore_eos': true}";

static void a_job_is_accepted_and_then_answered(void **state) {
    struct rig *rig = *state;
    struct reader reader = {0};
    submit(rig, &reader, SAMPLED_JOB);
    assert_int_equal(reader.accepted_place, 0);
    wait_for(&reader);
    assert_int_equal(reader.info.choice_count, 2);
    assert_int_equal(reader.info.seed, 7);
    assert_int_equal(reader.info.warning_count, 1);
    assert_true(reader.info.stream);
    assert_int_equal(reader.output_count, 48);

    wait_until_idle(rig);
    assert_int_equal(service_stats(rig->service).prompt_tokens, reader.info.prompt_tokens);
    assert_true(rig->event_count > 0);
    service_withdraw(rig->service, reader.handle);
    service_withdraw(rig->service, 0);
    reader_free(&reader);
}

static void jobs_keep_their_order_and_a_bad_one_fails_alone(void **state) {
    struct reader readers[20] = {0};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        submit(*state, &readers[i], i % 2 ? "{'prompt': [-1]}" : "{'prompt': 'x', 'max_tokens': 1}");
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        wait_for(&readers[i]);
        assert_int_equal(readers[i].accepted_place, i % 2 ? 0 : i / 2 + 1);
        assert_int_equal(readers[i].error.code, i % 2 ? ERROR_INVALID_REQUEST : ERROR_NONE);
        reader_free(&readers[i]);
    }
}

static void a_job_withdrawn_after_any_output_continues_exactly(void **state) {
    struct reader whole = {0};
    submit(*state, &whole, SAMPLED_JOB);
    wait_for(&whole);

    struct reader pieces = {.victim = &pieces};
    for (; pieces.withdraw_after <= whole.output_count; pieces.withdraw_after++) {
        submit(*state, &pieces, SAMPLED_JOB);
        wait_for(&pieces);
        assert_int_equal(pieces.output_count, pieces.withdraw_after);
    }
    assert_same_answer(&whole, &pieces);
    reader_free(&whole);
    reader_free(&pieces);
}

static void replayed_tokens_outside_the_vocabulary_fail_the_job(void **state) {
    struct reader reader = {.output_count = 1};
    tokens_push(&reader.choices[0].tokens, TINY_TOKENIZER_SIZE);
    submit(*state, &reader, SAMPLED_JOB);
    wait_for(&reader);
    assert_int_equal(reader.error.code, ERROR_MODEL_CHANGED);
    reader_free(&reader);
}

static void random_withdrawals_disturb_no_other_job(void **state) {
    struct reader readers[60] = {0};
    unsigned short random[3] = {4, 5, 6};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        /* Every third job is left alone. */
        if (i > 1) {
            size_t victim = (size_t)nrand48(random) % i;
            readers[i].victim = victim % 3 ? &readers[victim] : NULL;
            readers[i].withdraw_after = (int)(nrand48(random) % 8);
        }
        submit(*state, &readers[i], SAMPLED_JOB);
        if (i % 6 == 1) {
            withdraw(&readers[i]);
        }
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        wait_for(&readers[i]);
        if (i % 3 == 0) {
            assert_same_answer(&readers[0], &readers[i]);
        }
    }
    wait_until_idle(*state);
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        reader_free(&readers[i]);
    }
}

static void freeing_the_service_drops_jobs_at_every_stage(void **state) {
    struct rig *rig = *state;
    struct reader readers[8] = {0};
    submit(rig, &readers[0], LONG_JOB);
    while (readers[0].output_count == 0) {
        turn(rig);
    }
    for (size_t i = 1; i < COUNT_OF(readers); i++) {
        submit(rig, &readers[i], LONG_JOB);
    }
    service_free(rig->service);
    rig->service = NULL;
    assert_int_equal(rig->accepted_count, 1);
    reader_free(&readers[0]);
}

static bool fail_to_wait(struct backend *backend, struct sample_result *results, struct error *error) {
    (void)backend;
    (void)results;
    return error_set(error, ERROR_INTERNAL, "the device is gone");
}

static void a_failed_device_is_reported(void **state) {
    struct rig *rig = *state;
    struct reader reader = {0};
    rig->ops.wait = fail_to_wait;
    submit(rig, &reader, LONG_JOB);
    while (rig->failure_count == 0) {
        turn(rig);
    }
    job_text_assert_error(&rig->failure, ERROR_INTERNAL, "the device is gone");
}

/* A back end's operations take no context of the test's. */
static sem_t device_release;

static bool hang_in_wait(struct backend *backend, struct sample_result *results, struct error *error) {
    sem_wait(&device_release);
    return fail_to_wait(backend, results, error);
}

static void a_stuck_step_is_a_failure_and_the_jobs_behind_it_are_counted(void **state) {
    struct rig *rig = *state;
    struct error error;
    service_free(rig->service);
    sem_init(&device_release, 0, 0);
    rig->ops.wait = hang_in_wait;
    rig->served.settings.watchdog_s = 1;
    rig->service = service_new(rig->loop, &rig->served.settings, &error);

    struct reader readers[2] = {0};
    submit(rig, &readers[0], LONG_JOB);
    while (rig->failure_count == 0) {
        turn(rig);
    }
    readers[1].priority = PRIORITY_BATCH;
    submit(rig, &readers[1], LONG_JOB);
    struct engine_stats while_preparing = service_stats(rig->service);
    while (rig->accepted_count < 2) {
        turn(rig);
    }
    sem_post(&device_release);
    assert_int_equal(while_preparing.unstarted_jobs[PRIORITY_INTERACTIVE], 0);
    assert_int_equal(while_preparing.unstarted_jobs[PRIORITY_BATCH], 1);
    assert_int_equal(service_stats(rig->service).unstarted_jobs[PRIORITY_BATCH], 1);
    assert_int_equal(service_stats(rig->service).unstarted_jobs[PRIORITY_INTERACTIVE], 0);
    assert_int_equal(rig->failure_count, 1);
    job_text_assert_error(&rig->failure, ERROR_INTERNAL, "one step for more than 1 s");
}

static sem_t compile_begun;
static sem_t compile_release;
static sem_t encode_release;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker puts the wrapper in the place of the real one. */
__typeof__(grammar_compile) __real_grammar_compile, __wrap_grammar_compile;

struct grammar *__wrap_grammar_compile(struct grammar_cache *cache, const json_t *source,
                                       struct error *error) {
    sem_post(&compile_begun);
    sem_wait(&compile_release);
    return __real_grammar_compile(cache, source, error);
}

__typeof__(tokenizer_encode) __real_tokenizer_encode, __wrap_tokenizer_encode;

bool __wrap_tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *out,
                             const struct encoding *encoding, struct error *error) {
    if (strcmp(encoding->text, "slow") == 0) {
        sem_wait(&encode_release);
    }
    return __real_tokenizer_encode(tokenizer, out, encoding, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void nothing(void *context) {
    (void)context;
}

static void wait_for_a_compilation(struct rig *rig) {
    struct watch *tick = watch_interval(rig->loop, 1, nothing, NULL);
    while (sem_trywait(&compile_begun) != 0) {
        turn(rig);
    }
    watch_free(tick);
}

static void a_grammar_that_is_being_compiled_holds_up_no_other_job(void **state) {
    static const char known_job[] = "{'prompt': 'x', 'structured_outputs': {'regex': 'a{3}'}}";
    struct rig *rig = *state;
    sem_init(&compile_begun, 0, 0);
    sem_init(&compile_release, 0, 1);
    struct reader first = {0};
    submit(rig, &first, known_job);
    wait_for(&first);
    assert_int_equal(sem_trywait(&compile_begun), 0);

    struct reader slow = {0};
    submit(rig, &slow, "{'prompt': 'x', 'structured_outputs': {'regex': 'b{3}'}}");
    wait_for_a_compilation(rig);

    struct reader plain = {0};
    struct reader known = {0};
    submit(rig, &plain, SAMPLED_JOB);
    submit(rig, &known, known_job);
    wait_for(&plain);
    wait_for(&known);
    sem_post(&compile_release);
    wait_for(&slow);

    struct reader *in_order[] = {&first, &plain, &known, &slow};
    for (size_t i = 0; i < COUNT_OF(in_order); i++) {
        assert_int_equal(in_order[i]->accepted_place, i + 1);
        assert_int_equal(in_order[i]->error.code, ERROR_NONE);
        reader_free(in_order[i]);
    }
}

static void batch_prompts_and_grammars_hold_up_no_interactive_job(void **state) {
    struct rig *rig = *state;
    sem_init(&compile_begun, 0, 0);
    sem_init(&compile_release, 0, 0);
    sem_init(&encode_release, 0, 0);
    struct reader readers[4] = {{.priority = PRIORITY_BATCH}, {.priority = PRIORITY_BATCH}};
    submit(rig, &readers[0], "{'prompt': 'x', 'structured_outputs': {'regex': 'a{3}'}}");
    wait_for_a_compilation(rig);
    submit(rig, &readers[1], "{'prompt': 'slow', 'max_tokens': 1}");

    submit(rig, &readers[2], SAMPLED_JOB);
    wait_for(&readers[2]);
    submit(rig, &readers[3], "{'prompt': 'x', 'structured_outputs': {'regex': 'b{3}'}}");
    wait_for_a_compilation(rig);

    sem_post(&encode_release);
    sem_post(&compile_release);
    sem_post(&compile_release);
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        wait_for(&readers[i]);
        assert_int_equal(readers[i].error.code, ERROR_NONE);
        reader_free(&readers[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_job_is_accepted_and_then_answered, set_up, tear_down),
        cmocka_unit_test_setup_teardown(jobs_keep_their_order_and_a_bad_one_fails_alone, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_job_withdrawn_after_any_output_continues_exactly, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(replayed_tokens_outside_the_vocabulary_fail_the_job, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(random_withdrawals_disturb_no_other_job, set_up, tear_down),
        cmocka_unit_test_setup_teardown(freeing_the_service_drops_jobs_at_every_stage, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failed_device_is_reported, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stuck_step_is_a_failure_and_the_jobs_behind_it_are_counted, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_grammar_that_is_being_compiled_holds_up_no_other_job, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(batch_prompts_and_grammars_hold_up_no_interactive_job, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
