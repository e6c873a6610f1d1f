"""`top` shows what each host reports, marks the odd one, and never makes a figure up."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import pytest

from support.stage import ADOPT, UP, UP_SMALL, Stage
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location, write_record
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.utilization import CpuBound, Space, SystemUsage, TpuUsage

pytestmark = pytest.mark.slow

GIB = 2**30
TRAINING = TpuUsage(95.0, Space(6 * GIB, 8 * GIB))
CALM = SystemUsage(20.0, Space(40 * GIB, 400 * GIB), Space(20 * GIB, 100 * GIB), 30e6, 1e6)
V4 = "up -n bert --zone us-central2-b --spot"
LONG_JOB = "run -d -- train steps=100000"


@dataclass
class Meter:
    usage: TpuUsage | SystemUsage

    def read(self):
        return self.usage

    def unused(self):
        return False


class Meters:
    """What each worker measures, on whichever slice."""

    def __init__(self):
        self.tpu = defaultdict(lambda: Meter(TRAINING))
        self.system = defaultdict(lambda: Meter(CALM))

    def __call__(self, _resource, worker):
        return self.system[worker], self.tpu[worker]

    def set(self, workers, *, duty=95.0, cpu=20.0):
        for worker in workers:
            self.tpu[worker].usage = replace(TRAINING, duty=duty)
            self.system[worker].usage = replace(CALM, cpu=cpu)


def staged(folder, pace):
    with Stage(folder, pace=pace) as stage:
        stage.hosts.meters = Meters()
        yield stage


@pytest.fixture
def tpuctl(tmp_path):
    yield from staged(tmp_path, 0.5)


@pytest.fixture
def hasty(tmp_path):
    yield from staged(tmp_path, 15)


def running(tpuctl, up=UP, job=LONG_JOB):
    tpuctl.ok(f"{up} --tpu-only")
    tpuctl.ok(job)
    tpuctl.until(lambda: tpuctl.run().state == "running")
    return tpuctl.hosts.meters


def hosts(tpuctl):
    return tpuctl.ok("top --json").json["hosts"]


def rows(output):
    return [line.split() for line in output.split("\n\n")[1].splitlines()[1:]]


def bucket(tpuctl):
    return tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))


def test_the_first_top_of_a_run_has_figures_from_that_run_and_changes_nothing(tpuctl):
    running(tpuctl)

    with tpuctl.unchanged():
        shown = tpuctl.ok("top --json").json

    assert shown["runs"] == {"1": "running"} and len(shown["hosts"]) == 4
    for worker, host in enumerate(shown["hosts"]):
        assert (host["worker"], host["run"], host["missing"], host["differs"]) == (
            worker,
            1,
            {},
            {},
        )
        assert (host["tpu_duty_percent"], host["tpu_memory_bytes"]) == (95, 6 * GIB)
        assert host["quiet_seconds"] < 5
    assert tpuctl.client().cluster("bert").top().hosts[3].cpu_percent == 20


def test_the_host_that_differs_is_marked_and_described(tpuctl):
    running(tpuctl).set([2], duty=12, cpu=99)
    tpuctl.wait(15)

    shown = tpuctl.ok("top").out

    assert [row[0] for row in rows(shown)] == ["0", "1", "2*", "3"]
    assert "* worker 2: TPU duty cycle 12% (others 95%), CPU 99% (others 20%)" in shown
    assert list(hosts(tpuctl)[2]["differs"]) == ["tpu_duty_percent", "cpu_percent"]


def test_a_figure_that_cannot_be_read_is_null_with_its_reason_and_a_true_zero_is_zero(tpuctl):
    meters = running(tpuctl)
    meters.set(range(4), duty=0)
    meters.tpu[1].usage = TpuUsage(problem="libtpu answered [red]\x1b[2J")
    tpuctl.wait(15)

    first, second, *_ = hosts(tpuctl)
    shown = tpuctl.ok("top").out

    assert (first["tpu_duty_percent"], second["tpu_duty_percent"]) == (0, None)
    assert second["missing"]["tpu_memory_bytes"].startswith("libtpu answered")
    assert rows(shown)[1][:5] == ["1*", "1", "?", "?", "20%"]
    assert "? TPU DUTY, TPU MEM on worker 1: libtpu answered [red]?[2J" in shown


def test_the_old_figures_of_a_silent_host_are_not_shown(tpuctl):
    running(tpuctl)
    guest = next(guest for guest in tpuctl.hosts.guests if guest.worker == 3)
    tpuctl.hosts.stop_agent(guest, wipe=False)
    tpuctl.wait(70)

    host = hosts(tpuctl)[3]

    assert host["stale"] and host["cpu_percent"] is host["quiet_seconds"] is None
    assert "? No figures on worker 3: the host has sent no figures for 1m" in tpuctl.ok("top").out


def test_it_tells_how_long_a_job_has_printed_nothing(hasty):
    running(hasty, UP_SMALL, f"{LONG_JOB} timed=1 quiet=300")
    hasty.wait(200)
    assert hosts(hasty)[0]["quiet_seconds"] == 0
    hasty.wait(700)

    assert hosts(hasty)[0]["quiet_seconds"] == pytest.approx(600, abs=45)


def test_hosts_that_send_no_figures_say_so(tpuctl):
    tpuctl.hosts.meters = None
    running(tpuctl, UP_SMALL)
    tpuctl.wait(45)

    assert "? No figures: the host sends none, as when an older tpuctl" in tpuctl.ok("top").out


def test_impossible_figures_and_damaged_reports_spoil_only_their_own_rows(tpuctl):
    running(tpuctl)
    tpuctl.wait(5)
    store = bucket(tpuctl)
    host = read_hosts(store, tpuctl.slice)[1]
    forged = replace(
        host.utilization,
        tpu=TpuUsage(math.nan, Space(1, 0)),
        system=SystemUsage(-1.0, Space(1, 10**400), Space(-1, 5), math.inf, 0.0),
        quiet=math.inf,
        cpu_bound=CpuBound(math.nan, 0, 0),
    )
    for guest in tpuctl.hosts.guests:
        tpuctl.hosts.stop_agent(guest, wipe=False)
    tpuctl.wait(2)
    write_record(store, paths.host(tpuctl.slice, 1), replace(host, utilization=forged))
    store.write(paths.host(tpuctl.slice, 2), b"{")

    shown = tpuctl.ok("top").out

    assert rows(shown)[0][2] == "95%"
    assert rows(shown)[1][2:] == rows(shown)[2][2:] == ["?"] * 7
    assert "on worker 2: its report in the bucket is damaged" in shown and "Warning" not in shown


def test_with_run_worker_the_idle_hosts_are_not_compared_with_the_busy_one(tpuctl):
    meters = running(tpuctl, job="run -d --worker 2 -- train steps=100000")
    meters.set([0, 1, 3], duty=0, cpu=1)
    tpuctl.wait(35)

    assert [(host["run"], host["differs"]) for host in hosts(tpuctl)] == [
        *((None, {}), (None, {}), (1, {}), (None, {}))
    ]


def test_a_pool_shows_each_slice_with_its_run(tpuctl):
    running(tpuctl, f"{UP_SMALL} --slices 3")
    tpuctl.ok(LONG_JOB)
    tpuctl.wait(10)

    shown = rows(tpuctl.ok("top").out)

    assert [row[0] for row in shown] == ["0", "1", "2"]
    assert sorted((row[2], row[-1] == "-") for row in shown) == [
        *(("-", True), ("1", False), ("2", False))
    ]


def test_an_adopted_tpu_has_figures(tpuctl):
    tpuctl.add_tpu_to_adopt()
    tpuctl.ok(f"{ADOPT} --yes")
    tpuctl.wait(5)

    assert [host["cpu_percent"] for host in hosts(tpuctl)] == [20] * 4


def test_after_down_it_says_that_the_cluster_has_ended(tpuctl):
    running(tpuctl, UP_SMALL, "run -d -- train steps=20")
    tpuctl.finish()
    tpuctl.ok("down -y")

    result = tpuctl("top -n bert")

    assert result.code and "Cluster bert has ended" in result.err


def test_a_cluster_with_no_tpu_is_refused(tpuctl):
    tpuctl.ok("create-vm -n bert --zone us-central1-a")

    result = tpuctl("top")

    assert result.code and "Cluster bert has no TPU" in result.err


@pytest.mark.parametrize("count", [64, pytest.param(256, marks=pytest.mark.long)])
def test_many_hosts_fit_a_screen_and_all_lists_them(hasty, count):
    hasty.sim.set_quota("v4-2048", 2048)
    meters = running(hasty, f"{V4} --size v4-{8 * count}")
    meters.set([17], duty=3)
    hasty.wait(45)

    shown = hasty.ok("top").out

    assert [row[:3] for row in rows(shown)] == [
        [f"0-16,18-{count - 1}", "1", "95%"],
        ["17*", "1", "3%*"],
    ]
    assert len(shown.splitlines()) < 12
    assert len(rows(hasty.ok("top --all").out)) == len(hosts(hasty)) == count


def test_changing_figures_cost_one_write_in_ten_seconds_and_none_without_a_run(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    meters = tpuctl.hosts.meters
    tpuctl.clock.on_tick.append(lambda: meters.set([0], cpu=tpuctl.clock.time() % 97))

    def heartbeats_in_200_seconds():
        tpuctl.wait(30)
        times = set()
        tpuctl.until(lambda: times.add(read_hosts(store, resource)[0].at) or next(seconds) > 200)
        return len(times) - 1

    store, resource, seconds = bucket(tpuctl), tpuctl.slice, iter(range(1, 999))
    assert heartbeats_in_200_seconds() <= 10
    tpuctl.ok(LONG_JOB)
    seconds = iter(range(1, 999))
    assert 18 <= heartbeats_in_200_seconds() <= 21


def test_a_run_that_starves_its_tpu_is_told_once_in_its_output_and_in_top(hasty):
    meters = running(hasty)
    meters.set([1, 2, 3], duty=25, cpu=98)
    hasty.wait(900)
    hourly = hasty.record.tpus[0].hourly

    (warning,) = hasty.ok("top --json").json["warnings"]

    assert "idle 75% of the last 5m, while the CPUs of workers 1-3 were 98% busy" in warning
    assert f"about ${0.75 * hourly:.2f} of its ${hourly:.2f} an hour" in warning
    assert f"Warning: {warning}" in hasty.ok("top").out
    assert hasty.ok("logs --worker all").out.count("The TPU was idle") == 1
    assert f"of its ${hourly:.2f} an hour. It is probably waiting" in hasty.ok("logs").out
    meters.set(range(4))
    hasty.wait(120)
    assert not hasty.ok("top --json").json["warnings"]


def test_the_warning_does_not_put_off_the_stall_timeout_of_a_silent_job(hasty):
    running(hasty, UP_SMALL, "run -d --stall-timeout 15m -- train steps=100000 quiet=5").set(
        [0], duty=25, cpu=98
    )
    hasty.wait(1200)

    assert hasty.run().exit_code == 124


def test_with_a_stall_timeout_the_warning_follows_the_jobs_own_output(hasty):
    meters = running(hasty, UP_SMALL, "run -d --stall-timeout 15m -- train steps=9999 timed=1")
    meters.set([0], duty=25, cpu=98)
    hasty.wait(600)

    assert hasty.ok("logs").out.count("The TPU was idle") == 1


def test_a_crowded_pool_shows_the_run_with_an_odd_host_first(hasty):
    hasty.sim.set_quota("v4-32", 2048)
    meters = running(hasty, f"{V4} --size v4-32 --slices 9")
    meters.set([3], cpu=99)
    hasty.wait(45)

    shown = rows(hasty.ok("top").out)

    assert [row[1] for row in shown[:2]] == ["0-2", "3*"] and len(shown) == 3


def test_a_multislice_run_compares_hosts_across_its_slices(tpuctl):
    tpuctl.sim.set_quota("v4-8", 64)
    running(tpuctl, f"{V4} --size v4-8 --slices 3", "run -d --slices 3 -- train steps=9999")
    guest = tpuctl.hosts.guests[0]
    tpuctl.hosts.stop_agent(guest, wipe=False)
    tpuctl.wait(50)

    assert sorted((host["run"], bool(host["differs"])) for host in hosts(tpuctl)) == [
        *((1, False), (1, False), (1, True))
    ]


def test_a_preempted_slice_shows_no_figures_and_its_replacement_does(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok(LONG_JOB)
    tpuctl.wait(15)
    first = tpuctl.slice
    tpuctl.sim.preempt(first)
    seen = []

    def replaced():
        shown = hosts(tpuctl)
        seen.append([host["cpu_percent"] for host in shown])
        return tpuctl.run().attempts == 2 and seen[-1] == [20]

    tpuctl.until(replaced)

    assert [None] in seen


def test_a_long_compilation_is_not_taken_for_a_slow_input(hasty):
    meters = running(hasty, UP_SMALL)
    for minutes, duty, cpu in ((1, 30, 100), (20, 0, 100), (10, 95, 100)):
        meters.set([0], duty=duty, cpu=cpu)
        hasty.wait(60 * minutes)

    assert "idle" not in hasty.ok("logs").out
