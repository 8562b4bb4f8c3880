/* Sliding windows in cache groups: what is released, and which prefix hits remain. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/cache_plan.h"
#include "model/model.h"
#include "tests/support/folder.h"
#include "tests/support/simulation.h"

enum {
    WINDOW = 9, /* two blocks back */
    MAX_PROMPT = 400,
    MIB = 1 << 20
};

static struct simulation *simulate(int block_count, int host_blocks) {
    return simulation_new(&(struct simulation_settings){.block_count = block_count,
                                                        .rows = 8,
                                                        .spans = 4,
                                                        .overlaps_steps = true,
                                                        .prefix_caching = true,
                                                        .host_slots = host_blocks,
                                                        .windows = {WINDOW, WINDOW}});
}

static void test_with_room_a_hit_ends_wherever_prompts_part(void **state) {
    (void)state;
    struct simulation *simulation = simulate(1000, 0);
    assert_int_equal(simulation_run_branch(simulation, 0, 100, 100), 0);
    for (int shared = 99; shared > 0; shared -= 7) {
        assert_int_equal(simulation_run_branch(simulation, 0, shared, 100),
                         shared / SIMULATED_BLOCK_SIZE * SIMULATED_BLOCK_SIZE);
    }
    simulation_free(simulation);
}

/* In the next four, the pool has about half the blocks that one prompt passes through. */

static void test_a_long_prompt_evicts_its_own_passed_blocks_and_no_other_prefix(void **state) {
    (void)state;
    struct simulation *simulation = simulate(160, 0);
    simulation_run_branch(simulation, 0, 41, 41);
    simulation_run_branch(simulation, 1, MAX_PROMPT, MAX_PROMPT);
    assert_int_equal(simulation_run_branch(simulation, 0, 41, 45), 40);
    simulation_free(simulation);
}

static void test_another_question_on_a_long_document_hits(void **state) {
    (void)state;
    struct simulation *simulation = simulate(160, 0);
    simulation_add_branch(simulation, 0, MAX_PROMPT - 8, MAX_PROMPT, 60);
    simulation_finish(simulation);
    assert_int_equal(simulation_run_branch(simulation, 0, MAX_PROMPT - 8, MAX_PROMPT), MAX_PROMPT - 8);
    simulation_free(simulation);
}

static void test_the_next_turn_hits_with_the_answer_or_without(void **state) {
    (void)state;
    struct simulation *simulation = simulate(160, 0);
    const struct tokens *turn = &simulation_add_branch(simulation, 0, 300, 300, 101)->tokens;
    simulation_finish(simulation);
    const struct sequence *next = &simulation_add(simulation, turn->ids, (int)turn->count, 1)->sequence;
    simulation_finish(simulation);
    assert_int_equal(next->cached_tokens, 400);
    assert_int_equal(simulation_run_branch(simulation, 0, 300, 310), 300);
    simulation_free(simulation);
}

static void test_a_system_prompt_before_long_questions_is_kept_once_prompts_have_parted_there(void **state) {
    (void)state;
    struct simulation *simulation = simulate(160, 0);
    for (int i = 0; i < 5; i++) {
        int cached = simulation_run_branch(simulation, 0, 40, i < 2 ? MAX_PROMPT / (i + 1) : 100);
        assert_int_equal(cached, i < 2 ? 0 : 40);
    }
    simulation_free(simulation);
}

static void test_a_new_system_prompt_hits_at_once_in_a_pool_full_of_old_prefixes(void **state) {
    (void)state;
    struct simulation *simulation = simulate(600, 0);
    for (int start = 1; start < 60; start++) {
        simulation_run_branch(simulation, start, 16, 16);
    }
    assert_int_equal(simulation_run_branch(simulation, 0, 40, 100), 0);
    assert_int_equal(simulation_run_branch(simulation, 0, 40, 100), 40);
    simulation_free(simulation);
}

static void test_a_burst_on_one_cold_prefix_computes_it_once(void **state) {
    (void)state;
    struct simulation *simulation = simulate(60, 0);
    for (int i = 0; i < 4; i++) {
        simulation_add_branch(simulation, 0, 80, 82, 1);
    }
    simulation_finish(simulation);
    assert_int_equal(simulation->row_count, 80 + 4 * 2);
    simulation_free(simulation);
}

static void test_the_host_tier_gets_no_passed_block_and_brings_a_hit_back(void **state) {
    (void)state;
    struct simulation *simulation = simulate(35, 100);
    simulation_run_branch(simulation, 0, 100, 100);
    assert_int_equal(simulation->exports, 0);
    simulation_run_branch(simulation, 1, 100, 100);
    assert_int_equal(simulation_run_branch(simulation, 0, 100, 100), 96);
    assert_int_equal(simulation->imports, 24 + 2 * 2);
    simulation_free(simulation);
}

static void test_a_preempted_sequence_computes_at_most_a_block_again(void **state) {
    (void)state;
    for (int steps = 20; steps < 20 + SIMULATED_BLOCK_SIZE; steps++) {
        struct simulation *simulation = simulate(35, 100);
        int computed = simulation_preempt_after(simulation, steps);
        const struct sequence *preempted = &simulation->sequences[0].sequence;
        assert_in_range(preempted->cached_tokens, computed - SIMULATED_BLOCK_SIZE, computed);
        simulation_free(simulation);
    }
}

static void test_layers_are_dealt_to_few_groups_with_little_padding(void **state) {
    (void)state;
    static const struct {
        int layers, period, count, layers_per_block; /* one layer of each period is full */
    } cases[] = {{32, 1, 1, 32}, {26, 6, 7, 4},  {34, 6, 7, 5},  {48, 6, 6, 8},
                 {62, 6, 7, 10}, {24, 2, 2, 12}, {32, 99, 8, 4}, {1, 99, 1, 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cached_layer layers[MAX_LAYERS];
        for (int layer = 0; layer < cases[i].layers; layer++) {
            layers[layer] = (struct cached_layer){1, (layer + 1) % cases[i].period == 0 ? 0 : 1024};
        }
        assert_int_equal(cache_groups_deal(layers, cases[i].layers, 16, 512).count, cases[i].count);
        int sizes[MAX_CACHE_GROUPS] = {0};
        for (int layer = 0; layer < cases[i].layers; layer++) {
            assert_in_range(layers[layer].group, 0, layers[layer].window ? cases[i].count - 1 : 0);
            assert_in_range(++sizes[layers[layer].group], 1, cases[i].layers_per_block);
        }
        assert_int_equal(sizes[0], cases[i].layers_per_block);
    }
}

/* So its blocks are laid out as those of every other worker in its prefill pool. */
static void test_a_single_group_keeps_the_order_of_its_layers(void **state) {
    (void)state;
    struct model_config config = {.layer_count = 3, .context_length = 4096};
    for (int i = 0; i < config.layer_count; i++) {
        config.layers[i].cache.kv[0] = (struct kv_need){{1, 1, 16}, i == 0 ? 1024 : 0};
    }
    const struct cache_plan plan = cache_plan_make(&config, &(struct model_settings){.block_size = 16});
    assert_int_equal(plan.groups.count, 1);
    for (int i = 0; i < config.layer_count; i++) {
        assert_int_equal(plan.layout.layers[plan.layers[i].kv[0]].offset, i * 1024);
    }
}

static void ignore_event(void *context, const struct cache_event *event) {
    (void)context;
    (void)event;
}

/* Runs a whole context, with no device, in the least pool that admits it. Returns the blocks held at the end.
 */
static int run_whole_context(const struct cache_groups *groups, const struct model_settings *settings,
                             int block_count) {
    int positions = settings->limits.positions;
    struct block_pool *pool = block_pool_new(block_count, settings->block_size, groups, ignore_event, NULL);
    struct scheduler *scheduler = scheduler_new(pool, &settings->limits, true);
    struct sequence sequence = {.max_length = positions};
    while ((int)sequence.tokens.count < positions - 1000) {
        tokens_push(&sequence.tokens, 0);
    }
    scheduler_add(scheduler, &sequence);
    while ((int)sequence.tokens.count < positions) {
        if (scheduler_plan(scheduler, &(struct speculation){0})->sample_count > 0) {
            tokens_push(&sequence.tokens, 0);
        }
    }
    int held = block_pool_active(pool);
    assert_int_equal(scheduler_counts(scheduler).preemptions, 0);
    scheduler_remove(scheduler, &sequence);
    tokens_free(&sequence.tokens);
    scheduler_free(scheduler);
    block_pool_free(pool);
    return held;
}

static void test_gemma_3_at_128k(void **state) {
    (void)state;
    static const struct {
        const char *name;
        const char *settings;
        int unreleased_mib;
        int held_mib;
    } cases[] = {
        {"the default config", "", 13312, 2433},
        {"4B", ",'num_hidden_layers':34,'sliding_window':1024", 17408, 2681},
        {"12B", ",'num_hidden_layers':48,'sliding_window':1024,'num_key_value_heads':8", 49152, 8517},
        {"27B",
         ",'num_hidden_layers':62,'sliding_window':1024,'num_key_value_heads':16,'num_attention_heads':32,'"
         "head_dim':128",
         63488, 10727},
    };
    const struct model_settings settings = {.limits = {512, 1, 128 << 10}, .block_size = 16};
    int context_blocks = settings.limits.positions / settings.block_size;
    char *directory = folder_new();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *text = memory_format("{'model_type':'gemma3_text'%s}", cases[i].settings);
        for (char *at = text; *at; at++) {
            *at = (char)(*at == '\'' ? '"' : *at);
        }
        folder_put_text(directory, "config.json", text);
        free(text);
        struct error error;
        struct model_config config;
        assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), &error));
        const struct cache_plan plan = cache_plan_make(&config, &settings);
        size_t unreleased = config.layer_count * kv_layer_bytes(&plan.layout.layers[0].shape);
        assert_int_equal(unreleased * context_blocks / MIB, cases[i].unreleased_mib);

        struct cache_groups groups = plan.groups;
        int least = context_blocks;
        while (cache_groups_longest(&groups, least) < context_blocks) {
            least++;
        }
        size_t held = run_whole_context(&groups, &settings, least);
        print_message("%s: %zu MiB held, in a pool of %zu MiB\n", cases[i].name,
                      held * plan.layout.block_bytes / MIB, least * plan.layout.block_bytes / MIB);
        assert_int_equal(held * plan.layout.block_bytes / MIB, cases[i].held_mib);
    }
    folder_remove(directory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_with_room_a_hit_ends_wherever_prompts_part),
        cmocka_unit_test(test_a_long_prompt_evicts_its_own_passed_blocks_and_no_other_prefix),
        cmocka_unit_test(test_another_question_on_a_long_document_hits),
        cmocka_unit_test(test_the_next_turn_hits_with_the_answer_or_without),
        cmocka_unit_test(test_a_system_prompt_before_long_questions_is_kept_once_prompts_have_parted_there),
        cmocka_unit_test(test_a_new_system_prompt_hits_at_once_in_a_pool_full_of_old_prefixes),
        cmocka_unit_test(test_a_burst_on_one_cold_prefix_computes_it_once),
        cmocka_unit_test(test_the_host_tier_gets_no_passed_block_and_brings_a_hit_back),
        cmocka_unit_test(test_a_preempted_sequence_computes_at_most_a_block_again),
        cmocka_unit_test(test_layers_are_dealt_to_few_groups_with_little_padding),
        cmocka_unit_test(test_a_single_group_keeps_the_order_of_its_layers),
        cmocka_unit_test(test_gemma_3_at_128k),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
