#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#include <cmocka.h>

#include "runner/step_costs.h"

/* A prompt's row takes 100 microseconds, and a step of one row 4,100. */
static struct step_costs warm_costs(void) {
    struct step_costs costs = {0};
    step_costs_add(&costs, 200, 0, 20000e-6);
    step_costs_add(&costs, 1, 0, 4100e-6);
    return costs;
}

static void rows_are_priced_by_prompts_until_drafts_have_run(void **state) {
    (void)state;
    struct step_costs costs = warm_costs();
    assert_float_equal(step_costs_free_rows(&costs), 40, 0.01);
}

static void drafts_that_cost_more_than_a_prompts_rows_are_priced_so(void **state) {
    (void)state;
    struct step_costs costs = warm_costs();
    step_costs_add(&costs, 5, 4, 4100e-6 + 4 * 820e-6);
    assert_float_equal(step_costs_free_rows(&costs), 4, 0.01);

    for (int i = 0; i < 100; i++) {
        step_costs_add(&costs, 9, 8, 4500e-6);
    }
    assert_float_equal(step_costs_free_rows(&costs), 40, 0.01);
}

static void speed_does_not_count_the_wait_behind_the_last_step(void **state) {
    (void)state;
    struct step_costs costs = {.large_rows = 100};
    for (int64_t second = 1; second < 5; second++) {
        step_costs_add(&costs, 400, 0,
                       step_costs_time(&costs, MAX(0, second - 2) * 1000000, second * 1000000));
    }
    assert_int_equal(step_costs_rows_per_s(&costs), 400);
    step_costs_add(&costs, 400, 0, step_costs_time(&costs, 10000000, 12000000));
    assert_in_range(step_costs_rows_per_s(&costs), 300, 399);
    step_costs_add(&costs, 400, 0, step_costs_time(&costs, 20000000, 20500000));
    assert_int_equal(step_costs_rows_per_s(&costs), 800);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_priced_by_prompts_until_drafts_have_run),
        cmocka_unit_test(drafts_that_cost_more_than_a_prompts_rows_are_priced_so),
        cmocka_unit_test(speed_does_not_count_the_wait_behind_the_last_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
