"""A sluice-worker process."""

import os
import re
import signal
import subprocess

from support.waiting import PATIENCE_S, wait_until

# A worker says this only if it has such a librdkafka, whose producer has failed for good in that one way.
OLD_CLIENT_FAULT = "before 2.3, librdkafka may do so when a broker dies"


def environment(**variables):
    """Ours, less any options that the person who runs the tests has set."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SLUICE_")} | variables


def flags(**options):
    """`max_num_seqs=4` gives `--max-num-seqs 4`; True gives the bare flag, and None nothing."""
    arguments = []
    for name, value in options.items():
        if value is not None:
            arguments.append("--" + name.replace("_", "-"))
            if value is not True:
                arguments.append(str(value))
    return arguments


class Worker:
    def __init__(self, command, log_path, variables=None):
        self.log_path = log_path
        self.may_exit = False
        self.restarts = 0
        self._command = command
        self._environment = environment(**variables or {})
        self._launch()

    def _launch(self):
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._environment
            )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def check(self):
        """Fails if it has ended by itself, unless `may_exit` is set. Only after OLD_CLIENT_FAULT
        is it started again, as its supervisor would do."""
        if self.may_exit or self.process.poll() is None:
            return
        if self.process.returncode != 1 or OLD_CLIENT_FAULT not in self.log:
            raise AssertionError(f"the worker ended with status {self.process.returncode}:\n{self.log}")
        self.restarts += 1
        self.log_path.rename(self.log_path.with_suffix(f".{self.restarts}.log"))
        self._launch()

    def wait_for_log(self, pattern, timeout_s=PATIENCE_S):
        """Returns the match."""

        def match():
            self.check()
            return re.search(pattern, self.log)

        return wait_until(match, f"{pattern!r} in {self.log_path}", timeout_s)

    def wait_until_ready(self):
        self.wait_for_log("ready")
        return self

    def signal(self, number):
        if number not in (signal.SIGSTOP, signal.SIGCONT):
            self.may_exit = True
        self.process.send_signal(number)

    def wait(self):
        """Returns the exit status."""
        self.may_exit = True
        return self.process.wait(PATIENCE_S)

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()
