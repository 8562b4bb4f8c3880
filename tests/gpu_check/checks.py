"""The C tests on the GPU, and the worker's self-test at the shapes of the workloads."""

import re
from functools import partial

from gpu_check.kit import CORES, in_parallel
from gpu_check.models import write_config
from gpu_check.verdicts import Failed, Unfinished
from gpu_check.workloads import workloads_for

# These take most of the GPU's memory, so they run last, and alone.
LARGE_TESTS = ["test_scale"]
LARGE_TESTS_SHARE = 0.35  # of the part's time
# Each takes a CUDA context, and a self-test some gigabytes more.
AT_ONCE = min(CORES, 12)


def test_programs(kit):
    return [path.name for path in sorted(kit.programs.glob("test_*")) if kit.picks(path.name)]


def tests_that(word, lines):
    """The names in cmocka's lines such as `[  FAILED  ] name`."""
    found = (re.fullmatch(rf"\[ *{word} *\] (?!\d+ test)(.+)", line) for line in lines)
    return list(dict.fromkeys(match[1] for match in found if match))


def judge_tests(program):
    """Waits for a program of cmocka's tests, and says how many passed. A failure so far is one even if its
    time runs out."""
    try:
        program.wait()
    except Unfinished as ending:
        if not tests_that("FAILED", program.lines):
            passed = len(tests_that("OK", program.lines))
            raise Unfinished(f"{ending}, after {passed} tests passed") from None
    failed, passed = (tests_that(word, program.lines) for word in ("FAILED", "OK"))
    if failed:
        reasons = [line for line in program.lines if re.search("ERROR|is not within|error:", line)]
        raise Failed(f"{len(failed)} tests, the first {failed[0]}: {' '.join(reasons[:2])}")
    if program.status or not passed:
        raise program.failure()
    pools = dict.fromkeys(line for line in program.lines if line.startswith("a pool of"))
    return "; ".join([f"{len(passed)} test(s)", *pools])


class Checks:
    def __init__(self, kit):
        self.kit = kit

    def run(self):
        kit = self.kit
        tests = test_programs(kit)
        setups = dict.fromkeys(workload.setup for workload in workloads_for(kit.options.toy))
        large = [name for name in tests if name in LARGE_TESTS]
        together = [partial(self.run_tests, name) for name in tests if name not in large]
        together += [partial(self.self_test, each) for each in setups if kit.picks(f"self-test, {each.name}")]
        with kit.keeping(LARGE_TESTS_SHARE if large else 0):
            in_parallel(lambda check: check(), together, AT_ONCE)
        for name in large:
            self.run_tests(name)

    def run_tests(self, name):
        with self.kit.report.row(name) as row, self.kit.start_ours(name) as program:
            row.detail = judge_tests(program)

    def self_test(self, setup):
        with self.kit.report.row(f"self-test, {setup.name}"):
            folder = self.kit.temporary_folder()
            write_config(setup.model, folder)
            # The CPU's threads spin while they wait for each other, so all together must have cores.
            threads = f"--threads={max(1, CORES // 8)}"
            self.kit.start_ours("workload", "--self-test", threads, *setup.options(), folder).output()
