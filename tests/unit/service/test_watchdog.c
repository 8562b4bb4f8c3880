#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "service/watchdog.h"

static void the_watchdog_counts_only_time_that_it_saw(void **state) {
    (void)state;
    const int64_t stopped_ms = 3600000;
    struct watchdog watchdog = {.limit_ms = 4 * WATCHDOG_TICK_MS};
    assert_false(watchdog_tick(&watchdog, stopped_ms));
    for (int tick = 0; tick < 100; tick++) {
        assert_false(watchdog_tick(&watchdog, 10));
    }
    for (int tick = 0; tick < 3; tick++) {
        assert_false(watchdog_tick(&watchdog, stopped_ms));
    }
    assert_true(watchdog_tick(&watchdog, stopped_ms));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_watchdog_counts_only_time_that_it_saw)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
