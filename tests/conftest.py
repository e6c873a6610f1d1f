"""Keeps every test but the live one on loopback and away from the user's own settings."""

import gc
import os
import signal
import sys
import time

import pytest

from support import loopback

sys.addaudithook(loopback.GUARD)
# A shell's background job ignores SIGINT, and would hand that down. A handler is not.
signal.signal(signal.SIGINT, signal.default_int_handler)
# With Google's clients loaded, each full collection scans millions of objects.
gc.set_threshold(50_000)
# An agent rests many times as long as a scan took, so one collection would upset a virtual clock.
time.thread_time = lambda: 0.0

# Started last, one of these would keep a worker busy long after the others have run out of work.
LONGEST_FIRST = ("libraries/", "faults/", "e2e/", "survival/", "jobs/", "cold/", "hosts/")


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        starts = [name.startswith(folder) for folder in LONGEST_FIRST]
        return [*starts, True].index(True)

    items.sort(key=place)


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path_factory):
    if request.node.get_closest_marker("live"):
        monkeypatch.setattr(loopback.GUARD, "armed", False)
        return
    scratch = tmp_path_factory.mktemp("user")
    for name in list(os.environ):
        if name.startswith(("CLOUDSDK_", "GOOGLE_", "GCLOUD_", "TPUCTL_", "STORAGE_EMULATOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TPUCTL_HOME", str(scratch / "tpuctl"))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(scratch / "gcloud"))
    for name, value in loopback.NO_PROBES.items():
        monkeypatch.setenv(name, value)
    if not request.node.get_closest_marker("installs"):
        for name, value in loopback.DEAD_PROXY.items():
            monkeypatch.setenv(name, value)
