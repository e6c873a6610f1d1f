import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys
from tpuctl.cli import main

def clean_up_after_a_signal(_):
    number = signal.Signals[sys.argv[1]]
    try:
        signal.raise_signal(number)
    except KeyboardInterrupt:
        signal.raise_signal(number)
        print("cleaned up")
    return 130

signal.signal(signal.SIGHUP, signal.SIG_DFL)
main.time.monotonic = lambda: 0.0
main.execute = clean_up_after_a_signal
main.main()
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_that_comes_twice_at_once_does_not_end_the_clean_up(name):
    ended = subprocess.run([sys.executable, "-c", PROGRAM, name], capture_output=True, text=True)

    assert (ended.returncode, ended.stdout) == (130, "cleaned up\n")
