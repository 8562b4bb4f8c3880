#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "kernels/cpu/machine.h"
#include "tests/support/trial.h"

static int make_root(void **state) {
    *state = mkdtemp(memory_copy_text("/tmp/sluice-machine-XXXXXX"));
    return *state ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    int failure = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return failure;
}

static void put(const char *root, const char *name, const char *text) {
    char *path = memory_format("%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
    free(path);
}

static void groups_without_limits_change_nothing(void **state) {
    const char *root = *state;
    int cores = machine_cores(root);
    size_t memory = machine_memory_bytes(root);
    assert_true(cores >= 1 && memory > 0);
    put(root, "proc/self/cgroup", "1:cpu:/\n0::/\n");
    put(root, "sys/fs/cgroup/cpu.max", "max 100000\n");
    put(root, "sys/fs/cgroup/memory.max", "max\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(machine_cores(root), cores);
    assert_int_equal(machine_memory_bytes(root), memory);
}

static void the_least_limit_of_any_ancestor_holds(void **state) {
    const char *root = *state;
    put(root, "proc/self/cgroup", "0::/pods/worker\n");
    put(root, "sys/fs/cgroup/pods/worker/memory.max", "9000000\n");
    put(root, "sys/fs/cgroup/pods/memory.max", "5000000\n");
    put(root, "sys/fs/cgroup/pods/worker/cpu.max", "150000 100000\n");
    assert_int_equal(machine_memory_bytes(root), 5000000);
    assert_int_equal(machine_cores(root), 1);
}

static void a_container_on_the_first_version_sees_its_group_at_the_top(void **state) {
    const char *root = *state;
    put(root, "proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "7000000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_int_equal(machine_memory_bytes(root), 7000000);
    assert_int_equal(machine_cores(root), 1);
}

static void the_processor_is_named_if_the_system_names_it(void **state) {
    char name[32];
    machine_processor_name(name, sizeof name, *state);
    assert_string_equal(name, "CPU");
    put(*state, "proc/cpuinfo", "model\t\t: 2\nmodel name\t: Example 9000\nstepping\t: 1\n");
    machine_processor_name(name, sizeof name, *state);
    assert_string_equal(name, "Example 9000");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(groups_without_limits_change_nothing, make_root, remove_root),
        cmocka_unit_test_setup_teardown(the_least_limit_of_any_ancestor_holds, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_container_on_the_first_version_sees_its_group_at_the_top, make_root,
                                        remove_root),
        cmocka_unit_test_setup_teardown(the_processor_is_named_if_the_system_names_it, make_root,
                                        remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
