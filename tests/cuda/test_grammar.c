/* Answers under a grammar, whose mask changes with every token. Runs on a GPU too. */
#include <string.h>

#include "grammar/grammar.h"
#include "tests/cuda/subjects.h"
#include "tests/support/engine_rig.h"
#include "tests/support/tiny_model.h"

enum {
    JOB_COUNT = 6
};

/* Every third has no grammar. */
static struct job *job_of(int number, struct grammar *grammar) {
    struct job *job = rig_job(number, 3 + number, 12);
    job->sampling.temperature = 1.5F;
    job->sampling.seed = number;
    job->constraints.grammar = number % 3 ? grammar_retain(grammar) : NULL;
    return job;
}

static void assert_fits(const struct answer *answer) {
    const char *text = buffer_text(&answer->text);
    size_t digits = strspn(text, "0123456789");
    assert_int_equal(answer->finish, FINISH_STOP);
    assert_in_range(digits, 2, 5);
    assert_string_equal(text + digits, "-water");
}

static void guided_answers_fit_and_are_the_same_in_a_crowd(void **state) {
    struct backend *backend = backend_rig_open(&BF16, 0).backend;
    struct rig *rig = rig_start(
        *state, (struct rig_settings){.backend = backend, .overlaps_steps = backend->overlaps_steps});
    struct grammar_cache *cache = grammar_cache_new(rig->tokenizer, TINY_TOKENIZER_SIZE);
    json_t *source = json_pack("{ss}", "regex", "[0-9]{2,5}-water");
    struct grammar *grammar = grammar_compile(cache, source, &(struct error){0});
    assert_non_null(grammar);
    for (int number = 0; number < JOB_COUNT; number++) {
        rig_submit(rig, job_of(number, grammar));
    }
    rig_await_idle(rig);
    for (int number = 0; number < JOB_COUNT; number++) {
        const struct outcome *alone = rig_run(rig, job_of(number, grammar));
        assert_same_answers(rig->outcomes[number], alone);
        if (number % 3) {
            assert_fits(&alone->answers[0]);
        }
    }
    rig_await_idle(rig);
    grammar_release(grammar);
    grammar_cache_free(cache);
    json_decref(source);
    rig_stop(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(guided_answers_fit_and_are_the_same_in_a_crowd)};
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
