"""The C tests again under compute-sanitizer, on our kernels only, for as long as there is time."""

import itertools
import math
import os
import re
import shutil

from gpu_check.checks import LARGE_TESTS, judge_tests, test_programs
from gpu_check.kit import CORES, in_parallel
from gpu_check.machine import toolkits
from gpu_check.verdicts import Failed, Skipped

TOOLS = ["memcheck", "racecheck", "synccheck"]
OPTIONS = [
    "--kernel-name=kernel_substring=kernel_entry",
    # It only empties the cache before each timing of a matmul, but would take most of the time.
    "--kernel-name-exclude=kernel_substring=evict_kernel",
    # The back end checks each call itself, and some tests provoke errors.
    "--report-api-errors=no",
    "--error-exitcode=1",
    "--print-limit=10",
    "--racecheck-num-workers=2",
]
# A sanitizer and its program meet on one of a few ports, so those that run together need their own.
FIRST_PORT = 49152
PORTS_EACH = 16
ROUTINE = re.compile(r"COMPUTE-SANITIZER|SUMMARY|Target application returned an error|^$")


def find_sanitizer():
    folders = [os.environ.get("PATH", ""), *(str(home / "bin") for home in toolkits())]
    return shutil.which("compute-sanitizer", path=":".join(folders))


def findings(lines):
    said = (line.removeprefix("=========").strip() for line in lines if line.startswith("========="))
    return " ".join(line for line in said if not ROUTINE.search(line))


class Sanitizers:
    def __init__(self, kit):
        self.kit = kit
        self.sanitizer = find_sanitizer()

    def run(self):
        if not self.sanitizer:
            raise Skipped("there is no compute-sanitizer on the path or in the toolkit")
        tests = [name for name in test_programs(self.kit) if name not in LARGE_TESTS]
        # Few may finish, so all start at once if the cores allow.
        in_parallel(self.sanitize, enumerate(itertools.product(TOOLS, tests)), 2 * CORES)

    def sanitize(self, numbered):
        number, (tool, name) = numbered
        under = [self.sanitizer, f"--tool={tool}", f"--port={FIRST_PORT + number * PORTS_EACH}", *OPTIONS]
        with self.kit.report.row(f"{tool}, {name}") as row, self.kit.start_ours(name, under=under) as program:
            # Under racecheck, one test may take minutes.
            program.patience_s = math.inf
            try:
                row.detail = judge_tests(program)
            finally:
                if "Device not supported" in (found := findings(program.lines)):
                    raise Skipped(found)
                if found:
                    raise Failed(found)
