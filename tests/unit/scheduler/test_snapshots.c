/* Recurrent state: where snapshots are taken, and which prefix hits they give. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "scheduler/ngram_proposer.h"
#include "tests/support/simulation.h"

enum {
    STATE = 8, /* blocks */
    MAX_PROMPT = 400,
    ROOMY = 2000,
    REWRITTEN = 8, /* tokens at a prompt's end, before which it has its last snapshot */
};

static struct simulation_settings settings_for(int block_count) {
    return (struct simulation_settings){.block_count = block_count,
                                        .rows = 64,
                                        .spans = 16,
                                        .overlaps_steps = true,
                                        .prefix_caching = true,
                                        .state_blocks = STATE};
}

static struct simulation *simulate(int block_count, int host_blocks) {
    struct simulation_settings settings = settings_for(block_count);
    settings.host_slots = host_blocks;
    return simulation_new(&settings);
}

/* Returns how many tokens came from the cache. */
static int run_next_turn(struct simulation *simulation, const struct sequence *turn) {
    const struct sequence *next =
        &simulation_add(simulation, turn->tokens.ids, (int)turn->tokens.count, 1)->sequence;
    simulation_finish(simulation);
    return next->cached_tokens;
}

/* With a window too, since a snapshot is of no use without the one before it. */
static void test_the_next_turn_hits_with_the_answer_or_with_the_end_of_the_prompt_rewritten(void **state) {
    (void)state;
    for (int round = 0; round < 48; round++) {
        int length = 100 + round % 4;
        int answer = 40 + round / 4;
        struct simulation_settings settings = settings_for(ROOMY);
        settings.windows[0] = round % 3 == 0 ? 5 : 0;
        settings.speculation = (struct speculation){round % 5 == 0 ? 4 : 0, 500, &NGRAM_PROPOSER};
        struct simulation *simulation = simulation_new(&settings);
        const struct sequence *turn = simulation_add_branch(simulation, 0, length, length, answer);
        simulation_finish(simulation);
        int lag = 2 * SIMULATED_BLOCK_SIZE + settings.speculation.most_tokens;
        assert_in_range(run_next_turn(simulation, turn), length + answer - lag, length + answer);
        assert_int_equal(simulation_run_branch(simulation, 0, length - REWRITTEN, 200), 92);
        simulation_free(simulation);
    }
}

static void test_snapshots_cost_a_prompt_one_step_and_an_answer_nothing(void **state) {
    (void)state;
    struct simulation *simulation = simulate(ROOMY, 0);
    simulation_add_branch(simulation, 0, 50, 50, 200);
    simulation_finish(simulation);
    assert_int_equal(simulation->step_count, 1 + 200);
    assert_int_equal(simulation->row_count, 50 + 199);
    simulation_free(simulation);
}

/* The pool has room for the first prompt, and for the second with four states. */
static void test_a_long_answer_keeps_one_snapshot_and_evicts_no_prefix(void **state) {
    (void)state;
    struct simulation *simulation = simulate(12 + STATE + 100 + 4 * STATE, 0);
    simulation_run_branch(simulation, 0, 49, 49);
    const struct sequence *turn = simulation_add_branch(simulation, 1, 21, 21, 378);
    simulation_finish(simulation);
    assert_int_equal(simulation_run_branch(simulation, 0, 49, 49), 40);
    assert_in_range(run_next_turn(simulation, turn), 392, 398);
    simulation_free(simulation);
}

static void test_in_a_crowded_pool_some_answers_have_snapshots(void **state) {
    (void)state;
    enum {
        RUNNING = 8,
        SPARE = 6
    };
    struct simulation *simulation = simulate(RUNNING * (STATE + 16) + SPARE * STATE, 0);
    for (int i = 0; i < RUNNING; i++) {
        simulation_add_branch(simulation, i, 3, 3, 100);
    }
    while (simulation->sequences[RUNNING - 1].sequence.length < 62) {
        simulation_step(simulation);
    }
    int hits = 0;
    for (int i = 0; i < RUNNING; i++) {
        struct sequence *sequence = &simulation->sequences[i].sequence;
        hits += block_table_find_hit(&sequence->table, simulation->pool, sequence->tokens.ids, 60,
                                     RESIDENCY_DEVICE) >= 13;
    }
    assert_in_range(hits, SPARE / 2, SPARE);
    simulation_finish(simulation);
    simulation_free(simulation);
}

static void test_a_system_prompt_hits_once_prompts_have_parted_there(void **state) {
    (void)state;
    struct simulation *simulation = simulate(ROOMY, 0);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(simulation_run_branch(simulation, 0, 42, 100), i < 2 ? 0 : 40);
    }
    simulation_free(simulation);
}

static void test_a_burst_computes_each_shared_prefix_once(void **state) {
    (void)state;
    struct simulation *simulation = simulate(ROOMY, 0);
    for (int i = 0; i < 9; i++) {
        int32_t prompt[141] = {100, [80] = 200 + i / 3, [120] = 300 + i};
        simulation_add(simulation, prompt, COUNT_OF(prompt), 1);
    }
    simulation_finish(simulation);
    assert_int_equal(simulation->row_count, 80 + 3 * 40 + 9 * 21);
    simulation_free(simulation);
}

static void test_choices_share_their_prompt_and_hold_up_no_other_job(void **state) {
    (void)state;
    struct simulation *simulation = simulate(ROOMY, 0);
    for (int i = 0; i < 4; i++) {
        simulation_add_branch(simulation, 0, 42, 42, 1);
    }
    const struct sequence *other = simulation_add_branch(simulation, 1, 5, 5, 10);
    simulation_step(simulation);
    assert_int_equal(other->computed, 5);
    simulation_finish(simulation);
    assert_int_equal(simulation->row_count, 32 + 4 * 10 + 5 + 9);
    simulation_free(simulation);
}

static void test_a_pool_full_of_running_sequences_keeps_the_snapshot_that_all_start_from(void **state) {
    (void)state;
    for (int block_count = 70; block_count < 130; block_count += 7) {
        struct simulation *simulation = simulate(block_count, 0);
        for (int i = 0; i < 40; i++) {
            simulation_add_branch(simulation, 0, 100, 108, 4 + i % 7 * 9);
        }
        simulation_finish(simulation);
        for (int i = 1; i < 40; i++) {
            assert_true(simulation->sequences[i].sequence.cached_tokens >= 100);
        }
        simulation_free(simulation);
    }
}

static void test_a_pool_with_room_for_one_state_runs_and_the_host_tier_keeps_its_snapshot(void **state) {
    (void)state;
    for (int host_blocks = 0; host_blocks <= 100; host_blocks += 100) {
        struct simulation *simulation = simulate(26 + STATE, host_blocks);
        simulation_run_branch(simulation, 0, 101, 101);
        simulation_run_branch(simulation, 1, 101, 101);
        assert_int_equal(simulation_run_branch(simulation, 0, 101, 101), host_blocks > 0 ? 92 : 0);
        simulation_free(simulation);
    }
}

static void test_a_sequence_that_loses_its_slot_goes_on_from_its_last_snapshot(void **state) {
    (void)state;
    for (int steps = 20; steps < 28; steps++) {
        struct simulation_settings settings = settings_for(ROOMY);
        settings.spans = 1;
        struct simulation *simulation = simulation_new(&settings);
        int computed = simulation_preempt_after(simulation, steps);
        const struct sequence *preempted = &simulation->sequences[0].sequence;
        assert_in_range(preempted->cached_tokens, computed - 2 * SIMULATED_BLOCK_SIZE + 1, computed);
        simulation_free(simulation);
    }
}

static void test_a_prompt_that_is_cut_stalls_no_sequence_that_decodes(void **state) {
    (void)state;
    struct simulation *simulation = simulate(ROOMY, 0);
    simulation_run_branch(simulation, 0, 20, 30);
    simulation_add_branch(simulation, 0, 20, MAX_PROMPT, 1);
    const struct sequence *later = simulation_add_branch(simulation, 1, 2, 2, 30);
    while (later->length == 2) {
        simulation_step(simulation);
    }
    for (int length = later->length; length < 32; length++) {
        assert_int_equal(later->length, length);
        simulation_step(simulation);
    }
    simulation_finish(simulation);
    simulation_free(simulation);
}

static void test_a_text_to_score_has_no_snapshot_unless_another_shares_it(void **state) {
    (void)state;
    struct simulation *simulation = simulate(ROOMY, 0);
    simulation_add_branch(simulation, 0, 50, 50, 1)->prompt_length = 0;
    simulation_finish(simulation);
    assert_int_equal(simulation->step_count, 1);
    simulation_add_branch(simulation, 1, 30, 50, 1)->prompt_length = 0;
    struct sequence *second = simulation_add_branch(simulation, 1, 30, 50, 1);
    second->prompt_length = 0;
    simulation_finish(simulation);
    assert_int_equal(second->cached_tokens, 28);
    simulation_free(simulation);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_next_turn_hits_with_the_answer_or_with_the_end_of_the_prompt_rewritten),
        cmocka_unit_test(test_snapshots_cost_a_prompt_one_step_and_an_answer_nothing),
        cmocka_unit_test(test_a_long_answer_keeps_one_snapshot_and_evicts_no_prefix),
        cmocka_unit_test(test_in_a_crowded_pool_some_answers_have_snapshots),
        cmocka_unit_test(test_a_system_prompt_hits_once_prompts_have_parted_there),
        cmocka_unit_test(test_a_burst_computes_each_shared_prefix_once),
        cmocka_unit_test(test_choices_share_their_prompt_and_hold_up_no_other_job),
        cmocka_unit_test(test_a_pool_full_of_running_sequences_keeps_the_snapshot_that_all_start_from),
        cmocka_unit_test(test_a_pool_with_room_for_one_state_runs_and_the_host_tier_keeps_its_snapshot),
        cmocka_unit_test(test_a_sequence_that_loses_its_slot_goes_on_from_its_last_snapshot),
        cmocka_unit_test(test_a_prompt_that_is_cut_stalls_no_sequence_that_decodes),
        cmocka_unit_test(test_a_text_to_score_has_no_snapshot_unless_another_shares_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
