"""Checks the CUDA back end on a GPU, measures it, and prints one table. Needs no network."""

import argparse
import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check.models import write_checkpoint
from gpu_check.workloads import REAL, UNITS, limit, shrink

CHECKS = {
    "test_primitives": "primitives against their twins",
    "test_operations": "each operation against its reference",
    "test_products": "quantized weights, experts and adapters",
    "test_attention": "attention, and a layer against the CPU",
    "test_engine": "the same bits in any batch",
}
# Few checks for each tool: under them a program is many times slower.
SANITIZERS = [
    ("memcheck", "test_operations"),
    ("memcheck", "test_products"),
    ("racecheck", "test_attention"),
    ("racecheck", "test_products"),
    ("synccheck", "test_attention"),
]
CHECK_S = 90
WORKLOADS_S = 240
FAILED = "FAILED"


def read_options():
    parser = argparse.ArgumentParser(prog="make gpu-check GPU_CHECK=", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="set by make")
    parser.add_argument("--toolkit", type=Path, default=Path(), help="set by make")
    parser.add_argument("--checks", nargs="*", choices=CHECKS, default=list(CHECKS), help="default: all")
    parser.add_argument("--scratch", type=Path, help="where checkpoints of up to 16 GB are written")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, with the baseline on the CPU")
    return parser.parse_args()


def verdict(command):
    print("==", *command, file=sys.stderr, flush=True)
    try:
        status = subprocess.run(command, stdout=sys.stderr, timeout=CHECK_S).returncode
    except subprocess.TimeoutExpired:
        return f"{FAILED}: over {CHECK_S} s"
    return FAILED if status else "passed"


def run_checks(options):
    rows = [[CHECKS[name], verdict([options.programs / name])] for name in options.checks]
    sanitizer = shutil.which("compute-sanitizer", path=f"{options.toolkit}/bin:{os.environ['PATH']}")
    for tool, name in SANITIZERS:
        if name in options.checks:
            command = [sanitizer, "--tool", tool, "--error-exitcode", "1", options.programs / name]
            rows.append(
                [f"compute-sanitizer {tool}, {name}", verdict(command) if sanitizer else "not installed"]
            )
    return rows


def run_worker(options, folder, quantization, workloads):
    """A figure for each workload; None from the first that fails."""
    command = ["timeout", str(WORKLOADS_S), options.programs / "workload", folder, quantization]
    arguments = [workload.argument() for workload in workloads]
    lines = subprocess.run(command + arguments, stdout=subprocess.PIPE).stdout.splitlines()
    return [line and json.loads(line)[each.figure] for each, line in itertools.zip_longest(workloads, lines)]


def measure_worker(options, model, workloads):
    figures = []
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        print(f"== {model.name}", file=sys.stderr, flush=True)
        write_checkpoint(model, Path(folder))
        for quantization, group in itertools.groupby(workloads, lambda each: each.quantization):
            figures += run_worker(options, folder, quantization, list(group))
    return figures


def by_model(workloads):
    return [(model, list(group)) for model, group in itertools.groupby(workloads, lambda each: each.model)]


def measure_pytorch(device, workloads):
    """The ceilings and the baseline's figures, or None without a PyTorch that can use the device."""
    if not importlib.util.find_spec("torch"):
        return None
    from gpu_check import baseline

    if not baseline.torch.get_device_module(device).is_available():
        return None
    ceilings = baseline.ceilings(device)
    figures = []
    for model, group in by_model(workloads):
        try:
            llama = baseline.Llama(model, device)
            figures += [baseline.measure(llama, workload) for workload in group]
        except RuntimeError as error:
            print(f"The baseline failed on {model.name}: {error}", file=sys.stderr)
            figures += [None] * len(group)
    return ceilings, figures


def shown(figure):
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def run_workloads(options):
    workloads = list(map(shrink, REAL)) if options.toy else REAL
    # The worker goes first: PyTorch never gives all of its memory back.
    ours = [
        figure for model, group in by_model(workloads) for figure in measure_worker(options, model, group)
    ]
    ceilings, theirs = measure_pytorch("cpu" if options.toy else "cuda", workloads) or (None, [])
    if ceilings:
        rows = [
            ["copy, GB/s", "", "", shown(ceilings[0] / 1e9)],
            ["bf16, TFLOP/s", "", "", shown(ceilings[1] / 1e12)],
        ]
    else:
        rows = [["ceilings and baseline", "", "not installed"]]
    for workload, our, their in itertools.zip_longest(workloads, ours, theirs):
        name = f"{workload.model.name}, {workload.name}, {UNITS[workload.figure]}"
        best = ceilings and limit(workload, *ceilings)
        rows.append([name, shown(our) or FAILED, shown(their), shown(best), shown(workload.target)])
    return rows


def main():
    options = read_options()
    rows = run_checks(options)
    # The speed of wrong kernels is of no interest.
    if not any(FAILED in row[1] for row in rows):
        rows += run_workloads(options)
    for name, *cells in [["", "Sluice", "PyTorch", "Limit", "H100 target"], *rows]:
        print(f"{name:<52}" + "".join(f"{cell:>15}" for cell in cells))
    return any(FAILED in row[1] for row in rows)


sys.exit(main())
