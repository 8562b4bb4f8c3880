#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "service/upgrade.h"
#include "tests/support/job_text.h"

static void only_some_jobs_may_get_another_prompt(void **state) {
    (void)state;
    static const struct {
        const char *job;
        bool may_change;
    } cases[] = {
        {"{'prompt':'a\\n'}", false},
        {"{'prompt':'🩷'}", true},
        {"{'prompt':'\\ud83e\\ude77'}", true},
        {"{'messages':[{'role':'system'},{'role':'assistant','refusal':null}]}", false},
        {"{'system':'a','messages':[{'role':'user'}]}", false},
        {"{'system':'a','messages':[{'role':'system'}]}", true},
        {"{'body':{'messages':[{'role':'user'},{'role':'developer'}]}}", true},
        {"{'messages':[{'role':'assistant','refusal':'No'}]}", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *text = job_text(cases[i].job);
        struct job_body *body = job_body_new(text, strlen(text));
        if (upgrade_may_change_prompt(body) != cases[i].may_change) {
            fail_msg("%s", text);
        }
        job_body_free(body);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_some_jobs_may_get_another_prompt)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
