"""What the everyday commands wait for: calls to Google in turn, and imports."""

import os
import re
import subprocess
import sys
import threading
from urllib.parse import unquote

import pytest

from support.stage import UP, Stage
from tpuctl.parallel import WIDTH
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location
from tpuctl.sim.server import Server

LOOKUP = (r"/b\?project", "cluster.json")


class RoundTrips:
    """Answers no call of a round until all of them have come, and notes any other call."""

    def __init__(self, *rounds):
        barriers = [threading.Barrier(len(calls), timeout=30) for calls in rounds]
        self.missing = [(c, b) for calls, b in zip(rounds, barriers, strict=True) for c in calls]
        self.unexpected, self._lock = [], threading.Lock()

    def __call__(self, request, handle):
        call = unquote(request.target) + request.body[:300].decode(errors="replace")
        with self._lock:
            if expected := next((e for e in self.missing if re.search(e[0], call)), None):
                self.missing.remove(expected)
            elif self.missing:
                self.unexpected.append(call)
        if expected:
            expected[1].wait()
        return handle(request)


@pytest.fixture
def used(tpuctl):
    (tpuctl.folder / "train.py").write_text("first")
    tpuctl.ok(UP)
    tpuctl.ok("run -- train steps=1")
    (tpuctl.folder / "train.py").write_text("edited")
    return tpuctl


def test_status_takes_three_round_trips(used):
    trips = used.traps["user"] = RoundTrips(
        LOOKUP,
        ("/nodes/", "/instances/", "prefix=hosts/", "prefix=queue/", "prefix=claims/"),
        ("prefix=orders/&", "/o/queue/000001", "prefix=runs/000001/snapshots/"),
        ("the end",),
    )

    assert "succeeded" in used.ok("status").out
    assert (len(trips.missing), trips.unexpected) == (1, [])


def test_an_edit_is_queued_in_four_round_trips(used):
    trips = used.traps["user"] = RoundTrips(
        LOOKUP,
        ("cluster.json", "/instances/", "prefix=queue/", "prefix=staged/code/"),
        ("prefix=queue/", '"name": "staged/code/'),
        ('"name": "queue/000002',),
    )

    used.ok("run -d -- train steps=1")

    assert (trips.missing, trips.unexpected) == ([], [])


def test_exec_knows_its_hosts_after_two_round_trips(used):
    trips = used.traps["user"] = RoundTrips(LOOKUP, ("/nodes/", "prefix=hosts/"), ("the end",))

    assert "no worker 9" in used("exec --worker 9 -- true").err
    assert (len(trips.missing), trips.unexpected) == (1, [])


@pytest.mark.parametrize("command", ["runs", "sweeps sweep-1", "metrics sweep-1"])
def test_the_metrics_of_several_runs_are_read_at_once(used, command):
    used.ok("sweep --grid x=1,2 --minimize loss -- train steps=1 loss={x}")
    trips = used.traps["user"] = RoundTrips((r"000002/.*/metrics.json", r"000003/.*/metrics.json"))

    used.ok(command)

    assert trips.missing == []


def test_down_saves_one_long_log_among_short_ones_at_full_width(used):
    used.ok("sweep --grid x=1,2,3,4,5 -- train steps=1 loss={x}")
    store = used.storage().store(Location(used.buckets[0]["name"]))
    chunks = [paths.log_chunk(3, 1, 9, offset) for offset in range(300)]
    for chunk in chunks:
        store.write(chunk, b"x")
    trips = used.traps["user"] = RoundTrips([f"{chunk}.alt=media" for chunk in chunks[:WIDTH]])

    used.ok("down --purge -y")

    assert trips.missing == []


def test_ls_lists_buckets_tpus_and_vms_at_once(used):
    trips = used.traps["user"] = RoundTrips((r"/b\?project", "/-/nodes", "aggregated/instances"))

    used.ok("ls")

    assert trips.missing == []


def test_a_plan_is_made_from_the_record_as_it_is_and_not_as_it_was_found(used):
    cluster = used.client().cluster("bert")
    used.ok("delete-tpu -n bert --yes")

    with pytest.raises(Exception, match="cannot run a job"):
        cluster.plan_run(None, ["train"])


@pytest.mark.slow
def test_status_and_run_import_nothing_heavy(tmp_path):
    heavy = {"asyncssh", "cryptography", "grpc", "numpy", "pydantic", "tenacity", "googleapiclient"}
    heavy |= {"google.cloud.storage", "tpuctl.cli.commands.data", "tpuctl.cluster.up"}
    code = "import sys; from tpuctl.cli.main import execute; "
    code += "assert not execute(sys.argv[1:]); print(*sys.modules)"
    with Stage(tmp_path) as stage:
        stage.ok(UP)
        (stage.folder / "train.py").write_text("print(1)")
        with Server(stage.sim):
            environment = {**os.environ, **stage.environment, **stage.sim.environment()}
            for line in ("status", "run -d train.py -n bert --env A=1"):
                loaded = subprocess.check_output(
                    [sys.executable, "-c", code, *line.split()], env=environment, cwd=stage.folder
                )
                assert heavy & set(loaded.decode().split()) == set(), line
