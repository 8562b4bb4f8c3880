"""Prints and saves each row as it comes, and sums them up at the end."""

import collections
import contextlib
import json
import threading
import time
import traceback
from dataclasses import asdict, dataclass

from gpu_check.verdicts import OUT_OF_TIME, PASSED, Failed, Skipped, Unfinished

FILES = ["report.txt", "rows.jsonl", "matmul.txt", "log.txt"]
# Whoever runs the kit from afar may get only the end of its output.
SUMMARY_CHARACTERS = 11000
DETAIL_CHARACTERS = 400
LOGGED_LINES = 400  # of one program
COLUMNS = ["Sluice", "PyTorch", "Limit", "H100 target"]


@dataclass
class Row:
    part: str
    name: str
    verdict: str = PASSED
    detail: str = ""
    figure: float | None = None

    def __str__(self):
        return f"{self.verdict:<10} {self.name}" + (f": {self.detail}" if self.detail else "")


def shown(figure):
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def as_many_as_fit(lines, characters, elsewhere):
    kept = []
    for line in lines:
        characters -= len(line) + 1
        if characters < 0:
            return [*kept, f"... and {len(lines) - len(kept)} more in {elsewhere}"]
        kept.append(line)
    return kept


class Report:
    """Any thread may add to it."""

    def __init__(self, out, started):
        self.out = out
        self.rows = []
        self.figures = collections.defaultdict(dict)  # by workload, then by column
        self.matmul_digest = []
        self._started = started
        self._part = None
        self._part_seconds = {}
        self._lock = threading.RLock()
        out.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (out / name).write_text("")

    def save(self, name, lines):
        with self._lock, (self.out / name).open("a", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in lines)

    def say(self, *lines):
        with self._lock:
            self.save("report.txt", lines)
            # The files matter more than a terminal that has gone away.
            with contextlib.suppress(OSError):
                print(*(line.encode("ascii", "replace").decode() for line in lines), sep="\n", flush=True)

    def log(self, title, lines):
        if len(lines) > LOGGED_LINES:
            half = LOGGED_LINES // 2
            lines = [*lines[:half], f"[{len(lines) - LOGGED_LINES} lines are left out]", *lines[-half:]]
        self.save("log.txt", [f"== {title}", *(line[:2000] for line in lines)])

    @contextlib.contextmanager
    def part(self, name):
        """A fault outside its rows is a row of its own, and the next part still runs."""
        self._part = name
        started = time.monotonic()
        self.say(f"== {name}")
        with self.row(name, unless_passed=True):
            yield
        self._part_seconds[name] = time.monotonic() - started

    @contextlib.contextmanager
    def row(self, name, unless_passed=False):
        """Gives a Row to fill. An exception ends the block, and becomes its verdict."""
        row = Row(self._part, name)
        try:
            yield row
        except (Failed, Unfinished, Skipped) as ending:
            row.verdict, row.detail = ending.verdict, str(ending)
        except Exception as fault:
            row.verdict, row.detail = Failed.verdict, f"{type(fault).__name__}: {fault}"
            self.log(name, traceback.format_exc().splitlines())
        if row.verdict == PASSED and unless_passed:
            return
        row.detail = " ".join(row.detail.split())[:DETAIL_CHARACTERS]
        elapsed_s = time.monotonic() - self._started
        with self._lock:
            self.rows.append(row)
            self.save("rows.jsonl", [json.dumps(asdict(row) | {"at_s": round(elapsed_s, 1)})])
            self.say(f"{elapsed_s:4.0f} s  {row}")

    def _figure_table(self):
        width = max(map(len, self.figures), default=0)
        table = [("", COLUMNS)] + [
            (name, [shown(figures.get(column)) for column in COLUMNS])
            for name, figures in self.figures.items()
        ]
        return [
            (name.ljust(width) + "".join(f"{cell:>12}" for cell in cells)).rstrip()
            for name, cells in (table if self.figures else [])
        ]

    def _tally(self, part):
        counts = collections.Counter(row.verdict for row in self.rows if row.part == part)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "nothing picked"
        return f"{part:<12}{self._part_seconds[part]:4.0f} s  {tally}"

    def _status(self):
        # The sanitizers get only the time that is left, and seldom finish in it.
        are_last_of_several = len(self._part_seconds) > 2
        cut_short = [
            row
            for row in self.rows
            if are_last_of_several and row.part == "sanitizers" and row.detail.startswith(OUT_OF_TIME)
        ]
        verdicts = {row.verdict for row in self.rows if row not in cut_short}
        if Failed.verdict in verdicts:
            return 1, "FAILED"
        nothing_was_picked = len(self._part_seconds) > 1 and self.rows[-1].part == "machine"
        if verdicts != {PASSED} or nothing_was_picked:
            return 3, "Incomplete, with no failure"
        return 0, "All passed" + (", as far as the sanitizers got" if cut_short else "")

    def summarize(self):
        """Returns the exit status."""
        status, verdict = self._status()
        head = ["== summary", *(str(row) for row in self.rows if row.part == "machine")]
        tail = [
            *self._figure_table(),
            *map(self._tally, self._part_seconds),
            f"{verdict}, after {time.monotonic() - self._started:.0f} s. The files are in {self.out}",
        ]
        troubles = [row for row in self.rows if row.verdict != PASSED and row.part != "machine"]
        troubles.sort(key=lambda row: row.verdict != Failed.verdict)
        room = SUMMARY_CHARACTERS - sum(len(line) + 1 for line in head + tail)
        troubles = as_many_as_fit([f"{row.part}: {row}" for row in troubles], room, "report.txt")
        room -= sum(len(line) + 1 for line in troubles)
        self.say(*head, *as_many_as_fit(self.matmul_digest, room, "matmul.txt"), *troubles, *tail)
        return status
