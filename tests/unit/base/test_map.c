#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "base/map.h"
#include "base/memory.h"

enum {
    KEY_COUNT = 3000
};

static void an_empty_map_has_nothing(void **state) {
    (void)state;
    struct map map = {0};
    assert_null(map_get(&map, "a", 1));
    assert_null(map_remove(&map, "a", 1));
    map_free(&map, free);
}

static void keys_that_differ_only_in_length_are_distinct(void **state) {
    (void)state;
    static const char zeros[20] = {0};
    char values[sizeof zeros];
    struct map map = {0};
    for (size_t size = 0; size < sizeof zeros; size++) {
        map_put(&map, zeros, size, &values[size]);
    }
    for (size_t size = 0; size < sizeof zeros; size++) {
        assert_ptr_equal(map_get(&map, zeros, size), &values[size]);
    }
    map_free(&map, NULL);
}

static void keys_are_copied_and_values_freed(void **state) {
    (void)state;
    char key[] = "job";
    struct map map = {0};
    map_put(&map, key, 3, memory_copy_text("value"));
    key[0] = 'm';
    assert_null(map_get(&map, key, 3));
    assert_string_equal(map_get(&map, "job", 3), "value");
    map_free(&map, free);
    assert_null(map_get(&map, "job", 3));
}

static void cross_off(void *context, const void *key, size_t size, void *value) {
    void **expected = context;
    assert_int_equal(size, sizeof(int));
    assert_ptr_equal(expected[*(const int *)key], value);
    expected[*(const int *)key] = NULL;
}

static void random_changes_agree_with_an_array(void **state) {
    (void)state;
    void *expected[KEY_COUNT] = {0};
    char values[64];
    size_t count = 0;
    struct map map = {0};
    unsigned seed = 7;
    for (int round = 0; round < 50000; round++) {
        int key = rand_r(&seed) % KEY_COUNT;
        assert_ptr_equal(map_get(&map, &key, sizeof key), expected[key]);
        count -= expected[key] != NULL;
        if (rand_r(&seed) % 3 == 0) {
            assert_ptr_equal(map_remove(&map, &key, sizeof key), expected[key]);
            expected[key] = NULL;
        } else {
            expected[key] = &values[round % sizeof values];
            map_put(&map, &key, sizeof key, expected[key]);
            count++;
        }
        assert_int_equal(map.count, count);
    }
    map_each(&map, cross_off, expected);
    for (int key = 0; key < KEY_COUNT; key++) {
        assert_null(expected[key]);
    }
    map_free(&map, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_map_has_nothing),
        cmocka_unit_test(keys_that_differ_only_in_length_are_distinct),
        cmocka_unit_test(keys_are_copied_and_values_freed),
        cmocka_unit_test(random_changes_agree_with_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
