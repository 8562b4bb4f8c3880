"""Takes each barrier and wait out of a copy of the CUDA back end in turn: a test must fail each time."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SYNCHRONISING = re.compile(
    r" +(__syncthreads\(\)|cp_async_wait<.*>\(\)|cp_async_commit\(\)|gpu_finish\(gpu\)"
    r"|pdl_wait\(\)|named_barrier<.*>\(\)|hand_over\(\)|wgmma_(begin|commit)\(\)"
    r"|gpu_check\(.*cuda(Event|Stream)Synchronize.*\));\n"
)
NAMES = ["matmuls", "fusion", "machine_attention", "machine", "operations", "attention", "sparse_attention"]
TESTS = [f"build/cuda/emulated/test_{name}" for name in NAMES]


def failing_test(copy):
    subprocess.run(
        ["make", "--silent", "--jobs=2", "BUILD=build", "CXX_WARNINGS=", *TESTS], cwd=copy, check=True
    )
    for test in TESTS:
        if subprocess.run(["timeout", "300", test], cwd=copy, capture_output=True).returncode:
            return Path(test).name
    return None


def main():
    copy = Path(sys.argv[1]).resolve()
    shutil.rmtree(copy / "kernels", ignore_errors=True)
    for folder in ["common", "kernels", "make", "producer-tools", "schemas", "scripts", "tests", "worker"]:
        shutil.copytree(ROOT / folder, copy / folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "Makefile", copy)
    sources = {
        path: path.read_text().splitlines(keepends=True) for path in sorted(copy.glob("kernels/cuda/*"))
    }
    for path in sources:
        path.touch()
    if test := failing_test(copy):
        sys.exit(f"{test} fails with nothing taken out")
    outcomes = []
    for path, lines in sources.items():
        # The emulator has twins of what is in primitives.cuh.
        removable = [] if path.name == "primitives.cuh" else lines
        for index in (index for index, line in enumerate(removable) if SYNCHRONISING.fullmatch(line)):
            path.write_text("".join([*lines[:index], "\n", *lines[index + 1 :]]))
            outcomes.append(failing_test(copy))
            path.write_text("".join(lines))
            print(
                f"{outcomes[-1] or 'NOT CAUGHT':<24}{path.name}:{index + 1}: {lines[index].strip()}",
                flush=True,
            )
    print(f"{sum(map(bool, outcomes))} of {len(outcomes)} removals were caught.")
    return not (outcomes and all(outcomes))


sys.exit(main())
