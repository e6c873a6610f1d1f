"""No limit depends on the laptop's clock."""

import contextlib
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from unittest import mock

import pytest

from support.stage import UP_SMALL, Stage
from tpuctl.cloud.transport.clock import GoogleClock
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import LeaseRecord
from tpuctl.sim.wire import Request

pytestmark = pytest.mark.slow

HOURS = 8 * 3600
either_way = pytest.mark.parametrize("error", [HOURS, -HOURS], ids=["fast", "slow"])


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


@dataclass
class WrongClock:
    true: object
    error: float

    def time(self):
        return self.true.time() + self.error

    def sleep(self, seconds):
        self.true.sleep(seconds)


def skewed(tpuctl, error):
    """Only commands get the wrong clock. The cloud and its hosts keep theirs."""
    return mock.patch.object(tpuctl, "clock", WrongClock(tpuctl.clock, error))


@contextlib.contextmanager
def earlier_version(tpuctl, error):
    with skewed(tpuctl, error), mock.patch.object(GoogleClock, "observe"):
        yield


def test_the_simulator_dates_its_replies_by_its_own_clock(tpuctl):
    tpuctl.wait(1000)

    reply = tpuctl.sim.handle(Request("GET", "/storage/v1/b"))

    assert parsedate_to_datetime(reply.headers["Date"]).timestamp() == tpuctl.clock.time()


@either_way
@pytest.mark.parametrize(
    ("limit", "seconds", "reason"),
    [("--idle 2m", 120, "idle"), ("--ttl 2m", 120, "time limit"), ("--budget 0.2", 125, "budget")],
)
def test_a_limit_expires_on_time_and_down_then_finishes(tpuctl, error, limit, seconds, reason):
    began = tpuctl.clock.time()
    with skewed(tpuctl, error):
        tpuctl.ok(f"up -n bert --zone us-central1-f --size v2-8 {limit}")
    tpuctl.until(lambda: not tpuctl.hardware, 400)

    assert reason in tpuctl.record.tombstone.reason
    assert tpuctl.record.tombstone.at == pytest.approx(began + seconds, abs=30)
    tpuctl.ok("down -y")
    assert not tpuctl.everything
    assert tpuctl.clock.time() < began + 500


@either_way
def test_extend_counts_from_the_true_time_and_status_tells_it(tpuctl, error):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=60")
    with skewed(tpuctl, error):
        told = tpuctl.ok("extend --ttl 4h").out
        shown = tpuctl.ok("status").out

    assert tpuctl.record.limits.ends_at == pytest.approx(tpuctl.clock.time() + 4 * 3600, abs=30)
    assert "in 3h 59m" in told and "in 3h 59m" in shown and "silent" not in shown
    assert tpuctl.finish().state == "succeeded"


@either_way
def test_a_cancel_counts_only_the_attempts_that_began_before_it(tpuctl, error):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train setup=600")
    tpuctl.ok("run -d -- train")
    tpuctl.wait(30)
    with skewed(tpuctl, error):
        tpuctl.ok("cancel 2")
        tpuctl.ok("cancel 1")
    tpuctl.wait(30)

    assert [tpuctl.run(number).attempts for number in (1, 2)] == [1, 0]


@pytest.mark.parametrize("vanished", [False, True], ids=["live", "deleted by its agent"])
def test_down_does_not_wait_for_a_time_that_an_earlier_version_put_far_ahead(tpuctl, vanished):
    with earlier_version(tpuctl, HOURS):
        tpuctl.ok(f"{UP_SMALL} --tpu-only --budget 0.05")
    assert tpuctl.record.resources[0].doubt_until > tpuctl.clock.time() + HOURS - 100
    if vanished:
        tpuctl.until(lambda: not tpuctl.hardware)
    began = tpuctl.clock.time()

    tpuctl.ok("down -y")

    assert not tpuctl.everything
    assert tpuctl.clock.time() < began + 60


def test_a_controller_brings_limits_that_were_put_far_ahead_back(tpuctl):
    tpuctl.ok(UP_SMALL)
    with earlier_version(tpuctl, HOURS):
        tpuctl.ok("extend --ttl 2m")

    tpuctl.until(lambda: not tpuctl.hardware, 300)

    assert "time limit" in tpuctl.record.tombstone.reason


def test_a_lease_that_ends_far_ahead_has_lapsed(tpuctl):
    tpuctl.ok("up -n bert --zone us-central1-b --vm-only")
    began = tpuctl.clock.time()
    lease = LeaseRecord("elsewhere/1/x", "ann@elsewhere", began + HOURS)
    tpuctl.storage().store(Location(tpuctl.buckets[0]["name"])).write(paths.LEASE, encode(lease))

    tpuctl.ok(UP_SMALL)

    assert tpuctl.slices and tpuctl.clock.time() < began + 120
