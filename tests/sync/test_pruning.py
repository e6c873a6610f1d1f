"""Old snapshots go, however busy the job keeps its hosts."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support.snapshot_hosts import Cloud


def save_nonstop(gang, hosts, saves):
    """Each upload takes so long that the job has saved again meanwhile."""
    steps = itertools.count()

    def slow(method, url):
        if method == "POST":
            gang.cloud.sleep(5)
            for rank, host in enumerate(hosts):
                host.replace(f"checkpoints/shard-{rank}", str(next(steps)))

    slow("POST", "")
    gang.cloud.before_request = slow
    while not gang.saved.newest or gang.saved.newest.number < saves:
        gang.rest(1)
    gang.cloud.before_request = lambda method, url: None


@pytest.mark.slow
def test_pruning_keeps_up_with_saves_that_never_pause(gang):
    save_nonstop(gang, gang.start(4), 20)

    assert len(gang.cloud.names("runs/000001/files/0001/0000/")) <= 2 * 7


def test_a_run_that_ends_in_the_middle_of_a_pass_keeps_only_its_last_saves(gang):
    save_nonstop(gang, [host := gang.start()], 7)

    host.end()
    host.saver.prune()

    assert len([name for name in gang.cloud.names() if name.endswith("shard-0")]) == 3


@pytest.mark.parametrize("how", ["start", "resume"])
def test_the_listings_of_all_hosts_are_read_at_once(gang, monkeypatch, how):
    for rank, host in enumerate(gang.start(3)):
        host.write(f"checkpoints/shard-{rank}")
        host.end()
    together, serial = threading.Barrier(3, timeout=20), Cloud.bucket

    def meet(method, url):
        if method == "GET" and "checkpoints.jsonl.gz" in url:
            together.wait()

    with ThreadPoolExecutor(3) as pool:
        monkeypatch.setattr(Cloud, "bucket", lambda cloud: replace(serial(cloud), pool=pool))
        gang.cloud.before_request = meet
        assert len(getattr(gang, how)(1).texts("checkpoints")) == 3
