#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/speed.h"

static void step(struct speed *speed, int row_count, int drafted_rows, int64_t duration_us) {
    speed_note_step(speed, row_count, drafted_rows, speed->last_finish_us,
                    speed->last_finish_us + duration_us);
}

/* A prompt's row takes 100 microseconds, and a step of one row 4,100. */
static struct speed warm_speed(void) {
    const struct step_limits limits = {512, 64, 4096};
    struct speed speed = speed_unknown(&limits, &limits);
    step(&speed, 200, 0, 20000);
    step(&speed, 1, 0, 4100);
    return speed;
}

static void rows_are_priced_by_prompts_until_drafts_have_run(void **state) {
    (void)state;
    struct speed speed = warm_speed();
    assert_float_equal(speed_free_rows(&speed), 40, 0.01);
}

static void drafts_that_cost_more_than_a_prompts_rows_are_priced_so(void **state) {
    (void)state;
    struct speed speed = warm_speed();
    step(&speed, 5, 4, 4100 + 4 * 820);
    assert_float_equal(speed_free_rows(&speed), 4, 0.01);

    for (int i = 0; i < 100; i++) {
        step(&speed, 9, 8, 4500);
    }
    assert_float_equal(speed_free_rows(&speed), 40, 0.01);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_priced_by_prompts_until_drafts_have_run),
        cmocka_unit_test(drafts_that_cost_more_than_a_prompts_rows_are_priced_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
