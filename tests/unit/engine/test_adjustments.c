#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "engine/logits_processors.h"

/* After the prompt 9 4 9 7 and the answer 5 9 5 11 0. */
static void assert_adjustments(struct job job, const struct token_adjustment *expected, size_t count) {
    int32_t prompt[] = {9, 4, 9, 7};
    job.prompt = (struct tokens){.ids = prompt, .count = COUNT_OF(prompt)};
    struct adjustments first;
    struct adjustments adjustments;
    adjustments_init(&first, &job);
    adjustments_share(&adjustments, &first);

    static const int32_t answer[] = {5, 9, 5, 11, 0};
    for (size_t i = 0; i < COUNT_OF(answer); i++) {
        adjustments_count_output(&adjustments, answer[i]);
    }
    assert_int_equal(adjustments.count, count);
    assert_memory_equal(adjustments.items, expected, count * sizeof *expected);
    if (!first.counts_outputs) {
        assert_ptr_equal(adjustments.items, first.items);
    }
    for (size_t i = 0; i < first.count; i++) {
        assert_int_equal(first.items[i].output_count, 0);
    }
    adjustments_free(&adjustments);
    adjustments_free(&first);
}

static void test_a_job_with_no_penalty_or_bias_has_none(void **state) {
    (void)state;
    assert_adjustments((struct job){.sampling.repetition_penalty = 1}, NULL, 0);
}

static void test_biases_alone_count_nothing(void **state) {
    (void)state;
    struct logit_bias biases[] = {{9, 1.5F}, {2, -3}};
    static const struct token_adjustment expected[] = {{2, -3, 0, 0}, {9, 1.5F, 0, 0}};
    assert_adjustments((struct job){.sampling.repetition_penalty = 1, .biases = biases, .bias_count = 2},
                       expected, COUNT_OF(expected));
}

static void test_presence_and_frequency_count_the_answer_alone(void **state) {
    (void)state;
    static const struct token_adjustment expected[] = {
        {0, 0, 1, 0}, {5, 0, 2, 0}, {9, 0, 1, 0}, {11, 0, 1, 0}};
    assert_adjustments((struct job){.sampling = {.repetition_penalty = 1, .presence_penalty = 1}}, expected,
                       COUNT_OF(expected));
    assert_adjustments((struct job){.sampling = {.repetition_penalty = 1, .frequency_penalty = -1}}, expected,
                       COUNT_OF(expected));
}

static void test_repetition_lists_each_token_of_the_prompt_the_answer_and_the_biases_once(void **state) {
    (void)state;
    struct logit_bias biases[] = {{9, 1.5F}, {2, -3}};
    static const struct token_adjustment expected[] = {
        {0, 0, 1, 0}, {2, -3, 0, 0}, {4, 0, 0, 1}, {5, 0, 2, 0}, {7, 0, 0, 1}, {9, 1.5F, 1, 1}, {11, 0, 1, 0},
    };
    assert_adjustments((struct job){.sampling.repetition_penalty = 2, .biases = biases, .bias_count = 2},
                       expected, COUNT_OF(expected));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_job_with_no_penalty_or_bias_has_none),
        cmocka_unit_test(test_biases_alone_count_nothing),
        cmocka_unit_test(test_presence_and_frequency_count_the_answer_alone),
        cmocka_unit_test(test_repetition_lists_each_token_of_the_prompt_the_answer_and_the_biases_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
