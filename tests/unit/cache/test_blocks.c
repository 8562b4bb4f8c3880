#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "cache/block_hash.h"
#include "cache/block_table.h"
#include "tests/support/cache_mirror.h"

enum {
    BLOCKS = 6,
    BLOCK_SIZE = 2
};

static const int32_t FIRST[] = {1, 2, 3, 4, 5, 6};
static const int32_t SECOND[] = {7, 8, 9, 10, 11, 12};

struct fixture {
    struct cache_mirror mirror;
    struct block_pool *pool;
    struct block_table tables[3];
};

static int set_up(void **state) {
    struct fixture *fixture = memory_new(1, sizeof *fixture);
    fixture->pool = block_pool_new(BLOCKS, BLOCK_SIZE, &(struct cache_groups){.count = 1}, cache_mirror_apply,
                                   &fixture->mirror);
    *state = fixture;
    return 0;
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    for (size_t i = 0; i < COUNT_OF(fixture->tables); i++) {
        block_table_release(&fixture->tables[i], fixture->pool);
        block_table_free(&fixture->tables[i]);
    }
    block_pool_free(fixture->pool);
    cache_mirror_free(&fixture->mirror);
    free(fixture);
    return 0;
}

static void fill(struct block_table *table, struct block_pool *pool, const int32_t *tokens, int count) {
    assert_true(block_table_allocate(table, pool, count, 0));
    block_table_cache_full_blocks(table, pool, tokens, count, false);
}

static bool same(struct digest left, struct digest right) {
    return memcmp(&left, &right, sizeof left) == 0;
}

static void test_a_hash_depends_on_the_model_the_salt_and_every_token_so_far(void **state) {
    (void)state;
    struct digest model = {{1}};
    struct buffer no_salt = {0};
    struct digest root = block_hash_root(&model, NULL, &no_salt);
    assert_true(same(root, block_hash_root(&model, NULL, &no_salt)));
    struct digest adapter = {{3}};
    struct digest adapted = block_hash_root(&model, &adapter, &no_salt);
    struct buffer salt_like_adapter = {.data = (char *)adapter.bytes, .length = DIGEST_BYTES};
    assert_false(same(adapted, root));
    assert_false(same(adapted, block_hash_root(&model, &(struct digest){{4}}, &no_salt)));
    assert_false(same(adapted, block_hash_root(&model, NULL, &salt_like_adapter)));
    assert_false(same(root, block_hash_root(&(struct digest){{2}}, NULL, &no_salt)));
    assert_false(same(root, block_hash_root(&model, NULL, &(struct buffer){.data = "\0", .length = 1})));

    struct digest first = block_hash(&root, FIRST, BLOCK_SIZE);
    struct digest other = block_hash(&root, (int32_t[]){1, 3}, BLOCK_SIZE);
    assert_false(same(first, other));
    assert_false(same(block_hash(&first, SECOND, BLOCK_SIZE), block_hash(&other, SECOND, BLOCK_SIZE)));

    struct buffer salt_like_tokens = {.data = (char *)FIRST, .length = BLOCK_SIZE * sizeof *FIRST};
    assert_false(same(first, block_hash_root(&root, NULL, &salt_like_tokens)));
}

static void test_freed_blocks_are_taken_first_then_unused_ones_in_order_then_cached_ones(void **state) {
    struct fixture *fixture = *state;
    assert_true(block_table_allocate(&fixture->tables[0], fixture->pool, 3 * BLOCK_SIZE, 0));
    block_table_cache_full_blocks(&fixture->tables[0], fixture->pool, FIRST, BLOCK_SIZE + 1, false);
    block_table_release(&fixture->tables[0], fixture->pool);

    static const int32_t expected[BLOCKS] = {1, 2, 3, 4, 5, 0};
    for (int i = 0; i < BLOCKS; i++) {
        assert_int_equal(fixture->mirror.blocks.count, 1);
        assert_int_equal(block_pool_allocate(fixture->pool), expected[i]);
    }
    assert_int_equal(fixture->mirror.blocks.count, 0);
    assert_int_equal(block_pool_available(fixture->pool), 0);
}

static void test_eviction_takes_the_least_recently_used_prefix_from_its_end(void **state) {
    struct fixture *fixture = *state;
    struct block_table *first = &fixture->tables[0];
    struct block_table *second = &fixture->tables[1];
    fill(first, fixture->pool, FIRST, 6);
    block_table_release(first, fixture->pool);
    fill(second, fixture->pool, SECOND, 6);
    block_table_release(second, fixture->pool);
    assert_int_equal(block_table_reuse_cached(first, fixture->pool, FIRST, 6), 6);
    block_table_release(first, fixture->pool);

    assert_true(block_table_allocate(&fixture->tables[2], fixture->pool, 2 * BLOCK_SIZE, 0));
    assert_int_equal(block_table_reuse_cached(first, fixture->pool, FIRST, 6), 6);
    assert_int_equal(block_table_reuse_cached(second, fixture->pool, SECOND, 6), 2);
}

static void test_a_twin_of_a_cached_block_is_swapped_for_it(void **state) {
    struct fixture *fixture = *state;
    fill(&fixture->tables[0], fixture->pool, FIRST, 2);
    fill(&fixture->tables[1], fixture->pool, FIRST, 4);
    assert_int_equal(fixture->mirror.event_count, 1);
    assert_int_equal(block_pool_active(fixture->pool), 3);

    assert_int_equal(block_table_reuse_cached(&fixture->tables[1], fixture->pool, FIRST, 4), 2);
    assert_int_equal(fixture->tables[1].groups[0].blocks[0], fixture->tables[0].groups[0].blocks[0]);
    assert_int_equal(block_pool_active(fixture->pool), 2);
    block_table_cache_full_blocks(&fixture->tables[1], fixture->pool, FIRST, 4, false);
    assert_int_equal(fixture->mirror.event_count, 2);
}

static void test_a_reservation_that_does_not_fit_takes_nothing(void **state) {
    struct fixture *fixture = *state;
    assert_false(block_table_allocate(&fixture->tables[0], fixture->pool, BLOCKS * BLOCK_SIZE + 1, 0));
    assert_false(block_table_allocate(&fixture->tables[0], fixture->pool, BLOCKS * BLOCK_SIZE, 1));
    assert_int_equal(block_pool_active(fixture->pool), 0);
    assert_true(block_table_allocate(&fixture->tables[0], fixture->pool, BLOCKS * BLOCK_SIZE, 0));
}

static void test_the_check_finds_a_leak_and_a_parent_released_before_its_child(void **state) {
    struct fixture *fixture = *state;
    struct error error;
    int32_t parent = block_pool_allocate(fixture->pool);
    int32_t child = block_pool_allocate(fixture->pool);
    block_pool_cache(fixture->pool, parent,
                     &(struct block_content){{{{1}}}, NO_BLOCK, FIRST, &(struct prefix_labels){0}});
    block_pool_cache(fixture->pool, child,
                     &(struct block_content){{{{2}}}, parent, SECOND, &(struct prefix_labels){0}});
    assert_true(block_pool_check(fixture->pool, (int[BLOCKS]){1, 1}, &error));
    assert_false(block_pool_check(fixture->pool, (int[BLOCKS]){1, 0}, &error));

    block_pool_release(fixture->pool, parent);
    assert_false(block_pool_check(fixture->pool, (int[BLOCKS]){0, 1}, &error));
    block_pool_release(fixture->pool, child);
    assert_false(block_pool_check(fixture->pool, (int[BLOCKS]){0}, &error));
}

static void test_the_check_finds_a_block_of_a_group_that_the_pool_lacks(void **state) {
    struct fixture *fixture = *state;
    struct error error;
    const struct block_content content = {{.group = 1}, NO_BLOCK, FIRST, &(struct prefix_labels){0}};
    block_pool_cache(fixture->pool, block_pool_allocate(fixture->pool), &content);
    assert_false(block_pool_check(fixture->pool, (int[BLOCKS]){1}, &error));
    assert_non_null(strstr(error.message, "cache group"));
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_hash_depends_on_the_model_the_salt_and_every_token_so_far),
        POOL_TEST(test_freed_blocks_are_taken_first_then_unused_ones_in_order_then_cached_ones),
        POOL_TEST(test_eviction_takes_the_least_recently_used_prefix_from_its_end),
        POOL_TEST(test_a_twin_of_a_cached_block_is_swapped_for_it),
        POOL_TEST(test_a_reservation_that_does_not_fit_takes_nothing),
        POOL_TEST(test_the_check_finds_a_leak_and_a_parent_released_before_its_child),
        POOL_TEST(test_the_check_finds_a_block_of_a_group_that_the_pool_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
