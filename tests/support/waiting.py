"""Waiting on conditions."""

import os
import time

PATIENCE_S = int(os.environ.get("PATIENCE_S", 90))


def wait_until(condition, what, timeout_s=PATIENCE_S, pause=lambda: time.sleep(0.02)):
    """Returns the condition's first true value. `what` ends the sentence "waited for ..."."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        pause()
    return result
