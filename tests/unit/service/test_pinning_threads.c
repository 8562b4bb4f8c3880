/* A job that goes on under the profile of the worker that started it. */
#include "hub/directory_source.h"
#include "tests/support/service_rig.h"

static const char CHAT_JOB[] =
    "{'messages': [{'role': 'user', 'content': 'the water'}], 'n': 2, 'ignore_eos': true}";
static const char OTHER_TEMPLATE[] = "{{ messages[0].content }}{{ eos_token }}";

static void use_template(struct rig *rig, const char *text) {
    struct error error;
    struct chat_template *old = rig->served.chat;
    rig->served.settings.chat = rig->served.chat =
        chat_template_load(DIRECTORY_SOURCE(rig->served.directory), text, &error);
    restart(rig);
    chat_template_free(old);
}

static void use_defaults(struct rig *rig, const char *override) {
    rig->served.settings.generation_override = override;
    restart(rig);
}

/* The caller frees it. `changes` have ' for each ". */
static char *altered_profile(const struct rig *rig, const char *changes) {
    char *text = job_text(changes);
    json_t *profile = json_loads(service_profile(rig->service), 0, NULL);
    json_object_update_new(profile, json_loads(text, 0, NULL));
    char *altered = json_dumps(profile, 0);
    json_decref(profile);
    free(text);
    return altered;
}

static struct reader run(struct rig *rig, const char *job, const char *profile) {
    struct reader reader = {.profile = profile};
    submit(rig, &reader, job);
    wait_for(&reader);
    return reader;
}

static bool have_one_prompt(const struct reader *left, const struct reader *right) {
    return memcmp(&left->info.prompt, &right->info.prompt, sizeof left->info.prompt) == 0;
}

static void a_job_keeps_its_template_defaults_and_options(void **state) {
    struct rig *rig = *state;
    rig->served.settings.force_think = true;
    use_defaults(rig, "{\"temperature\": 0.7, \"top_p\": 0.93, \"top_k\": 40, \"min_p\": 0.01,"
                      "\"repetition_penalty\": 1.3, \"max_new_tokens\": 20}");
    char *profile = memory_copy_text(service_profile(rig->service));
    struct reader whole = run(rig, CHAT_JOB, NULL);
    assert_int_equal(whole.output_count, 40);
    struct reader pieces = {.victim = &pieces, .withdraw_after = 7};
    submit(rig, &pieces, CHAT_JOB);
    wait_for(&pieces);

    rig->served.settings.force_think = false;
    use_defaults(rig, "{\"do_sample\": false, \"max_new_tokens\": 2}");
    use_template(rig, OTHER_TEMPLATE);
    struct reader unpinned = run(rig, CHAT_JOB, NULL);
    assert_false(have_one_prompt(&whole, &unpinned));

    pieces.victim = NULL;
    pieces.profile = profile;
    submit(rig, &pieces, CHAT_JOB);
    wait_for(&pieces);
    assert_true(have_one_prompt(&whole, &pieces));
    assert_same_answer(&whole, &pieces);
    reader_free(&whole);
    reader_free(&pieces);
    reader_free(&unpinned);
    free(profile);
}

static void a_job_keeps_its_end_tokens(void **state) {
    static const char job[] = "{'prompt': 'x', 'max_tokens': 5, 'logit_bias': {'100': 100}}";
    struct rig *rig = *state;
    use_defaults(rig, "{\"eos_token_id\": 100}");
    char *profile = memory_copy_text(service_profile(rig->service));
    use_defaults(rig, NULL);
    struct reader pinned = run(rig, job, profile);
    struct reader unpinned = run(rig, job, NULL);
    assert_int_equal(pinned.output_count, 1);
    assert_int_equal(unpinned.output_count, 5);
    reader_free(&pinned);
    reader_free(&unpinned);
    free(profile);
}

static void a_default_length_is_that_of_the_first_workers_context(void **state) {
    static const char endless_job[] = "{'prompt': [5], 'ignore_eos': true}";
    char *smaller = altered_profile(*state, "{'max_length': 21}");
    char *larger = altered_profile(*state, "{'max_length': 1000}");
    struct reader readers[] = {
        run(*state, endless_job, smaller),
        run(*state, "{'prompt': [5], 'logit_bias': {'2': 100}}", larger),
        run(*state, endless_job, larger),
        run(*state, "{'prompt': [5], 'max_tokens': 500, 'ignore_eos': true}", larger),
    };
    const int counts[] = {20, 1, SERVED_CONTEXT - 2, SERVED_CONTEXT - 2};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        assert_int_equal(readers[i].output_count, counts[i]);
        assert_int_equal(readers[i].error.code, i < 2 ? ERROR_NONE : ERROR_MODEL_CHANGED);
        reader_free(&readers[i]);
    }
    free(smaller);
    free(larger);
}

static void a_profile_that_cannot_be_used_fails_its_job(void **state) {
    static const char *const changes[] = {
        "{'a_later_option': 1}",
        "{'max_length': 0}",
        "{'defaults': []}",
        "{'defaults': {'temperature': -1}}",
        "{'defaults': {'eos_token_id': 100000}}",
        "{'chat_template': {}}",
        "{'chat_template': {'special_tokens': {}, 'default': 1}}",
        "{'chat_template': {'special_tokens': {}, 'default': '{% if %}'}}",
    };
    assert_int_equal(run(*state, "{'prompt': 'x'}", "not JSON").error.code, ERROR_MODEL_CHANGED);
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        char *profile = altered_profile(*state, changes[i]);
        assert_int_equal(run(*state, "{'prompt': 'x'}", profile).error.code, ERROR_MODEL_CHANGED);
        free(profile);
    }
}

static void a_bad_job_under_the_workers_own_profile_is_the_jobs_fault(void **state) {
    struct rig *rig = *state;
    assert_int_equal(run(rig, "{'prompt': [-1]}", service_profile(rig->service)).error.code,
                     ERROR_INVALID_REQUEST);
}

static void more_profiles_than_are_cached_serve_both_priorities_at_once(void **state) {
    struct reader readers[40] = {0};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        char *changes = memory_format("{'max_length': %zu}", 2 + i / 2 % 10);
        char *profile = altered_profile(*state, changes);
        readers[i] =
            (struct reader){.profile = profile, .priority = i % 2 ? PRIORITY_BATCH : PRIORITY_INTERACTIVE};
        submit(*state, &readers[i], "{'prompt': [5], 'ignore_eos': true}");
        free(profile);
        free(changes);
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        wait_for(&readers[i]);
        assert_int_equal(readers[i].output_count, 1 + i / 2 % 10);
        reader_free(&readers[i]);
    }
}

static void latencies_count_from_a_jobs_arrival(void **state) {
    struct rig *rig = *state;
    struct reader reader = {.waited_ms = 5000};
    submit(rig, &reader, "{'prompt': 'x', 'max_tokens': 1}");
    wait_for(&reader);
    const struct job_totals *totals = service_totals(rig->service);
    const struct histogram *latencies[] = {&totals->queue_time, &totals->first_token, &totals->whole_time};
    for (size_t i = 0; i < COUNT_OF(latencies); i++) {
        assert_in_range((int64_t)latencies[i]->sum_s, 5, 5 + GIVE_UP_MS / 1000);
    }
    reader_free(&reader);
}

#define WITH_A_SERVICE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_A_SERVICE(a_job_keeps_its_template_defaults_and_options),
        WITH_A_SERVICE(a_job_keeps_its_end_tokens),
        WITH_A_SERVICE(a_default_length_is_that_of_the_first_workers_context),
        WITH_A_SERVICE(a_profile_that_cannot_be_used_fails_its_job),
        WITH_A_SERVICE(a_bad_job_under_the_workers_own_profile_is_the_jobs_fault),
        WITH_A_SERVICE(more_profiles_than_are_cached_serve_both_priorities_at_once),
        WITH_A_SERVICE(latencies_count_from_a_jobs_arrival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
