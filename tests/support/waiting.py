"""Waiting on a condition, for tests that watch real processes."""

import time


def eventually(predicate, *, timeout=60.0):
    """Return the predicate's first true value. The timeout only bounds a failing test."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout:g} s.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
