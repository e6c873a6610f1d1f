"""A slice of 256 hosts, and what the command line asks of Google as slices grow."""

import subprocess
import sys
from collections import Counter

import pytest

from support.stage import UP, Stage, steps

LARGE = "up -n bert --zone us-central2-b --size v4-2048 --spot"


def requests_of(stage, line, code=0):
    seen = []

    def count(request, handle):
        seen.append(request)
        return handle(request)

    stage.traps["user"] = count
    assert stage(line).code == code
    del stage.traps["user"]
    return seen


@pytest.fixture
def large(tmp_path):
    with Stage(tmp_path / "large") as stage:
        stage.sim.set_quota("v4-2048", 2048)
        stage.ok(LARGE)
        yield stage


@pytest.mark.slow
def test_a_run_on_256_hosts_starts_fails_as_a_gang_and_goes_down(large):
    assert len(large.ok("status --json").json["hosts"]) == 256
    began, calls = large.clock.time(), Counter(large.sim.calls)

    result = large("run -- train steps=3 fail=200:7")

    assert (result.code, result.out[: len(steps(1, 3))]) == (7, steps(1, 3))
    assert "failed on worker 200" in result.err
    assert sum(name.endswith("-done.json") for name in large.objects) == 256
    # A new bucket takes about 1,000 writes and 5,000 reads a second.
    calls, seconds = Counter(large.sim.calls) - calls, large.clock.time() - began
    assert calls["objects.insert"] / seconds < 500
    assert (calls["objects.get"] + calls["objects.list"]) / seconds < 1000
    large.ok("down")
    assert large.everything == []


@pytest.mark.slow
@pytest.mark.parametrize("worker", ["0", "all"])
def test_following_a_run_takes_no_more_requests_on_256_hosts_than_on_4(large, tmp_path, worker):
    def asked(stage):
        stage.ok("run -d -- train steps=1000 quiet=2")
        stage.until(lambda: stage.run().state == "running")
        stage.wait(3)
        status = requests_of(stage, "status")
        stage.after(6, stage.interrupt)
        polls = requests_of(stage, f"logs -f --tail 0 --worker {worker}", code=130)
        return len(status), len(polls)

    many = asked(large)
    with Stage(tmp_path / "small") as small:
        small.ok(UP)
        assert many == asked(small)


@pytest.mark.slow
def test_hosts_are_told_who_follows_them_and_nothing_of_it_outlives_down(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok("run -d -- train steps=100 output=0")
    tpuctl.wait(30)
    with tpuctl.unchanged():
        tpuctl.ok("logs")

    tpuctl.ok("logs -f")

    marks = [c.resource for c in tpuctl.changes("objects.insert") if "watched" in c.resource]
    assert [name.rpartition("/")[2] for name in marks] == ["watched-first.json"] * 4
    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_the_quick_commands_import_none_of_the_large_clients():
    modules = "api.client api.run_plan cluster.ssh.access cloud.storage cloud.tpu"
    code = "".join(f"import tpuctl.{name}; " for name in (*modules.split(), "cloud.compute"))
    large = {"grpc", "google.protobuf", "google.cloud.storage", "googleapiclient", "numpy"}

    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}import sys; print(*sys.modules)"]
    )

    assert large & set(loaded.decode().split()) == set()
