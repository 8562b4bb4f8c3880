#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"

static void test_a_long_prompt_comes_from_the_cache_the_second_and_third_time(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    const struct outcome *first = rig_run(rig, rig_job(1, 3000, 4));
    assert_int_equal(first->cached_tokens, 0);
    for (int i = 0; i < 2; i++) {
        const struct outcome *again = rig_run(rig, rig_job(1, 3000, 4));
        assert_same_answers(again, first);
        assert_int_equal(again->cached_tokens, 2992);
    }
    assert_int_equal(rig->stats.prompt_tokens, 3 * 3000);
    assert_int_equal(rig->stats.cached_tokens, 2 * 2992);
    assert_int_equal(rig->mirror.blocks.count, 2992 / RIG_BLOCK_SIZE);
    rig_stop(rig);
}

static void test_a_cached_prompt_that_exactly_fills_its_blocks_gets_the_same_answer(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    const struct outcome *first = rig_run(rig, rig_job(1, 2 * RIG_BLOCK_SIZE, 20));
    const struct outcome *again = rig_run(rig, rig_job(1, 2 * RIG_BLOCK_SIZE, 20));
    assert_same_answers(again, first);
    assert_int_equal(again->cached_tokens, RIG_BLOCK_SIZE);
    rig_stop(rig);
}

static void
test_a_prompt_that_fills_the_context_and_the_pool_but_for_one_token_gets_that_token(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){.positions = 64, .block_count = 4});
    for (int i = 0; i < 2; i++) {
        const struct answer *answer = &rig_run(rig, rig_job(1, 63, 1))->answers[0];
        assert_int_equal(answer->tokens.count, 1);
        assert_int_equal(answer->finish, FINISH_LENGTH);
    }
    rig_stop(rig);
}

static void test_only_equal_salts_share_blocks(void **state) {
    static const struct {
        const char *salt;
        int cached_tokens;
    } runs[] = {{"", 0}, {"a", 0}, {"b", 0}, {"a", 32}, {"", 32}};
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        struct job *job = rig_job(1, 40, 1);
        buffer_append_text(&job->cache_salt, runs[i].salt);
        assert_int_equal(rig_run(rig, job)->cached_tokens, runs[i].cached_tokens);
    }
    rig_stop(rig);
}

static void test_what_choices_share_with_each_other_does_not_count_as_cached(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    struct job *job = rig_job(1, 70, 2);
    job->choice_count = MAX_RIG_CHOICES;
    const struct outcome *outcome = rig_submit(rig, job);
    while (rig->stats.output_tokens == 0) {
        rig_read_report(rig);
    }
    assert_int_equal(rig->stats.output_tokens, MAX_RIG_CHOICES);
    assert_int_equal(rig->stats.active_blocks, 4 + MAX_RIG_CHOICES);
    rig_await_idle(rig);
    assert_int_equal(outcome->cached_tokens, 0);
    assert_int_equal(rig->stats.prompt_tokens, 70);
    rig_stop(rig);
}

static void test_an_evicted_prompt_comes_back_from_the_host(void **state) {
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct rig *rig = rig_start(
            *state, (struct rig_settings){.block_count = 7, .host_blocks = 13, .overlaps_steps = overlaps});
        for (int i = 0; i < 9; i++) {
            const struct outcome *outcome = rig_run(rig, rig_job(i % 3, 100, 4));
            assert_same_answers(outcome, rig->outcomes[i % 3]);
            assert_int_equal(outcome->cached_tokens, i < 3 ? 0 : 96);
        }
        assert_int_equal(rig->mirror.blocks.count, 3 * 6);
        assert_int_equal(rig->mirror.tier_counts[CACHE_TIER_DEVICE], 6);
        rig_stop(rig);
    }
}

static void test_a_host_tier_that_cannot_work_is_refused(void **state) {
    static const struct {
        struct engine_settings settings;
        const char *cause;
    } cases[] = {{{false, 1 << 20}, "--no-enable-prefix-caching"}, {{true, 100}, "no room for one KV block"}};
    struct rig *rig = rig_start(*state, (struct rig_settings){0});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        assert_null(engine_start(rig->runner, rig->tokenizer, &cases[i].settings, rig->reports, &error));
        assert_non_null(strstr(error.message, cases[i].cause));
    }
    rig_stop(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_long_prompt_comes_from_the_cache_the_second_and_third_time),
        cmocka_unit_test(test_a_cached_prompt_that_exactly_fills_its_blocks_gets_the_same_answer),
        cmocka_unit_test(test_a_prompt_that_fills_the_context_and_the_pool_but_for_one_token_gets_that_token),
        cmocka_unit_test(test_only_equal_salts_share_blocks),
        cmocka_unit_test(test_what_choices_share_with_each_other_does_not_count_as_cached),
        cmocka_unit_test(test_an_evicted_prompt_comes_back_from_the_host),
        cmocka_unit_test(test_a_host_tier_that_cannot_work_is_refused),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
