"""How a row ends. Code inside `Report.row` raises these, and any other exception is a failure too."""

PASSED = "passed"
OUT_OF_TIME = "out of time"


class Failed(Exception):
    verdict = "FAILED"


class Unfinished(Exception):
    """The part's time ran out, with nothing wrong so far."""

    verdict = "unfinished"


class Skipped(Exception):
    """This machine lacks a tool that the row needs."""

    verdict = "skipped"
