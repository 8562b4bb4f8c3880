#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/draft_price.h"

/* A prompt's row takes 100 microseconds, and a step of one row 4,100. */
static struct draft_price warm_price(void) {
    struct draft_price price = {0};
    draft_price_note_step(&price, 200, 0, 20000e-6);
    draft_price_note_step(&price, 1, 0, 4100e-6);
    return price;
}

static void rows_are_priced_by_prompts_until_drafts_have_run(void **state) {
    (void)state;
    struct draft_price price = warm_price();
    assert_float_equal(draft_price_free_rows(&price), 40, 0.01);
}

static void drafts_that_cost_more_than_a_prompts_rows_are_priced_so(void **state) {
    (void)state;
    struct draft_price price = warm_price();
    draft_price_note_step(&price, 5, 4, 4100e-6 + 4 * 820e-6);
    assert_float_equal(draft_price_free_rows(&price), 4, 0.01);

    for (int i = 0; i < 100; i++) {
        draft_price_note_step(&price, 9, 8, 4500e-6);
    }
    assert_float_equal(draft_price_free_rows(&price), 40, 0.01);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_priced_by_prompts_until_drafts_have_run),
        cmocka_unit_test(drafts_that_cost_more_than_a_prompts_rows_are_priced_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
