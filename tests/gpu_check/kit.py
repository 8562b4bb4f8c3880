"""What the parts of a run share: the options, the folders, the clock and the programs that are running."""

import contextlib
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_check.program import Program
from gpu_check.verdicts import OUT_OF_TIME, Unfinished
from support.worker import environment

CORES = len(os.sched_getaffinity(0))


class Kit:
    def __init__(self, folder, options, report, cleanup):
        self.folder = folder
        self.options = options
        self.report = report
        self.deadline = None  # of the part that is running, by time.monotonic
        self.cublas_folder = None
        self._cleanup = cleanup
        self._interrupted = False
        self._programs = []
        self.scratch = options.scratch or self.temporary_folder()
        self.programs = self.scratch / ("emulated" if options.toy else "gpu")
        self.temporary = self.temporary_folder()
        cleanup.callback(self.stop_programs)

    def temporary_folder(self, parent=None):
        """It is removed at the end of the run."""
        folder = Path(tempfile.mkdtemp(prefix="sluice-gpu-kit-", dir=parent))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def picks(self, name):
        return not self.options.only or self.options.only.search(name)

    def interrupt(self, *_):
        """Every wait ends as at a deadline, so the run still cleans up and prints its summary."""
        self._interrupted = True

    def require_time(self):
        if self._interrupted:
            raise Unfinished("interrupted")
        if time.monotonic() > self.deadline:
            raise Unfinished(OUT_OF_TIME)

    @contextlib.contextmanager
    def keeping(self, share):
        """Within the block, the deadline is earlier by this share of the time that is left."""
        deadline = self.deadline
        self.deadline -= share * max(0, deadline - time.monotonic())
        yield
        self.deadline = deadline

    def wait_until(self, condition):
        """Returns its first true value."""
        while not (result := condition()):
            self.require_time()
            time.sleep(0.02)
        return result

    def result_of(self, future):
        self.wait_until(future.done)
        return future.result()

    def start(self, *command, **variables):
        """Returns a Program, to use in a `with` block."""
        self.require_time()
        self._programs.append(program := Program(self, command, variables))
        return program

    def start_ours(self, name, *arguments, under=()):
        """`under` is the command of a tool that runs it. The driver may be found through the user's
        LD_LIBRARY_PATH, so that stays ahead."""
        search = [str(each) for each in (os.environ.get("LD_LIBRARY_PATH"), self.cublas_folder) if each]
        variables = {"LD_LIBRARY_PATH": ":".join(search)} if search else {}
        return self.start(*under, self.programs / name, *arguments, **variables)

    def environment(self, variables):
        # A program that is killed leaves its temporary files behind.
        return environment(TMPDIR=str(self.temporary), **variables)

    def stop_programs(self):
        for program in self._programs:
            program.stop()


def in_parallel(action, items, at_once):
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(action, items))
