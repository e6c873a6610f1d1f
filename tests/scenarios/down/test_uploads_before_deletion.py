"""Hardware waits for its uploads, and `down` destroys no file without --purge."""

from dataclasses import replace

import pytest

from support.stage import UP, UP_SMALL, Stage, steps
from tpuctl import errors
from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location, write_record
from tpuctl.protocol.drain import MAX_UNATTENDED_SECONDS, REQUEST_TTL_SECONDS
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS
from tpuctl.protocol.runs.records import Exit

pytestmark = pytest.mark.slow

RATE = 10_000_000


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


@pytest.fixture
def unreadable(monkeypatch):
    """Names put in this list are reported by every host as files that it cannot save."""
    names = []

    def summary(work_folders):
        return replace(work_folders.real_summary, left_out=len(names), biggest=tuple(names))

    def keep(work_folders, value):
        work_folders.real_summary = value

    monkeypatch.setattr(WorkFolders, "summary", property(summary, keep), raising=False)
    return names


def block_uploads(tpuctl):
    return tpuctl.fault("error", "objects.insert", resource="*/work/*", times=None)


def slow_upload(tpuctl, seconds, worker=0):
    """A file in ~/work whose bytes move for so long. Returns when it will have arrived."""
    host_user, arrives = tpuctl.hosts.user_at(tpuctl.slice, worker), tpuctl.clock.time() + seconds
    block_uploads(tpuctl)
    host_user.write("model", "large")
    host_user.meter.note_rate(RATE, 1)

    def move():
        left = max(0, arrives - tpuctl.clock.time())
        host_user.meter.set_pending("test", int(left * RATE))
        host_user.meter.add_sent(RATE)
        if not left:
            tpuctl.clock.on_tick.remove(move)
            tpuctl.sim.clear_faults()

    tpuctl.clock.on_tick.append(move)
    return arrives


def deleted_at(tpuctl):
    return tpuctl.changes("nodes.delete", "deleting")[-1].at


def assert_usable(tpuctl):
    assert tpuctl.record.tombstone is None and not tpuctl.has("save.json")
    assert tpuctl.ok("run -- train").out == steps(1, 3)


@pytest.mark.parametrize("line", ["down", "delete-tpu", None], ids=["down", "delete-tpu", "API"])
def test_a_file_that_no_scan_or_heartbeat_has_seen_is_saved(tpuctl, line):
    tpuctl.ok(UP)
    tpuctl.hosts.user_at(tpuctl.slice, 2).write("result", "a moment ago")
    began = tpuctl.clock.time()

    _ = tpuctl.ok(line) if line else tpuctl.client().cluster().down()

    assert tpuctl.has("work/0002/tpuctl/result") and not tpuctl.slices
    assert deleted_at(tpuctl) - began < 8 and not tpuctl.has("save.json")


@pytest.mark.parametrize("roles", ["", "--tpu-only"])
def test_a_limit_saves_what_a_job_wrote_to_the_work_folder_at_its_very_end(tpuctl, roles):
    tpuctl.ok(f"{UP} {roles}")
    host_user = tpuctl.hosts.user_at(tpuctl.slice, 3)
    tpuctl.when(
        lambda: tpuctl.has("reports/*/0003-done.json"), lambda: host_user.write("model", "w")
    )

    tpuctl.ok("run -d --down -- train")
    tpuctl.until(lambda: not tpuctl.hardware)

    assert tpuctl.has("work/0003/tpuctl/model")


@pytest.mark.parametrize("roles", ["", "--tpu-only"])
@pytest.mark.parametrize("limit", ["--idle 30s", "--down"])
def test_a_soft_limit_waits_while_bytes_move(tpuctl, roles, limit):
    tpuctl.ok(f"{UP} {roles} {limit if 'idle' in limit else ''}")
    arrives = slow_upload(tpuctl, 4 * SAVE_GRACE_SECONDS, worker=2)
    if limit == "--down":
        tpuctl.ok("run -d --down -- train output=0")

    tpuctl.until(lambda: not tpuctl.hardware)

    assert tpuctl.has("work/0002/tpuctl/model")
    assert (
        tpuctl.record.tombstone.at + SAVE_GRACE_SECONDS
        < arrives
        < deleted_at(tpuctl)
        < arrives + 20
    )
    (line,) = (i for i in tpuctl.ok("status --json").json["spend"]["items"] if i["part"] == "tpu")
    assert line["seconds"] > 4 * SAVE_GRACE_SECONDS


@pytest.mark.parametrize("roles", [pytest.param("", marks=pytest.mark.long), "--tpu-only"])
def test_unattended_the_wait_ends_after_half_an_hour(tpuctl, roles):
    tpuctl.ok(f"{UP_SMALL} --idle 30s {roles}")
    slow_upload(tpuctl, 10 * MAX_UNATTENDED_SECONDS)

    tpuctl.until(lambda: not tpuctl.hardware, 2 * MAX_UNATTENDED_SECONDS)

    waited = deleted_at(tpuctl) - tpuctl.record.tombstone.at
    assert waited == pytest.approx(MAX_UNATTENDED_SECONDS, abs=15)


@pytest.mark.parametrize(
    "ended", [pytest.param(False, marks=pytest.mark.long), True], ids=["live", "ended by a limit"]
)
def test_an_attended_down_waits_longer_and_shows_progress(tpuctl, ended):
    tpuctl.ok(f"{UP_SMALL} --idle {'30s' if ended else 'off'}")
    slow_upload(tpuctl, MAX_UNATTENDED_SECONDS + 200)
    tpuctl.until(lambda: bool(tpuctl.record.tombstone) == ended)

    down = tpuctl.ok("down")

    assert tpuctl.has("work/0000/tpuctl/model") and tpuctl.hardware == []
    assert "left, at 10" in down.err


@pytest.mark.parametrize("limit", ["--ttl 10m", "--budget 4"])
def test_a_hard_limit_stops_the_job_early_enough_for_its_uploads(tpuctl, limit):
    tpuctl.ok(f"{UP.removesuffix(' --spot')} {limit}")
    tpuctl.ok("run -d -- train steps=10000")
    tpuctl.wait(10)
    ends = min(filter(None, (each.falls_at for each in tpuctl.client().cluster().status().limits)))
    arrives = slow_upload(tpuctl, ends - tpuctl.clock.time(), worker=1)

    tpuctl.until(lambda: not tpuctl.hardware, 900)

    assert tpuctl.record.tombstone.at < ends - 2 * SAVE_GRACE_SECONDS
    assert tpuctl.has("work/0001/tpuctl/model") and arrives < deleted_at(tpuctl) < ends + 30


@pytest.mark.parametrize("attended", [False, True])
def test_a_hard_limit_waits_for_no_upload(tpuctl, attended):
    tpuctl.ok(f"{UP_SMALL} --ttl 2m")
    ends = tpuctl.record.limits.ends_at
    slow_upload(tpuctl, 3000)

    _ = tpuctl.ok("down") if attended else tpuctl.until(lambda: not tpuctl.hardware)

    assert deleted_at(tpuctl) == pytest.approx(ends + SAVE_GRACE_SECONDS, abs=15)


@pytest.mark.parametrize("line", ["down", "delete-tpu"])
def test_a_file_that_cannot_be_saved_is_named_and_needs_purge(tpuctl, unreadable, line):
    tpuctl.ok(UP_SMALL)
    unreadable.append("model.bin")

    refused = tpuctl(f"{line} -y")

    assert refused.code == 2
    for words in ("worker 0: model.bin", "still billing", "tpuctl cp", "--purge"):
        assert words in refused.err
    assert "model.bin" in tpuctl.ok(f"{line} --dry-run").err
    assert_usable(tpuctl)
    tpuctl.ok(f"{line} --purge -y")
    assert tpuctl.slices == []


def test_down_goes_ahead_once_that_file_is_dealt_with(tpuctl, unreadable):
    unreadable.append("model.bin")
    tpuctl.ok(UP_SMALL)
    with pytest.raises(errors.NeedsConsent, match=r"model\.bin"):
        tpuctl.client().cluster().down()

    unreadable.clear()

    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_a_file_that_the_last_run_could_not_store_needs_purge(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train")
    end = Exit(0, "exited", 0, tpuctl.clock.time(), unsaved=("outputs/weights",))
    store = tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))
    write_record(store, paths.report(1, 1, 0, "done"), end)

    refused = tpuctl("down")

    assert refused.code == 2 and "run 1 on worker 0: outputs/weights" in refused.err
    assert_usable(tpuctl)


@pytest.mark.parametrize("line", ["down -y", "delete-tpu -y"])
def test_uploads_that_have_stopped_refuse_and_the_interrupted_run_resumes(tpuctl, line):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=40 checkpoint=5")
    tpuctl.wait(15)
    host_user = tpuctl.hosts.user_at(tpuctl.slice)
    host_user.write("model", "stuck")
    host_user.meter.set_pending("test", 3_000_000)
    block_uploads(tpuctl)

    refused = tpuctl(line)

    assert refused.code == 2 and "Uploads from worker 0 have stalled, with 3" in refused.err
    assert tpuctl.finish().state == "succeeded"
    assert tpuctl.ok("logs").out == steps(1, 40)


@pytest.mark.parametrize("limit", ["--idle 30s", "--ttl 1s"])
def test_a_limit_ends_the_bill_whatever_cannot_be_saved(tpuctl, unreadable, limit):
    tpuctl.ok(UP_SMALL)
    unreadable.append("model.bin")
    tpuctl.hosts.user_at(tpuctl.slice).write("model", "stuck")
    block_uploads(tpuctl)

    tpuctl.ok(f"extend {limit}")
    tpuctl.until(lambda: not tpuctl.hardware)

    assert deleted_at(tpuctl) - tpuctl.record.tombstone.at == pytest.approx(
        SAVE_GRACE_SECONDS, abs=10
    )


@pytest.mark.parametrize("dead", [0, 2])
def test_a_dead_host_is_named_and_the_others_are_saved(tpuctl, dead):
    tpuctl.ok(UP)
    tpuctl.ok("run -d -- train steps=1000")
    tpuctl.wait(10)
    tpuctl.sim.power_off(tpuctl.slice, dead)
    tpuctl.hosts.user_at(tpuctl.slice, 1).write("notes", "mine")
    began = tpuctl.clock.time()

    down = tpuctl.ok("down -y")

    assert f"No response from worker {dead}" in down.err and tpuctl.hardware == []
    assert tpuctl.has("work/0001/tpuctl/notes") and deleted_at(tpuctl) - began < SAVE_GRACE_SECONDS


def test_a_preempted_slice_is_not_waited_for(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.sim.preempt(tpuctl.slice)
    began = tpuctl.clock.time()

    down = tpuctl.ok("down")

    assert deleted_at(tpuctl) - began < 10 and "No response" not in down.err


@pytest.mark.parametrize("used", [False, True])
def test_a_host_that_cannot_reach_the_bucket_refuses_only_if_it_was_used(tpuctl, used):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    account = tpuctl.record.service_account
    tpuctl.fault("error", "objects.*", principal=account, times=None)
    if used:
        tpuctl.hosts.user_at(tpuctl.slice).log_in()

    down = tpuctl("down")

    assert (down.code, bool(tpuctl.hardware)) == ((2, True) if used else (0, False))
    assert ("cannot use gs://" in down.err) == used


def test_the_request_of_a_killed_down_lapses_and_the_run_goes_on(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=30 checkpoint=5")
    tpuctl.wait(10)

    tpuctl.kill_after("save.json", "down -y")

    assert tpuctl.finish(seconds=int(REQUEST_TTL_SECONDS) + 60).state == "succeeded"


def test_ctrl_c_in_the_wait_says_what_bills_and_leaves_the_cluster_whole(tpuctl):
    tpuctl.ok(UP_SMALL)
    slow_upload(tpuctl, 60)
    tpuctl.after(20, tpuctl.interrupt)

    down = tpuctl("down")

    assert down.code == 5 and tpuctl.slice in down.err
    assert_usable(tpuctl)


def test_a_run_that_is_queued_after_the_plan_of_down_needs_consent(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.pause_before("save.json", lambda: tpuctl.ok("run -d -- train steps=20"))

    down = tpuctl("down")

    assert down.code == 2 and "Run 1 was just queued" in down.err
    assert tpuctl.finish().state == "succeeded"


def test_a_run_is_refused_once_down_has_asked_the_hosts(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.kill_after("save.json", "down")

    run = tpuctl("run -d -- train")

    assert run.code == 1 and "is deleting its TPU" in run.err
    assert tpuctl.run().state == "cancelled"
