"""Checks the CUDA back end on a GPU, and measures it. Needs no network, and nothing outside this folder.

The exit status is 1 if a row failed, 3 if none failed but some were unfinished or skipped, and otherwise 0.
Sanitizers that only run out of time after other parts do not count.
"""

import argparse
import contextlib
import os
import re
import resource
import shutil
import signal
import tempfile
import time
from pathlib import Path

from gpu_check.checks import Checks
from gpu_check.kit import Kit
from gpu_check.machine import Machine
from gpu_check.pytorch import PyTorch
from gpu_check.report import Report
from gpu_check.sanitizers import Sanitizers
from gpu_check.serving import Serving
from gpu_check.timing import Timing

DEADLINE_S = 540
# In order, each with the seconds of the deadline that are kept for it. A part may also use all that the
# earlier ones have left. Making a part starts its preparations, and `run` does the rest.
PARTS = {
    "machine": (Machine, 15),
    "checks": (Checks, 125),
    "serving": (Serving, 240),
    "workloads": (Timing, 105),
    "pytorch": (PyTorch, 30),
    "sanitizers": (Sanitizers, 25),
}


def pattern(text):
    try:
        return re.compile(text)
    except re.error as fault:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {fault}") from None


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="default: all; `machine` always runs")
    parser.add_argument(
        "--only",
        type=pattern,
        metavar="REGEX",
        help="only the programs, checkpoints and workloads whose names it matches",
    )
    parser.add_argument("--deadline", type=float, default=DEADLINE_S, metavar="SECONDS", help="default: 540")
    parser.add_argument(
        "--patience",
        type=float,
        default=50,
        metavar="SECONDS",
        help="a program that is silent for this long has hung; default: 50",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        metavar="FOLDER",
        help="unpack the programs and write the checkpoints here, and keep them for the next run",
    )
    parser.add_argument("--toy", action="store_true", help="needs no GPU: tiny sizes, on the emulator")
    options = parser.parse_args()
    # The emulated programs make no CUDA call that a sanitizer could see.
    picked = options.parts or [name for name in PARTS if not (options.toy and name == "sanitizers")]
    options.parts = [name for name in PARTS if name == "machine" or name in picked]
    if options.scratch:
        options.scratch = options.scratch.resolve()
        try:
            options.scratch.mkdir(parents=True, exist_ok=True)
        except OSError as fault:
            parser.error(f"argument --scratch: {fault}")
    return options


def run_parts(kit, started):
    options, report = kit.options, kit.report
    parts = {name: PARTS[name][0](kit) for name in options.parts}
    for index, (name, part) in enumerate(parts.items()):
        kept_s = sum(PARTS[later][1] for later in options.parts[index + 1 :])
        kit.deadline = started + options.deadline * (1 - kept_s / DEADLINE_S)
        with report.part(name):
            part.run()


def main(folder):
    started = time.monotonic()
    options = read_options()
    # The core of a process that has a GPU's memory mapped would take minutes to write.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    out = Path(os.environ.get("OUT") or tempfile.mkdtemp(prefix="sluice-gpu-report-")).resolve()
    report = Report(out, started)
    with contextlib.ExitStack() as cleanup:
        kit = Kit(folder, options, report, cleanup)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, kit.interrupt)
        shutil.unpack_archive(folder / "programs.tar.xz", kit.scratch)
        run_parts(kit, started)
        kit.stop_programs()
        return report.summarize()
