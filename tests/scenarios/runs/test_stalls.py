"""A run or a setup that hangs is failed by default, and one that works in silence is not."""

from dataclasses import replace
from unittest import mock

import pytest

from support.inline.job import ScriptedWork
from support.stage import PROVISIONERS, UP, UP_SMALL, Stage
from tpuctl.agent.gcp.upload_meter import Meter
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.hosts import Uploads, read_hosts

pytestmark = pytest.mark.slow

HOUR = 3600
HANG = "train steps=1000000 quiet=5"


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=30) as stage:
        yield stage


def lasted(run):
    return run.ended_at - run.submitted_at


@pytest.mark.parametrize(
    ("job", "what"), [(HANG, "the job stalled"), ("train setup=1000000", "setup stalled")]
)
def test_a_hang_with_a_heartbeat_fails_after_an_hour_and_nothing_bills_on(tpuctl, job, what):
    tpuctl.ok(f"{UP_SMALL} --idle 5m --tpu-only")
    tpuctl.ok(f"run -d -- {job}")
    heartbeat = tpuctl.hosts.user_at(tpuctl.slice)
    heartbeat.cores, heartbeat.bytes_per_second = 0.01, 2_000

    tpuctl.wait(HOUR + 1000)

    run = tpuctl.run()
    assert (run.state, run.exit_code) == ("failed", 124)
    assert HOUR <= lasted(run) <= HOUR + 400
    assert run.reason.startswith(f"{what}: worker 0") and "--stall-timeout off" in run.reason
    assert not tpuctl.hardware


@pytest.mark.parametrize(("idle", "holds_tpu", "hours"), [("2h", False, 2), ("1h", True, 3)])
def test_a_longer_idle_period_or_a_held_tpu_gives_it_longer(tpuctl, idle, holds_tpu, hours):
    tpuctl.ok(f"{UP_SMALL} --idle {idle} --tpu-only")
    tpuctl.ok(f"run -d --down -- {HANG}")
    tpuctl.hosts.user_at(tpuctl.slice).holds_tpu = holds_tpu

    tpuctl.wait(hours * HOUR + 700)

    assert tpuctl.run().exit_code == 124 and lasted(tpuctl.run()) >= hours * HOUR
    assert not tpuctl.hardware


def test_silent_work_on_one_host_is_no_stall(tpuctl):
    tpuctl.ok(f"{UP} --tpu-only")
    tpuctl.ok("run -d -- train steps=4500 quiet=5")
    tpuctl.hosts.user_at(tpuctl.slice, 3).cores = 0.06

    tpuctl.wait(4700)

    assert tpuctl.run().state == "succeeded"


@pytest.mark.parametrize(
    ("up", "run", "quiet"),
    [
        ("--idle off", "", 5),
        ("", "--stall-timeout off", 5),
        ("", "--stall-timeout 2h", 5),
        ("", "", 0),
    ],
)
def test_a_job_that_prints_or_is_allowed_to_sleep_is_left_alone(tpuctl, up, run, quiet):
    tpuctl.ok(f"{UP_SMALL} --tpu-only {up}")
    tpuctl.ok(f"run -d {run} -- train steps=4500 quiet={quiet}")

    tpuctl.wait(4700)

    assert tpuctl.run().state == "succeeded"


@pytest.mark.parametrize("job", [HANG, "train setup=1000000"])
def test_a_stall_timeout_stops_a_job_or_a_setup_that_spins(tpuctl, job):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.ok(f"run -d --stall-timeout 10m -- {job}")
    spinning = tpuctl.hosts.user_at(tpuctl.slice)
    spinning.cores, spinning.holds_tpu = 1, True

    run = tpuctl.finish(seconds=1100)

    assert run.exit_code == 124 and "printed nothing for 10m" in run.reason


@pytest.mark.parametrize("worker", [0, 1])
def test_time_in_which_a_host_cannot_reach_the_bucket_is_no_stall(tpuctl, worker):
    tpuctl.ok(f"{PROVISIONERS['group']} --tpu-only")
    store = tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))
    host = read_hosts(store, tpuctl.slice)[worker].instance
    tpuctl.ok("run -d --stall-timeout 10m -- train steps=1500 quiet=5")
    tpuctl.wait(150)
    fault = tpuctl.fault("error", "objects.*", status=503, principal=host, times=None)
    tpuctl.wait(1200)
    tpuctl.sim.clear_faults()

    assert fault.fired
    assert tpuctl.finish().state == "succeeded"


@pytest.mark.parametrize(("cores", "stays"), [(0, False), (1, True)])
def test_a_hung_job_does_not_bill_for_ever_when_the_bucket_never_returns(tpuctl, cores, stays):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.ok(f"run -d -- {HANG}")
    tpuctl.hosts.user_at(tpuctl.slice).cores = cores
    tpuctl.wait(300)
    tpuctl.fault("error", "objects.*", status=403, times=None)

    tpuctl.wait(2.8 * HOUR)
    assert tpuctl.slices
    tpuctl.wait(1.5 * HOUR)
    assert bool(tpuctl.slices) is stays


def test_time_in_which_the_agent_restores_files_is_no_stall(tpuctl):
    tpuctl.ok(f"{UP} --tpu-only")
    progress = ScriptedWork.progress

    def restoring(work):
        return replace(found := progress(work), waits_for_agent=not found.prepared)

    with mock.patch.object(ScriptedWork, "progress", restoring):
        tpuctl.ok("run -d --stall-timeout 10m -- train setup=1500")
        assert tpuctl.finish(seconds=2000).state == "succeeded"


@pytest.mark.parametrize(("seconds", "state"), [(1000, "succeeded"), (2000, "failed")])
def test_uploads_put_off_a_stall_but_not_for_ever(tpuctl, seconds, state):
    def uploading(_):
        return Uploads(sent_bytes=int(tpuctl.clock.time()) * 10**6)

    with mock.patch.object(Meter, "read", uploading):
        tpuctl.ok(f"{UP_SMALL} --tpu-only")
        tpuctl.ok(f"run -d --stall-timeout 10m -- train steps={seconds} quiet=5")
        assert tpuctl.finish(seconds=2500).state == state
