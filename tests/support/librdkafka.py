"""Which librdkafka a build runs with."""

import re
import subprocess


def librdkafka_version(build):
    """As a tuple of numbers."""
    said = subprocess.check_output([build / "sluice", "--version"], text=True)
    return tuple(map(int, re.search(r"librdkafka\s+(\d+)\.(\d+)\.(\d+)", said).groups()))
