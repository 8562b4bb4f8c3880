"""A process that can neither outlast its part's deadline nor hang for long. Its output goes to the log."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time

from gpu_check.verdicts import Failed

# A process that is stuck in the GPU's driver may not die at all.
DYING_S = 10


class Program:
    def __init__(self, kit, command, variables):
        command = list(map(str, command))
        self.kit = kit
        self.patience_s = kit.options.patience
        self.lines = []  # of both its outputs, so far
        self._title = shlex.join([*(f"{name}={value}" for name, value in variables.items()), *command])
        self._started = self._heard = time.monotonic()
        self._stopped = False
        self._unended_line = b""
        # A file never fills, as a pipe would while nobody reads.
        with tempfile.NamedTemporaryFile(dir=kit.temporary) as output:
            self._reader = open(output.name, "rb")  # noqa: SIM115
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=kit.folder,
                env=kit.environment(variables),
                process_group=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def status(self):
        return self._process.returncode

    def has_ended(self):
        """Also reads its new lines. Fails if it has hung."""
        if self._stopped:
            return True
        ended = self._process.poll() is not None
        self._read(ended)
        if not ended and time.monotonic() - self._heard > self.patience_s:
            raise Failed(f"hung: silent for {self.patience_s:g} s after {self.last_words()!r}")
        return ended

    def wait_for(self, found):
        """Returns the first true value that `found` makes of the lines. Fails if it ends without one."""
        self.kit.wait_until(lambda: self.has_ended() or found(self.lines))
        if result := found(self.lines):
            return result
        raise self.failure()

    def wait(self):
        """Returns the exit status."""
        self.kit.wait_until(self.has_ended)
        return self.status

    def output(self):
        """Returns all its lines, if it succeeds."""
        with self:
            if self.wait():
                raise self.failure()
        return self.lines

    def last_words(self):
        return next((line.strip() for line in reversed(self.lines) if line.strip()), "")

    def failure(self, words=None):
        ending = signal.strsignal(-self.status) if self.status < 0 else f"status {self.status}"
        return Failed(f"{ending}: {words or self.last_words()}")

    def stop(self):
        if self._stopped:
            return
        self._stopped = True
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(DYING_S)
        self._read(ended=True)
        self._reader.close()
        elapsed_s = time.monotonic() - self._started
        self.kit.report.log(f"{self._title}  # status {self.status} after {elapsed_s:.1f} s", self.lines)

    def _read(self, ended):
        output = self._reader.read()
        if output:
            self._heard = time.monotonic()
        *whole, self._unended_line = (self._unended_line + output).split(b"\n")
        if ended and self._unended_line:
            whole.append(self._unended_line)
            self._unended_line = b""
        self.lines += [line.decode(errors="replace") for line in whole]
