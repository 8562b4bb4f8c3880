"""The method and time of each shape's matmul in each bucket, from the back end's debug lines."""

import collections
import itertools
import re
from typing import NamedTuple

LINE = re.compile(r"\bmatmul (?P<shape>.+?), (?P<rows>\d+) rows?: (?P<method>.+), (?P<us>[\d.]+) us$")


class Bucket(NamedTuple):
    rows: int
    method: str
    us: float


def read_buckets(lines):
    """A list for each shape, by rows. A shape that was planned twice has its later choices."""
    shapes = collections.defaultdict(dict)
    for match in filter(None, map(LINE.search, lines)):
        rows = int(match["rows"])
        shapes[match["shape"]][rows] = Bucket(rows, match["method"], float(match["us"]))
    return {shape: sorted(buckets.values()) for shape, buckets in shapes.items()}


def whole(shape, buckets):
    return [shape, *(f"{each.rows:>8} rows {each.us:>10.1f} us  {each.method}" for each in buckets)]


def kind_of_method(bucket):
    return re.sub(r" algorithm \d+|'s \w+ for \d+ rows", "", bucket.method)


def digest(shape, buckets):
    """One line, in which neighbours that differ only in cuBLASLt's algorithm are one run."""
    runs = []
    for method, run in itertools.groupby(buckets, kind_of_method):
        run = list(run)
        ends = [run[0], run[-1]] if len(run) > 1 else run
        rows = "-".join(str(each.rows) for each in ends)
        runs.append(f"{rows} {method} {'-'.join(f'{each.us:.0f}' for each in ends)} us")
    return f"{shape}: {'; '.join(runs)}"
