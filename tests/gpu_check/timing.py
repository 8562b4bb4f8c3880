"""Times the workloads, with the GPU to themselves. Those of one setup share a process."""

import collections
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gpu_check import matmuls
from gpu_check.machine import available_memory_bytes
from gpu_check.models import checkpoint_bytes, write_checkpoint
from gpu_check.report import shown
from gpu_check.verdicts import PASSED, Failed
from gpu_check.workloads import UNITS, workloads_for

SHARED_MEMORY = Path("/dev/shm")
TOY_ROWS = 32


def results_in(lines):
    return [json.loads(line) for line in lines if line.startswith("{")]


def write_once(model, root):
    """A toy has the name of the model that it stands for, but not its size."""
    folder = root / f"{model.name.replace(' ', '-')}-{checkpoint_bytes(model)}"
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        partial.mkdir(exist_ok=True)
        write_checkpoint(model, partial)
        partial.rename(folder)
    return folder


class Timing:
    def __init__(self, kit):
        self.kit = kit
        self.workloads = [each for each in workloads_for(kit.options.toy) if kit.picks(each.name)]
        self.results = {}
        self.shapes_shown = set()
        models = dict.fromkeys(workload.setup.model for workload in self.workloads)
        root = self.choose_folder(sum(map(checkpoint_bytes, models)))
        writers = ThreadPoolExecutor(len(models) or 1)
        self.checkpoints = {model: writers.submit(write_once, model, root) for model in models}

    def choose_folder(self, size):
        """A virtual machine's disk may take minutes over the checkpoints, so memory comes first."""
        if self.kit.options.scratch or not os.access(SHARED_MEMORY, os.W_OK):
            return self.kit.scratch
        room = min(shutil.disk_usage(SHARED_MEMORY).free, available_memory_bytes() / 2)
        return self.kit.temporary_folder(SHARED_MEMORY) if 1.1 * size < room else self.kit.scratch

    def run(self):
        """Those that a failure has left over go last: they may all hang in turn."""
        for written in self.checkpoints.values():
            self.kit.wait_until(written.done)  # a writer would disturb the timings
        groups = itertools.groupby(self.workloads, lambda workload: workload.setup)
        queue = collections.deque(list(group) for _, group in groups)
        while queue:
            workloads = queue.popleft()
            if left_over := self.run_process(workloads[0].setup, workloads):
                queue.append(left_over)

    def run_process(self, setup, workloads):
        """Returns those that are left for another process, after one that failed."""
        with self.kit.report.row(f"{setup.name}, load") as loading:
            program = self.start(setup, workloads)
            try:
                loading.detail = program.wait_for(self.loaded)
            except Exception:
                program.stop()
                raise
        if loading.verdict != PASSED:
            return []
        with program:
            self.show_matmuls(setup, program.lines)
            for index, workload in enumerate(workloads):
                with self.kit.report.row(workload.name) as row:
                    result = program.wait_for(lambda lines, index=index: results_in(lines)[index:])[0]
                    self.record(row, workload, result)
                if workload not in self.results:
                    return workloads[index + 1 :]
        return []

    def start(self, setup, workloads):
        options = setup.options()
        if self.kit.options.toy:
            options.append(f"--rows={TOY_ROWS}")
        if any(workload.figure == "start_s" for workload in workloads):
            options.append("--self-test")
        folder = self.kit.result_of(self.checkpoints[setup.model])
        return self.kit.start_ours("workload", *options, folder, *(each.argument() for each in workloads))

    @staticmethod
    def loaded(lines):
        return next((line[line.index("loaded in") :] for line in lines if "loaded in" in line), None)

    def show_matmuls(self, setup, lines):
        report = self.kit.report
        for shape, buckets in matmuls.read_buckets(lines).items():
            report.save("matmul.txt", matmuls.whole(f"{setup.name}: {shape}", buckets))
            if shape not in self.shapes_shown:
                self.shapes_shown.add(shape)
                report.matmul_digest.append(matmuls.digest(shape, buckets))
                report.say(" " * 8 + report.matmul_digest[-1])

    def record(self, row, workload, result):
        self.results[workload] = result
        row.figure = result[workload.figure]
        row.detail = f"{shown(row.figure)} {UNITS[workload.figure]}"
        self.kit.report.figures[workload.heading] |= {"Sluice": row.figure, "H100 target": workload.target}
        if workload.setup.switch:
            self.compare_without_switch(row, workload, result)

    def compare_without_switch(self, row, workload, result):
        plain = self.results.get(replace(workload, setup=replace(workload.setup, switch="")))
        if not plain:
            row.detail += ", with no run without it to compare"
        elif plain["answers"] != result["answers"]:
            raise Failed(f"{row.detail}, but its answers differ from those without it")
        else:
            row.detail += f", against {shown(plain[workload.figure])} without it; the same answers"
