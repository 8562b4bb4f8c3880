#include "base/machine.h"
#include "tests/support/backend_rig.h"
#include "tests/support/folder.h"

static void groups_without_limits_change_nothing(void **state) {
    const char *root = *state;
    int cores = machine_cores(root);
    size_t memory = machine_memory_bytes(root);
    assert_true(cores >= 1 && memory > 0);
    folder_put_text(root, "proc/self/cgroup", "1:cpu:/\n0::/\n");
    folder_put_text(root, "sys/fs/cgroup/cpu.max", "max 100000\n");
    folder_put_text(root, "sys/fs/cgroup/memory.max", "max\n");
    folder_put_text(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    folder_put_text(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(machine_cores(root), cores);
    assert_int_equal(machine_memory_bytes(root), memory);
}

static void the_least_limit_of_any_ancestor_holds(void **state) {
    const char *root = *state;
    folder_put_text(root, "proc/self/cgroup", "0::/pods/worker\n");
    folder_put_text(root, "sys/fs/cgroup/pods/worker/memory.max", "9000000\n");
    folder_put_text(root, "sys/fs/cgroup/pods/memory.max", "5000000\n");
    folder_put_text(root, "sys/fs/cgroup/pods/worker/cpu.max", "150000 100000\n");
    assert_int_equal(machine_memory_bytes(root), 5000000);
    assert_int_equal(machine_cores(root), 1);
}

static void a_container_on_the_first_version_sees_its_group_at_the_top(void **state) {
    const char *root = *state;
    folder_put_text(root, "proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
    folder_put_text(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "7000000\n");
    folder_put_text(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000\n");
    folder_put_text(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_int_equal(machine_memory_bytes(root), 7000000);
    assert_int_equal(machine_cores(root), 1);
}

static void the_processor_is_named_if_the_system_names_it(void **state) {
    char name[32];
    machine_processor_name(name, sizeof name, *state);
    assert_string_equal(name, "CPU");
    folder_put_text(*state, "proc/cpuinfo", "model\t\t: 2\nmodel name\t: Example 9000\nstepping\t: 1\n");
    machine_processor_name(name, sizeof name, *state);
    assert_string_equal(name, "Example 9000");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(groups_without_limits_change_nothing),
        IN_A_FOLDER(the_least_limit_of_any_ancestor_holds),
        IN_A_FOLDER(a_container_on_the_first_version_sees_its_group_at_the_top),
        IN_A_FOLDER(the_processor_is_named_if_the_system_names_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
