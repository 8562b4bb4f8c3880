"""Samples what a process holds, and judges whether that is flat."""

import os
import re
from itertools import pairwise
from pathlib import Path
from statistics import median

# How much steady growth is allowed, from the first to the last fifth of the samples after the warm-up.
ALLOWED_GROWTH = {"KiB": 1024, "descriptors": 2}
# Grammars differ in size, so a full cache of them swings by several MiB as it turns over. That would hide a
# small leak, and so only one worker gets ever-new ones.
ALLOWED_WITH_NEW_GRAMMARS = ALLOWED_GROWTH | {"KiB": 8192}


def sample(pid):
    """Memory is resident or swapped. Pages of files are left out: the kernel drops and rereads them."""
    status = Path(f"/proc/{pid}/status").read_text()
    kib = sum(map(int, re.findall(r"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status, re.MULTILINE)))
    return {"KiB": kib, "descriptors": len(os.listdir(f"/proc/{pid}/fd"))}


def fifths(samples, unit):
    """Medians, so that the jobs and connections of one moment do not count."""
    size = len(samples) // 5
    parts = [samples[len(samples) - (5 - number) * size :][:size] for number in range(5)]
    return [round(median(each[unit] for each in part)) for part in parts]


def steady_growth(course):
    """A leak adds to every part. One step is none: a batch larger than any before touches a new huge page."""
    steps = [later - earlier for earlier, later in pairwise(course)]
    return round(median(steps) * len(steps))


def judge(name, samples, allowances):
    """Prints the course of each figure, and returns a list of what grew."""
    problems = []
    for unit, allowed in allowances.items():
        course = fifths(samples, unit)
        print(f"{name:8} {unit:12}" + "".join(f"{value:8}" for value in course))
        if (growth := steady_growth(course)) > allowed:
            problems.append(f"{name} grew steadily, by {growth} {unit}; {allowed} are allowed")
    return problems
