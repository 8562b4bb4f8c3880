"""The GPU's two ceilings, the limits that follow from them, and the same workloads in plain PyTorch."""

import importlib.util
import math
import sys

from gpu_check.report import shown
from gpu_check.timing import results_in
from gpu_check.verdicts import Failed, Skipped
from gpu_check.workloads import UNITS, limit, workloads_for


class PyTorch:
    def __init__(self, kit):
        self.kit = kit
        self.workloads = [each for each in workloads_for(kit.options.toy) if kit.picks(each.name)]

    def run(self):
        """In a process of its own: PyTorch never gives all of its memory back, and may hang too."""
        if not importlib.util.find_spec("torch"):
            raise Skipped("PyTorch is not installed")
        compared = [each for each in self.workloads if each.has_baseline]
        device = "cpu" if self.kit.options.toy else "cuda"
        command = [sys.executable, "-B", "-m", "gpu_check.baseline", device]
        names = [each.name for each in compared]
        with self.kit.start(*command, *names, OMP_NUM_THREADS="1") as program:
            # Its import alone can take a minute from a cold disk.
            program.patience_s = math.inf
            self.record_ceilings(self.result(program, 0))
            for index, workload in enumerate(compared, 1):
                with self.kit.report.row(workload.name) as row:
                    row.figure = self.result(program, index)["figure"]
                    row.detail = f"{shown(row.figure)} {UNITS[workload.figure]}"
                    self.kit.report.figures[workload.heading]["PyTorch"] = row.figure

    @staticmethod
    def result(program, index):
        result = program.wait_for(lambda lines: results_in(lines)[index:])[0]
        if "error" in result:
            raise Failed(result["error"])
        return result

    def record_ceilings(self, ceilings):
        report = self.kit.report
        for name, figure in [
            ("copy, GB/s", ceilings["bytes_per_s"] / 1e9),
            ("bf16 matmul, TFLOP/s", ceilings["operations_per_s"] / 1e12),
        ]:
            with report.row(name) as row:
                row.figure, row.detail = figure, shown(figure)
                report.figures[name]["Limit"] = figure
        for workload in self.workloads:
            report.figures[workload.heading]["Limit"] = limit(workload, **ceilings)
