"""Tests wait for events, and give up only after far longer than a busy machine needs."""

import time

PATIENCE_SECONDS = 60


def wait_until(condition, failure="gave up waiting", seconds=PATIENCE_SECONDS):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, failure
        time.sleep(0.005)
    return result
