"""What a process costs, as Linux counts it."""

import re
import time
from pathlib import Path


def peak_memory_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def forget_peak_memory(pid):
    """The peak becomes what it holds now."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def cpu_seconds(pid):
    """Of the threads alive now, to the nanosecond: the process's own counters tick only every 10 ms."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def core_share(pid, seconds):
    """The share of one core that it uses over the next `seconds`."""
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds
