#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/draft_cost.h"

/* A prompt's row takes 100 microseconds, and a step of one row 4,100. */
static struct draft_cost warm_price(void) {
    struct draft_cost cost = {0};
    draft_cost_note_step(&cost, 200, 0, 20000e-6);
    draft_cost_note_step(&cost, 1, 0, 4100e-6);
    return cost;
}

static void rows_are_priced_by_prompts_until_drafts_have_run(void **state) {
    (void)state;
    struct draft_cost cost = warm_price();
    assert_float_equal(draft_cost_free_rows(&cost), 40, 0.01);
}

static void drafts_that_cost_more_than_a_prompts_rows_are_priced_so(void **state) {
    (void)state;
    struct draft_cost cost = warm_price();
    draft_cost_note_step(&cost, 5, 4, 4100e-6 + 4 * 820e-6);
    assert_float_equal(draft_cost_free_rows(&cost), 4, 0.01);

    for (int i = 0; i < 100; i++) {
        draft_cost_note_step(&cost, 9, 8, 4500e-6);
    }
    assert_float_equal(draft_cost_free_rows(&cost), 40, 0.01);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_priced_by_prompts_until_drafts_have_run),
        cmocka_unit_test(drafts_that_cost_more_than_a_prompts_rows_are_priced_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
