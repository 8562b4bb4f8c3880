"""A private Kafka or Redis, run by scripts/service.sh."""

import os
import subprocess
from pathlib import Path

from redis import Redis

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "service.sh"

# For a broker that lives for a minute: the optimising compiler would cost more than it saves.
SHORT_LIVED = {"JDK_JAVA_OPTIONS": "-XX:TieredStopAtLevel=1 -Xms64m"}


def free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(int(subprocess.check_output([SCRIPT, "port"])))
    return list(ports)


class Service:
    """Runs inside a `with` block. `settings` are lines for its configuration file, and `variables` are
    added to the script's environment."""

    def __init__(self, kind, folder, *settings, variables=None):
        self.kind = kind
        self.folder = folder
        self.settings = settings
        self.variables = os.environ | (variables or {})
        self.address = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Returns when it serves: on the same address as before, if it has run before."""
        self.address = self._run("start", *self.settings)

    def stop(self):
        self._run("stop")

    def kill(self):
        self._run("kill")

    def restart(self):
        self._run("restart")

    def client(self):
        """Of a Redis."""
        return Redis.from_url(self.address, decode_responses=True)

    def signal(self, number):
        os.kill(self.pid, number)

    @property
    def pid(self):
        return int((self.folder / f"{self.kind}.pid").read_text())

    def _run(self, action, *settings):
        command = [SCRIPT, action, self.kind, self.folder, *settings]
        return subprocess.check_output(command, env=self.variables, text=True).strip()
