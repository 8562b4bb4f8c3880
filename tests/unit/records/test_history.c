#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "records/history.h"

static void add(struct history *history, int seq, int choice) {
    struct stream_record record =
        stream_record_view(json_pack("{si si s[i]}", "seq", seq, "index", choice, "token_ids", 7));
    history_add(history, &record, 1);
    stream_record_free(&record);
}

static void a_bad_choice_is_no_gap(void **state) {
    (void)state;
    struct history history = {0};
    add(&history, 0, MAX_CHOICES);
    assert_true(history.has_bad_choice);
    assert_int_equal(history.rule.gap_count, 0);
    assert_int_equal(history.choice_count, 0);
    history_free(&history);
}

static void each_gap_is_counted_and_a_repeat_is_none(void **state) {
    (void)state;
    struct history history = {0};
    static const int seqs[] = {0, 0, 2, 3, 7};
    for (size_t i = 0; i < sizeof seqs / sizeof *seqs; i++) {
        add(&history, seqs[i], 0);
    }
    assert_false(history.has_bad_choice);
    assert_int_equal(history.rule.gap_count, 2);
    assert_int_equal(history.choices[0].tokens.count, 4);
    history_free(&history);
}

static void a_stream_that_begins_again_has_a_gap(void **state) {
    (void)state;
    struct reader_rule rule = {0};
    assert_true(reader_rule_accept(&rule, 0, 0, false));
    for (int copy = 0; copy < 2; copy++) {
        assert_true(reader_rule_accept(&rule, 1, SEQ_NONE, false));
        assert_int_equal(reader_rule_accept(&rule, 1, 1, false), copy == 0);
    }
    assert_int_equal(rule.gap_count, 0);

    assert_true(reader_rule_accept(&rule, 2, SEQ_NONE, false));
    assert_true(reader_rule_accept(&rule, 2, 0, false));
    assert_true(reader_rule_accept(&rule, 2, 1, false));
    assert_int_equal(rule.gap_count, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_choice_is_no_gap),
        cmocka_unit_test(each_gap_is_counted_and_a_repeat_is_none),
        cmocka_unit_test(a_stream_that_begins_again_has_a_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
