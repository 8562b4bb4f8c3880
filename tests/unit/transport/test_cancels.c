#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "transport/kafka/work/cancels.h"

static bool add(struct cancels *cancels, const char *text, int64_t timestamp_ms) {
    return cancels_add(cancels, text, strlen(text), timestamp_ms);
}

static bool covers(const struct cancels *cancels, char *id, int64_t offset, int64_t published_ms) {
    return cancels_cover(cancels,
                         &(struct forward){.id = id, .offset = offset, .published_ms = published_ms});
}

static void a_cancel_covers_earlier_jobs_or_the_one_at_its_origin(void **state) {
    (void)state;
    struct cancels *cancels = cancels_new();
    assert_true(add(cancels, "{\"cancel\":\"a\"}", 100));
    assert_true(add(cancels, "{\"cancel\":\"a\",\"origin\":null}", 50));
    assert_true(add(cancels, "{\"cancel\":\"b\",\"origin\":\"0:7\"}", 100));
    assert_false(add(cancels, "{\"cancel\":\"b\",\"origin\":7}", 100));
    assert_false(add(cancels, "b", 100));

    assert_true(covers(cancels, "a", 1, 100));
    assert_false(covers(cancels, "a", 1, 101));
    assert_true(covers(cancels, "b", 7, 5000));
    assert_false(covers(cancels, "b", 8, 1));
    assert_false(covers(cancels, "c", 7, 1));
    cancels_free(cancels);
}

static void the_latest_are_remembered_and_the_oldest_forgotten(void **state) {
    (void)state;
    struct cancels *cancels = cancels_new();
    char text[64];
    for (int i = 0; i <= 2 * REMEMBERED_CANCELS; i++) {
        snprintf(text, sizeof text, "{\"cancel\":\"%d\"}", i);
        add(cancels, text, 1);
    }
    snprintf(text, sizeof text, "%d", REMEMBERED_CANCELS);
    assert_true(covers(cancels, text, 0, 1));
    assert_false(covers(cancels, "0", 0, 1));
    cancels_free(cancels);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cancel_covers_earlier_jobs_or_the_one_at_its_origin),
        cmocka_unit_test(the_latest_are_remembered_and_the_oldest_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
