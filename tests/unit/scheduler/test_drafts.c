#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "scheduler/ngram_proposer.h"
#include "tests/support/simulation.h"

static void push_run(struct tokens *tokens, int32_t first, int count) {
    for (int i = 0; i < count; i++) {
        tokens_push(tokens, first + i);
    }
}

static const struct draft *propose(struct sequence *sequence) {
    NGRAM_PROPOSER.propose(&NGRAM_PROPOSER, &sequence, 1, 10);
    return sequence->draft;
}

static float first_chance(const struct draft *draft) {
    return draft->length > 0 ? draft->chances[0] : 0;
}

static void the_draft_follows_the_longest_match(void **state) {
    (void)state;
    struct sequence sequence = {0};
    push_run(&sequence.tokens, 100, 20);
    propose(&sequence);
    assert_true(first_chance(sequence.draft) == 0);

    const int32_t rest[] = {7, 105, 8, 9, 103, 104, 105};
    tokens_append(&sequence.tokens, rest, sizeof rest / sizeof *rest);
    propose(&sequence);
    assert_int_equal(sequence.draft->tokens[0], 106);
    assert_int_equal(sequence.draft->tokens[5], 111);
    sequence.draft->free(sequence.draft);
    tokens_free(&sequence.tokens);
}

static void a_cycle_is_drafted_past_the_last_token(void **state) {
    (void)state;
    struct sequence sequence = {0};
    for (int i = 0; i < 3000; i++) {
        tokens_push(&sequence.tokens, i % 3);
        propose(&sequence);
    }
    for (int i = 0; i < 10; i++) {
        assert_int_equal(sequence.draft->tokens[i], i % 3);
    }
    assert_true(first_chance(sequence.draft) > 0.95);
    sequence.draft->free(sequence.draft);
    tokens_free(&sequence.tokens);
}

static void drafts_that_miss_are_trusted_less(void **state) {
    (void)state;
    struct sequence sequence = {0};
    float chances[40];
    for (int i = 0; i < 40; i++) {
        push_run(&sequence.tokens, 1, 3);
        propose(&sequence);
        chances[i] = first_chance(sequence.draft);
        tokens_push(&sequence.tokens, 100 + i);
    }
    assert_true(chances[1] > 0.4 && chances[39] < 0.1);
    sequence.draft->free(sequence.draft);
    tokens_free(&sequence.tokens);
}

/* Of the first step in which `count` sequences that have so far repeated one token all decode. */
static int drafted_rows_among(int count, int most_tokens) {
    struct simulation *simulation =
        simulation_new(&(struct simulation_settings){.block_count = 600,
                                                     .rows = 64,
                                                     .spans = 64,
                                                     .prefix_caching = true,
                                                     .speculation = {most_tokens, 4, &NGRAM_PROPOSER}});
    const int32_t prompt[9] = {0};
    simulation_add(simulation, prompt, 9, 1);
    simulation_finish(simulation);
    for (int i = 0; i < count; i++) {
        simulation_add(simulation, prompt, 9, 30);
    }
    const struct plan *plan = simulation_step(simulation);
    assert_int_equal(plan->chunk_count, count);
    int rows = plan->drafted_rows;
    simulation_finish(simulation);
    simulation_free(simulation);
    return rows;
}

static void drafts_back_off_under_load(void **state) {
    (void)state;
    assert_int_equal(drafted_rows_among(1, 2), 2);
    assert_int_equal(drafted_rows_among(1, 0), 0);
    assert_int_equal(drafted_rows_among(24, 2), 0);
}

/* The simulation checks every sample against its sequence's own tokens. */
static void drafts_change_no_sample_in_a_small_pool(void **state) {
    (void)state;
    for (int round = 0; round < 16; round++) {
        struct simulation *simulation = simulation_new(&(struct simulation_settings){
            .block_count = 20 + round * 3,
            .rows = 12 + round,
            .spans = 12,
            .overlaps_steps = round % 2,
            .prefix_caching = round % 3,
            .speculation = {6, 500, &NGRAM_PROPOSER},
        });
        for (int i = 0; i < 10; i++) {
            const int32_t prompt[] = {0, 1, 1, 0, i % 2, 1, 0, 1, 1};
            struct simulated_sequence *simulated = simulation_add(simulation, prompt, 3 + i % 7, 50 + i);
            simulated->seed = i % 3;
            simulated->sequence.samples_ahead = round >= 4 && (round >= 12 || i % 2);
            simulated->stop_length -= i % 4;
        }
        simulation_finish(simulation);
        assert_true(simulation->kept_drafts > 20);
        simulation_free(simulation);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_draft_follows_the_longest_match),
        cmocka_unit_test(a_cycle_is_drafted_past_the_last_token),
        cmocka_unit_test(drafts_that_miss_are_trusted_less),
        cmocka_unit_test(drafts_back_off_under_load),
        cmocka_unit_test(drafts_change_no_sample_in_a_small_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
