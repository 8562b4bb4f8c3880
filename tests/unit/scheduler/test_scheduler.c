#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "scheduler/ngram_proposer.h"
#include "tests/support/simulation.h"

enum {
    MAX_PROMPT = 160
};

static const int32_t ZEROS[MAX_PROMPT];

static struct simulation *simulate(int block_count, int rows, int spans, bool overlaps_steps) {
    return simulation_new(&(struct simulation_settings){block_count, rows, spans, overlaps_steps, true});
}

static void test_a_long_prompt_takes_only_the_rows_that_decoding_leaves(void **state) {
    (void)state;
    struct simulation *simulation = simulate(64, 8, 4, false);
    simulation_add_unique(simulation, 3, 20);
    simulation_step(simulation);
    simulation_add_unique(simulation, 20, 1);

    static const int chunk_rows[] = {7, 7, 6};
    for (int i = 0; i < 3; i++) {
        const struct batch *batch = &simulation_step(simulation)->batch;
        assert_int_equal(batch->span_count, 2);
        assert_int_equal(batch->spans[0].first_position, 3 + i);
        assert_int_equal(batch->spans[1].row_count, chunk_rows[i]);
        assert_int_equal(batch->output_count, i < 2 ? 1 : 2);
    }
    simulation_finish(simulation);
    simulation_free(simulation);
}

static void test_a_burst_on_one_cold_prefix_computes_it_once(void **state) {
    (void)state;
    for (int rows = 16; rows <= 64; rows += 48) {
        struct simulation *simulation = simulate(64, rows, 8, false);
        for (int i = 0; i < 8; i++) {
            int32_t prompt[42] = {[40] = 100 + i};
            simulation_add(simulation, prompt, COUNT_OF(prompt), 1);
        }
        simulation_finish(simulation);
        assert_int_equal(simulation->row_count, 40 + 8 * 2);
        assert_int_equal(simulation->step_count, howmany(simulation->row_count, rows));
        simulation_free(simulation);
    }
}

static void test_a_wholly_cached_prompt_computes_its_last_block_again(void **state) {
    (void)state;
    struct simulation *simulation = simulate(64, 64, 8, false);
    simulation_add(simulation, ZEROS, 12, 1);
    simulation_finish(simulation);
    struct simulated_sequence *again = simulation_add(simulation, ZEROS, 12, 6);
    simulation_add(simulation, ZEROS, 12, 6);
    assert_int_equal(simulation_step(simulation)->batch.row_count, 2 * SIMULATED_BLOCK_SIZE);
    assert_int_equal(again->sequence.cached_tokens, 12 - SIMULATED_BLOCK_SIZE);
    simulation_finish(simulation);
    simulation_free(simulation);
}

static void test_generated_tokens_are_cached_to_the_last_whole_block(void **state) {
    (void)state;
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct simulation *simulation = simulate(64, 64, 8, overlaps);
        const struct tokens *first_turn = &simulation_add_unique(simulation, 3, 14)->sequence.tokens;
        simulation_finish(simulation);
        struct simulated_sequence *next_turn =
            simulation_add(simulation, first_turn->ids, first_turn->count, 1);
        simulation_finish(simulation);
        assert_int_equal(next_turn->sequence.cached_tokens, 16);
        simulation_free(simulation);
    }
}

static void test_overlap_spends_a_step_on_a_stop_but_none_on_a_length(void **state) {
    (void)state;
    struct simulation *simulation = simulate(3, 8, 1, true);
    simulation_add_unique(simulation, 8, 5);
    simulation_add_unique(simulation, 8, 5);
    simulation_finish(simulation);
    assert_int_equal(simulation->step_count, 10);

    struct simulated_sequence *stopped = simulation_add_unique(simulation, 8, 5);
    stopped->stop_length = 8 + 3;
    simulation_finish(simulation);
    assert_int_equal(simulation->step_count, 10 + 4);
    assert_int_equal(stopped->sequence.tokens.count, 8 + 3);
    simulation_free(simulation);
}

static void test_the_newest_is_preempted_and_stays_out_until_the_oldest_ends(void **state) {
    (void)state;
    struct simulation *simulation = simulate(10, 64, 8, false);
    struct simulated_sequence *oldest = simulation_add_unique(simulation, 4, 37);
    struct simulated_sequence *newest = simulation_add_unique(simulation, 4, 37);
    while (oldest->live) {
        simulation_step(simulation);
    }
    assert_int_equal(simulation->step_count, 37);
    assert_int_equal(newest->sequence.state, SEQUENCE_WAITING);
    simulation_finish(simulation);
    assert_int_equal(scheduler_counts(simulation->scheduler).preemptions, 1);
    simulation_free(simulation);
}

static void test_a_sequence_does_not_start_only_to_be_preempted_at_once(void **state) {
    (void)state;
    struct simulation *simulation = simulate(4, 64, 8, false);
    simulation_add_unique(simulation, 8, 5);
    simulation_add_unique(simulation, 8, 5);
    simulation_finish(simulation);
    assert_int_equal(scheduler_counts(simulation->scheduler).preemptions, 0);
    simulation_free(simulation);
}

static void test_many_choices_that_each_need_the_whole_pool_finish_with_little_waste(void **state) {
    (void)state;
    enum {
        CHOICES = 128,
        PROMPT = 30,
        ANSWER = 51
    };
    for (int overlaps = 0; overlaps <= 1; overlaps++) {
        struct simulation *simulation = simulate(20, 32, 8, overlaps);
        for (int i = 0; i < CHOICES; i++) {
            simulation_add(simulation, ZEROS, PROMPT, ANSWER);
        }
        simulation_finish(simulation);
        assert_in_range(simulation->row_count, CHOICES * ANSWER / 2, 2 * CHOICES * ANSWER);
        simulation_free(simulation);
    }
}

static int pick(unsigned *seed, int low, int high) {
    return low + rand_r(seed) % (high - low + 1);
}

/* Starts as an earlier sequence did, perhaps into its answer, and perhaps goes on in its own way. */
static void add_random(struct simulation *simulation, unsigned *seed, int batch_quarters) {
    int blocks = cache_groups_longest(&simulation->groups, simulation->settings.block_count);
    int capacity = MIN(blocks * SIMULATED_BLOCK_SIZE, MAX_PROMPT);
    int length = pick(seed, 1, capacity / pick(seed, 1, 4));
    int32_t prompt[MAX_PROMPT];
    for (int i = 0; i < length; i++) {
        prompt[i] = pick(seed, 0, SIMULATED_VOCABULARY - 1);
    }
    if (simulation->sequence_count > 0 && pick(seed, 0, 3) > 0) {
        int earlier = pick(seed, MAX(0, simulation->sequence_count - 5), simulation->sequence_count - 1);
        const struct tokens *tokens = &simulation->sequences[earlier].sequence.tokens;
        memcpy(prompt, tokens->ids, MIN(length, (int)tokens->count) * sizeof *prompt);
    }
    simulation->priority = pick(seed, 0, 3) < batch_quarters ? PRIORITY_BATCH : PRIORITY_INTERACTIVE;
    int max_tokens = pick(seed, 1, capacity + 1 - length);
    for (int choices = pick(seed, 1, 3); choices > 0; choices--) {
        struct simulated_sequence *added = simulation_add(simulation, prompt, length, max_tokens);
        int stop_after = pick(seed, 1, 40);
        added->seed = pick(seed, 0, 1);
        added->stop_length = length + MIN(max_tokens, stop_after);
    }
}

static void withdraw_random(struct simulation *simulation, unsigned *seed) {
    struct simulated_sequence *chosen = &simulation->sequences[pick(seed, 0, simulation->sequence_count)];
    if (chosen->live) {
        simulation_remove(simulation, chosen);
    }
}

/* What the engine does between plans, for jobs with many choices. */
static void reorder_random(struct simulation *simulation, unsigned *seed) {
    int count = simulation->sequence_count;
    struct sequence *chosen = &simulation->sequences[pick(seed, MAX(count - 8, 0), count)].sequence;
    if (chosen->state == SEQUENCE_UNSCHEDULED || sequence_is_complete(chosen)) {
        return;
    }
    if (chosen->state == SEQUENCE_WAITING) {
        if (scheduler_has_rows(simulation->scheduler, chosen->priority)) {
            scheduler_start_early(simulation->scheduler, chosen);
        }
    } else if (pick(seed, 0, 1) == 0) {
        scheduler_preempt(simulation->scheduler, chosen);
    } else {
        scheduler_suspend(simulation->scheduler, chosen);
        scheduler_add(simulation->scheduler, chosen);
    }
}

static void hold_random(struct simulation *simulation, unsigned *seed) {
    const struct sequence *chosen =
        &simulation->sequences[pick(seed, 0, simulation->sequence_count)].sequence;
    simulation_hold(simulation, &simulation->holds[pick(seed, 0, SIMULATED_HOLDS - 1)], &chosen->tokens);
}

static void run_random_traffic(unsigned rounds, bool has_windows, bool has_state) {
    int64_t preemptions = 0;
    int64_t events = 0;
    int64_t imports = 0;
    for (unsigned round = 0; round < rounds; round++) {
        unsigned seed = round;
        struct simulation_settings settings = {.overlaps_steps = round % 2, .prefix_caching = round % 7 > 0};
        settings.block_count = pick(&seed, 1, MAX_PROMPT / SIMULATED_BLOCK_SIZE);
        settings.rows = pick(&seed, 1, MAX_SIMULATED_ROWS);
        settings.spans = pick(&seed, 1, 12);
        if (settings.prefix_caching && round % 3 > 0) {
            settings.host_slots = pick(&seed, 1, round % 3 == 1 ? 4 : 200);
        }
        if (has_windows) {
            int first = pick(&seed, 1, 14);
            int second = pick(&seed, 0, 9);
            settings.windows[0] = MAX(first, second);
            settings.windows[1] = MIN(first, second);
            settings.block_count += pick(&seed, 2, 30);
            settings.rows = howmany(settings.rows, 1 + round % 4);
        }
        if (has_windows || has_state) {
            settings.speculation = (struct speculation){pick(&seed, 0, 1) * 6, 500, &NGRAM_PROPOSER};
        }
        if (has_state) {
            settings.state_blocks = pick(&seed, 1, MAX_SIMULATED_STATE_BLOCKS);
            settings.block_count += settings.state_blocks * pick(&seed, 1, 1 + 10 * (int)(round % 4));
        }
        struct simulation *simulation = simulation_new(&settings);
        while (simulation->sequence_count < 60) {
            if (pick(&seed, 0, 7) == 0) {
                add_random(simulation, &seed, (int)round % 5);
            }
            if (pick(&seed, 0, 7) == 0) {
                withdraw_random(simulation, &seed);
            }
            if (pick(&seed, 0, 15) == 0) {
                hold_random(simulation, &seed);
            }
            if (has_state && pick(&seed, 0, 3) == 0) {
                reorder_random(simulation, &seed);
            }
            simulation_step(simulation);
        }
        simulation_finish(simulation);
        assert_true(settings.prefix_caching || simulation->mirror.event_count == 0);
        preemptions += scheduler_counts(simulation->scheduler).preemptions;
        imports += simulation->imports;
        events += simulation->mirror.event_count;
        simulation_free(simulation);
    }
    assert_true(preemptions > 1000 && events > 10000 && imports > 1000);
}

static void test_random_traffic_keeps_every_promise(void **state) {
    (void)state;
    run_random_traffic(300, false, false);
}

static void test_random_traffic_with_sliding_windows_keeps_every_promise(void **state) {
    (void)state;
    run_random_traffic(300, true, false);
}

static void test_random_traffic_with_recurrent_state_keeps_every_promise(void **state) {
    (void)state;
    run_random_traffic(320, false, true);
    run_random_traffic(400, true, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_long_prompt_takes_only_the_rows_that_decoding_leaves),
        cmocka_unit_test(test_a_burst_on_one_cold_prefix_computes_it_once),
        cmocka_unit_test(test_a_wholly_cached_prompt_computes_its_last_block_again),
        cmocka_unit_test(test_generated_tokens_are_cached_to_the_last_whole_block),
        cmocka_unit_test(test_overlap_spends_a_step_on_a_stop_but_none_on_a_length),
        cmocka_unit_test(test_the_newest_is_preempted_and_stays_out_until_the_oldest_ends),
        cmocka_unit_test(test_a_sequence_does_not_start_only_to_be_preempted_at_once),
        cmocka_unit_test(test_many_choices_that_each_need_the_whole_pool_finish_with_little_waste),
        cmocka_unit_test(test_random_traffic_keeps_every_promise),
        cmocka_unit_test(test_random_traffic_with_sliding_windows_keeps_every_promise),
        cmocka_unit_test(test_random_traffic_with_recurrent_state_keeps_every_promise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
