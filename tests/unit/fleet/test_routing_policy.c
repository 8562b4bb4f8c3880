#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/memory.h"
#include "fleet/routing/cached_prefixes.h"
#include "fleet/routing/policy.h"

enum {
    WORKERS = 4,
    PREFIX_DEPTH = 16
};

struct fleet {
    struct policy policy;
    struct candidate candidates[WORKERS];
    uint8_t depths[WORKERS];
};

static int make_fleet(void **state) {
    struct fleet *fleet = memory_new(1, sizeof *fleet);
    for (int i = 0; i < WORKERS; i++) {
        fleet->candidates[i].depths = &fleet->depths[i];
        load_report_add_partition(&fleet->candidates[i].report, PRIORITY_INTERACTIVE, i);
        load_report_add_partition(&fleet->candidates[i].report, PRIORITY_BATCH, i);
    }
    *state = fleet;
    return 0;
}

static int free_fleet(void **state) {
    struct fleet *fleet = *state;
    for (int i = 0; i < WORKERS; i++) {
        load_report_free(&fleet->candidates[i].report);
    }
    free(fleet);
    return 0;
}

static struct prefix_keys keys_of(uint64_t prefix) {
    struct prefix_keys keys = {.count = PREFIX_DEPTH, .tokens = prefix_keys_tokens(PREFIX_DEPTH) + 10};
    for (int i = 0; i < keys.count; i++) {
        keys.keys[i] = (prefix * PREFIX_DEPTH + i + 1) * 0x9E3779B97F4A7C15U >> 7;
    }
    return keys;
}

static int choose(struct fleet *fleet, uint64_t prefix, enum priority priority, int current,
                  int64_t waited_ms) {
    struct prefix_keys keys = keys_of(prefix);
    struct query query = {&keys, priority, 0, current, waited_ms};
    int chosen = policy_choose(&fleet->policy, &query, fleet->candidates, WORKERS);
    if (current == NO_WORKER) {
        load_report_charge(&fleet->candidates[chosen].report, priority,
                           policy_load(&query, &fleet->candidates[chosen]));
    }
    return chosen;
}

static int route(struct fleet *fleet, uint64_t prefix) {
    return choose(fleet, prefix, PRIORITY_INTERACTIVE, NO_WORKER, 0);
}

static void a_cached_prefix_outweighs_a_little_load_and_not_a_lot(void **state) {
    struct fleet *fleet = *state;
    fleet->depths[2] = PREFIX_DEPTH;
    fleet->candidates[2].report.priorities[PRIORITY_INTERACTIVE].load = 4 * JOB_LOAD;
    assert_int_equal(route(fleet, 1), 2);
    fleet->candidates[2].report.priorities[PRIORITY_INTERACTIVE].load = 100 * JOB_LOAD;
    assert_int_not_equal(route(fleet, 2), 2);
}

static void a_burst_is_shared_by_speed(void **state) {
    struct fleet *fleet = *state;
    const int speeds[WORKERS] = {500, 3500, 2000, 0};
    const int expected[WORKERS] = {50, 350, 200, 200};
    int counts[WORKERS] = {0};
    for (int i = 0; i < WORKERS; i++) {
        fleet->candidates[i].report.rows_per_s = speeds[i];
    }
    for (int job = 0; job < 800; job++) {
        counts[route(fleet, job)]++;
    }
    for (int i = 0; i < WORKERS; i++) {
        assert_in_range(counts[i], expected[i] - 3, expected[i] + 3);
    }
}

static void a_small_difference_in_speed_is_taken_for_noise(void **state) {
    struct fleet *fleet = *state;
    int counts[WORKERS] = {0};
    for (int i = 0; i < WORKERS; i++) {
        fleet->candidates[i].report.rows_per_s = 700 + 200 * i;
    }
    for (int job = 0; job < 400; job++) {
        counts[route(fleet, job)]++;
    }
    assert_int_equal(counts[0], counts[WORKERS - 1]);
}

static void a_hot_prefix_spreads_under_light_load(void **state) {
    struct fleet *fleet = *state;
    int running[8];
    int counts[WORKERS] = {0};
    for (size_t job = 0; job < 200; job++) {
        int *slot = &running[job % COUNT_OF(running)];
        if (job >= COUNT_OF(running)) {
            load_report_charge(&fleet->candidates[*slot].report, PRIORITY_INTERACTIVE, -JOB_LOAD);
        }
        int64_t loads[WORKERS];
        for (int i = 0; i < WORKERS; i++) {
            loads[i] = fleet->candidates[i].report.priorities[PRIORITY_INTERACTIVE].load;
        }
        *slot = route(fleet, 1);
        fleet->candidates[*slot].report.priorities[PRIORITY_INTERACTIVE].load = loads[*slot] + JOB_LOAD;
        fleet->depths[*slot] = PREFIX_DEPTH;
        counts[*slot]++;
    }
    for (int i = 0; i < WORKERS; i++) {
        assert_in_range(counts[i], 40, 60);
    }
}

static void only_batch_jobs_avoid_a_backlog_of_batch_jobs(void **state) {
    struct fleet *fleet = *state;
    fleet->depths[1] = PREFIX_DEPTH;
    fleet->candidates[1].report.priorities[PRIORITY_BATCH].load = 1000000;
    assert_int_equal(route(fleet, 1), 1);
    assert_int_not_equal(choose(fleet, 2, PRIORITY_BATCH, NO_WORKER, 0), 1);
}

static void a_waiting_job_leaves_its_prefix_in_time_and_only_for_room(void **state) {
    struct fleet *fleet = *state;
    fleet->depths[0] = PREFIX_DEPTH;
    fleet->candidates[0].report.priorities[PRIORITY_INTERACTIVE].load = 2 * JOB_LOAD;
    assert_int_equal(choose(fleet, 1, PRIORITY_INTERACTIVE, 0, 60000), 0);
    fleet->candidates[3].report.priorities[PRIORITY_INTERACTIVE].free_slots = 1;
    assert_int_equal(choose(fleet, 1, PRIORITY_INTERACTIVE, 0, 300), 0);
    assert_int_equal(choose(fleet, 1, PRIORITY_INTERACTIVE, 0, 60000), 3);
}

static void without_redis_prefixes_stick_and_no_worker_gets_too_many(void **state) {
    struct fleet *fleet = *state;
    int32_t homes[40];
    int kept = 0;
    for (size_t job = 0; job < 10 * COUNT_OF(homes); job++) {
        struct prefix_keys keys = keys_of(job % COUNT_OF(homes));
        int32_t partition = policy_spread(&fleet->policy, &keys, 32, WORKERS);
        kept += job >= COUNT_OF(homes) && homes[job % COUNT_OF(homes)] == partition;
        homes[job % COUNT_OF(homes)] = partition;
    }
    assert_in_range(kept, 8 * COUNT_OF(homes), 9 * COUNT_OF(homes));

    int counts[WORKERS] = {0};
    for (int job = 0; job < 400; job++) {
        struct prefix_keys keys = keys_of(99);
        counts[policy_spread(&fleet->policy, &keys, 32, WORKERS) % WORKERS]++;
    }
    for (int i = 0; i < WORKERS; i++) {
        assert_in_range(counts[i], 50, 150);
    }
}

static struct prefix_keys read_keys(const char *before, const char *piece, int times, const char *after) {
    struct buffer job = {0};
    buffer_append_text(&job, before);
    for (int i = 0; i < times; i++) {
        buffer_append_text(&job, piece);
    }
    buffer_append_text(&job, after);
    struct prefix_keys keys;
    struct job_body *body = job_body_borrow(job.data, job.length);
    prefix_keys_read(&keys, body, NULL);
    job_body_free(body);
    buffer_free(&job);
    return keys;
}

static void keys_follow_the_prompt_and_its_salt_and_nothing_else(void **state) {
    (void)state;
    struct prefix_keys plain = read_keys("{\"prompt\":\"", "caf\xC3\xA9 no", 64, "\"}");
    struct prefix_keys escaped =
        read_keys("{\"seed\": 1, \"body\": {\"prompt\": \"", "caf\\u00e9 no", 99, "\"}}");
    struct prefix_keys salted = read_keys("{\"cache_salt\":\"a\",\"prompt\":\"", "caf\xC3\xA9 no", 64, "\"}");
    assert_true(plain.tokens == 128 && plain.count == 4);
    assert_int_equal(prefix_keys_common(&plain, &escaped), 4);
    assert_int_equal(prefix_keys_common(&plain, &salted), 0);
    assert_int_equal(read_keys("{\"prompt\":[", "7, ", 99, "7]}").tokens, 100);
    assert_int_equal(read_keys("{\"prompt\":[", "7,", 500000, "7]}").count, MAX_PREFIX_KEYS);
    assert_int_equal(read_keys("{\"messages\":", "[", 100000, "}").count, 0);
}

static void keys_tell_adapters_apart(void **state) {
    (void)state;
    char *job = memory_format("{\"prompt\":\"%0200d\"}", 0);
    const char *const adapters[] = {NULL, "sql", "legal", "sql"};
    struct prefix_keys keys[COUNT_OF(adapters)];
    for (size_t i = 0; i < COUNT_OF(adapters); i++) {
        struct job_body *body = job_body_borrow(job, strlen(job));
        prefix_keys_read(&keys[i], body, adapters[i]);
        job_body_free(body);
    }
    assert_int_equal(prefix_keys_common(&keys[1], &keys[0]), 0);
    assert_int_equal(prefix_keys_common(&keys[1], &keys[2]), 0);
    assert_int_equal(prefix_keys_common(&keys[1], &keys[3]), 1);
    free(job);
}

static void count_change(void *count, const struct cache_event *event) {
    *(int *)count += event->kind == CACHE_BLOCK_STORED ? 1 : -1;
}

static void a_key_is_held_for_as_long_as_its_block(void **state) {
    (void)state;
    int count = 0;
    struct cached_prefixes held = {.on_change = count_change, .context = &count};
    struct digest hashes[8] = {0};
    struct cache_event events[COUNT_OF(hashes)];
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        hashes[i].bytes[0] = i;
        events[i] =
            (struct cache_event){.kind = CACHE_BLOCK_STORED, .changes_union = true, .hash = hashes[i]};
    }
    struct prefix_keys keys = {.count = 4, .tokens = 128, .keys = {1, 2, 3, 4}};
    cached_prefixes_add(&held, &keys, hashes, COUNT_OF(hashes));
    assert_int_equal(count, 0);
    cached_prefixes_note_cache(&held, events, COUNT_OF(events));
    cached_prefixes_add(&held, &keys, hashes, COUNT_OF(hashes));
    cached_prefixes_add(&held, &keys, hashes, COUNT_OF(hashes));
    assert_int_equal(count, 4);
    for (int i = COUNT_OF(events) - 1; i >= 0; i--) {
        events[i].kind = CACHE_BLOCK_REMOVED;
        cached_prefixes_note_cache(&held, &events[i], 1);
        assert_int_equal(count, i / 2);
    }
    cached_prefixes_free(&held);
}

#define FLEET_TEST(test) cmocka_unit_test_setup_teardown(test, make_fleet, free_fleet)

int main(void) {
    const struct CMUnitTest tests[] = {
        FLEET_TEST(a_cached_prefix_outweighs_a_little_load_and_not_a_lot),
        FLEET_TEST(a_burst_is_shared_by_speed),
        FLEET_TEST(a_small_difference_in_speed_is_taken_for_noise),
        FLEET_TEST(a_hot_prefix_spreads_under_light_load),
        FLEET_TEST(only_batch_jobs_avoid_a_backlog_of_batch_jobs),
        FLEET_TEST(a_waiting_job_leaves_its_prefix_in_time_and_only_for_room),
        FLEET_TEST(without_redis_prefixes_stick_and_no_worker_gets_too_many),
        cmocka_unit_test(keys_follow_the_prompt_and_its_salt_and_nothing_else),
        cmocka_unit_test(keys_tell_adapters_apart),
        cmocka_unit_test(a_key_is_held_for_as_long_as_its_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
