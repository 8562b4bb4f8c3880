#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "protocol/legacy_logprobs.h"
#include "tests/support/job_text.h"

static void assert_written(const char *entries, const char *expected) {
    char *given = job_text(entries);
    char *wanted = job_text(expected);
    struct buffer list = {0};
    struct buffer out = {0};
    size_t offset = 0;
    buffer_append_text(&list, given);
    legacy_logprobs_write(&out, &list, &offset);
    assert_string_equal(out.data, wanted);
    buffer_free(&list);
    buffer_free(&out);
    free(given);
    free(wanted);
}

static void the_parts_of_a_character_share_its_offset(void **state) {
    (void)state;
    assert_written(
        "{'bytes':[97,230],'logprob':null},{'bytes':[176,151],'logprob':-1},{'bytes':[98],'logprob':-2}",
        "{'tokens':['bytes:\\\\x61\\\\xe6','bytes:\\\\xb0\\\\x97','b'],'token_logprobs':[null,-1,-2],"
        "'top_logprobs':[null,{'bytes:\\\\xb0\\\\x97':-1},{'b':-2}],'text_offset':[0,1,2]}");
}

static void two_tokens_for_the_same_bytes_have_two_keys(void **state) {
    (void)state;
    assert_written("{'bytes':[97],'logprob':-2,'top_logprobs':[{'bytes':[97],'logprob':-1},"
                   "{'bytes':[97],'logprob':-2},{'bytes':[97],'logprob':-3}]}",
                   "{'tokens':['a'],'token_logprobs':[-2],'top_logprobs':[{'bytes:\\\\x61':-1,'a':-2}],"
                   "'text_offset':[0]}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parts_of_a_character_share_its_offset),
        cmocka_unit_test(two_tokens_for_the_same_bytes_have_two_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
