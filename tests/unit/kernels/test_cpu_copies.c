#include "tests/support/backend_rig.h"
#include "tests/support/cpu_subject.h"

static void blocks_go_to_the_host_and_come_back_the_same(void **state) {
    (void)state;
    struct cpu_settings settings = {.threads = 1};
    struct subject subject = cpu_subject(&settings);
    check_block_copies(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_go_to_the_host_and_come_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
