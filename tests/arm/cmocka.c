/* As much of cmocka as the kernels' tests call, since its Arm build is not installed beside a cross compiler.
 * The first failure ends the program. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

void print_error(const char *const format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
}

void _fail(const char *const file, const int line) {
    print_error("[  FAILED  ] %s:%d\n", file, line);
    exit(EXIT_FAILURE);
}

void _assert_true(const LargestIntegralType result, const char *const expression, const char *const file,
                  const int line) {
    if (!result) {
        print_error("not true: %s\n", expression);
        _fail(file, line);
    }
}

void _assert_in_range(const LargestIntegralType value, const LargestIntegralType minimum,
                      const LargestIntegralType maximum, const char *const file, const int line) {
    if (value < minimum || value > maximum) {
        print_error("%#jx is not from %#jx to %#jx\n", (uintmax_t)value, (uintmax_t)minimum,
                    (uintmax_t)maximum);
        _fail(file, line);
    }
}

void _assert_int_equal(const LargestIntegralType a, const LargestIntegralType b, const char *const file,
                       const int line) {
    _assert_in_range(a, b, b, file, line);
}

void _assert_int_not_equal(const LargestIntegralType a, const LargestIntegralType b, const char *const file,
                           const int line) {
    _assert_true(a != b, "the numbers differ", file, line);
}

void _assert_memory_equal(const void *const a, const void *const b, const size_t size, const char *const file,
                          const int line) {
    _assert_true(memcmp(a, b, size) == 0, "the bytes are equal", file, line);
}

int _cmocka_run_group_tests(const char *group_name, const struct CMUnitTest *const tests,
                            const size_t num_tests, CMFixtureFunction group_setup,
                            CMFixtureFunction group_teardown) {
    (void)group_name;
    assert_true(!group_setup && !group_teardown);
    for (const struct CMUnitTest *test = tests; test < tests + num_tests; test++) {
        assert_true(!test->setup_func && !test->teardown_func);
        print_error("[ RUN      ] %s\n", test->name);
        void *state = test->initial_state;
        test->test_func(&state);
    }
    print_error("[  PASSED  ] %zu test(s).\n", num_tests);
    return EXIT_SUCCESS;
}
