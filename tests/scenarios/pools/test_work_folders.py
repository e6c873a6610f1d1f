"""Each slice of a pool has its own `~/work`, which outlives it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.queue import places, running, runs_of, up_pool
from support.stage import UP_SMALL, Stage
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.runs.records import Assignment, Attempt, RunState, Verdict

pytestmark = pytest.mark.slow


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


def write_notes(stage, names):
    for number, name in enumerate(names):
        user = stage.hosts.user_at(name)
        assert f"This is slice {number} of {len(names)}" in user.log_in()
        user.write("notes", f"of slice {number}")
        user.log_out()


def texts(folder):
    return {
        f.relative_to(folder).as_posix(): f.read_text() for f in folder.rglob("*") if f.is_file()
    }


def test_slices_do_not_overwrite_each_other_and_each_gets_its_own_back(tpuctl):
    write_notes(tpuctl, up_pool(tpuctl, 2, UP_SMALL))

    down = tpuctl.ok("down")

    assert "2 files from ~/work of slices 0-1" in down.out and "fetch --work" in down.out
    assert tpuctl.has("work/0000/tpuctl/notes") and tpuctl.has("work/slice1/0000/tpuctl/notes")
    names = up_pool(tpuctl, 2, UP_SMALL)
    tpuctl.wait(10)
    restored = [tpuctl.hosts.user_at(name).texts() for name in names]
    assert restored == [{"notes": "of slice 0"}, {"notes": "of slice 1"}]


def test_fetch_downloads_them_with_no_machine_and_replaces_no_file(tpuctl):
    write_notes(tpuctl, up_pool(tpuctl, 2, UP_SMALL))
    tpuctl.ok("down")
    mine = tpuctl.folder / "one/slice-1/worker-0/tpuctl/work/notes"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")

    tpuctl.ok("fetch --work")
    tpuctl.ok("fetch --work --slice 1 --to one")
    missing = tpuctl("fetch --work --slice 5")

    assert texts(tpuctl.folder / "tpuctl-runs/bert-work") == {
        f"slice-{number}/worker-0/tpuctl/work/notes": f"of slice {number}" for number in (0, 1)
    }
    assert texts(mine.parent) == {"notes": "mine", "notes.saved": "of slice 1"}
    assert not (tpuctl.folder / "one/slice-0").exists()
    assert missing.code == 2 and "has those of slices 0-1" in missing.err


def test_what_a_job_put_in_the_bucket_is_fetched_inside_the_folder_only(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    store = tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))
    note = '{"format":1,"mode":420,"mtime_ns":0,%s}'
    store.write("work/0000/tpuctl/a", b"out", note=note % '"path":"../../../../../../a"')
    store.write("work/0000/tpuctl/b", b"/etc", note=note % '"link":true')

    result = tpuctl.ok("fetch --work --to deep/er/still")

    ((name, text),) = texts(tpuctl.folder).items()
    assert name.startswith("deep/er/still/renamed-") and text == "out"
    assert "Skipped symbolic links" in result.err


def test_a_job_that_names_it_is_warned_only_on_a_pool(tpuctl):
    (tpuctl.folder / "train.py").write_text('folder = Path.home() / "work" / "checkpoints"\n')
    tpuctl.ok(UP_SMALL)
    alone = tpuctl.ok("run --dry-run train.py").err
    tpuctl.ok("up -n bert --slices 2")

    assert "~/work" not in alone + tpuctl.ok("run --dry-run -- fit '~/workdir'").err
    assert "train.py uses ~/work" in tpuctl.ok("run --dry-run train.py").err
    assert "command uses ~/work" in tpuctl.ok("run --dry-run -- fit '--out=~/work/a'").err


def test_a_slice_that_is_released_or_removed_loses_nothing(tpuctl):
    write_notes(tpuctl, up_pool(tpuctl, 3, f"{UP_SMALL} --idle 2m"))
    tpuctl.ok("up -n bert --slices 2 -y")
    tpuctl.ok("run -d -- train steps=900")
    tpuctl.until(lambda: len(tpuctl.record.tpus) == 1)

    names = up_pool(tpuctl, 3, UP_SMALL)
    tpuctl.wait(10)

    restored = [tpuctl.hosts.user_at(name).texts() for name in names]
    assert restored == [{"notes": f"of slice {number}"} for number in range(3)]


def preempt_a_run_that_wrote_to_it(tpuctl, notice=0, up=UP_SMALL):
    """Returns the name of the other slice. No new one can be had."""
    names = up_pool(tpuctl, 2, up)
    tpuctl.ok("run -d -- train steps=30 checkpoint=5 work=2")
    (lost,) = running(tpuctl, 1)
    tpuctl.wait(8)
    tpuctl.fault("stockout", "nodes.create", times=None)
    tpuctl.sim.preempt(lost, notice=notice)
    tpuctl.until(lambda: tpuctl.run(1).state == "queued")
    return next(name for name in names if name != lost)


def slice_ids(tpuctl):
    return [each.assignment.slices[0].slice_id for each in runs_of(tpuctl).state(1).attempts]


@pytest.mark.parametrize("notice", [0, 30])
def test_a_run_that_wrote_to_it_waits_for_its_own_slice_and_holds_up_no_other(tpuctl, notice):
    other = preempt_a_run_that_wrote_to_it(tpuctl, notice)

    second = tpuctl.ok("run -- train steps=3")

    assert (places(tpuctl, 2), tpuctl.run(1).state) == ([[other]], "queued"), second.err
    tpuctl.sim.clear_faults()
    said = tpuctl.ok("logs 1 -f").err
    first, again = slice_ids(tpuctl)
    assert (again, tpuctl.run(1).state) == (first, "succeeded")
    assert f"waiting for slice {slice_index(first)}, which has its ~/work" in said


def test_a_free_slice_does_not_bill_without_end_for_such_a_run(tpuctl, monkeypatch):
    monkeypatch.setattr("tpuctl.agent.run.scheduler._OTHER_SLICE_SECONDS", 60.0)
    other = preempt_a_run_that_wrote_to_it(tpuctl)

    assert (tpuctl.finish(1).state, places(tpuctl, 1)[1]) == ("succeeded", [other])


@pytest.mark.parametrize("controller", ["", "--tpu-only"])
def test_nor_does_it_while_it_waits_for_a_later_multislice_run(tpuctl, monkeypatch, controller):
    monkeypatch.setattr("tpuctl.agent.run.scheduler._OTHER_SLICE_SECONDS", 60.0)
    monkeypatch.setattr("tpuctl.agent.watchdog.pool.DEAD_SECONDS", 120.0)
    up = f"up -n bert --zone us-east5-a --exact-zone --size v6e-8 --spot --idle 2m {controller}"
    other = preempt_a_run_that_wrote_to_it(tpuctl, 30, up)

    tpuctl.ok("run -d --slices 2 -- train")

    assert (tpuctl.finish(1, 300).state, places(tpuctl, 1)[1]) == ("succeeded", [other])
    tpuctl.until(lambda: not tpuctl.hardware)
    assert "could not get 2 slices" in tpuctl.run(2).reason


def test_a_slice_takes_the_run_that_waits_for_it_before_an_older_one_that_any_can_take(tpuctl):
    up_pool(tpuctl, 2, UP_SMALL)
    tpuctl.ok("run -d -- train steps=5000 checkpoint=5")
    (first,) = running(tpuctl, 1)
    tpuctl.ok("run -d -- train steps=40 checkpoint=5 work=2")
    (second,) = running(tpuctl, 2)
    tpuctl.wait(8)
    tpuctl.fault("stockout", "nodes.create", times=None)
    tpuctl.sim.preempt(first)
    tpuctl.until(lambda: tpuctl.run(1).state == "queued")

    tpuctl.sim.reboot(second, 0)

    assert (tpuctl.finish(2, 200).state, places(tpuctl, 2)) == ("succeeded", [[second]] * 2)
    assert running(tpuctl, 1, attempt=2) == [second]


@pytest.mark.parametrize("state", ["running", "queued"])
def test_shrinking_asks_before_it_parts_a_run_from_its_work_folder(tpuctl, state):
    names = up_pool(tpuctl, 2, UP_SMALL)
    for run in (1, 2):
        tpuctl.ok("run -d -- train steps=5000 checkpoint=5 work=2")
        running(tpuctl, run)
    run = 1 if places(tpuctl, 1) == [names[1:]] else 2
    tpuctl.wait(8)
    if state == "queued":
        tpuctl.fault("stockout", "nodes.create", times=None)
        tpuctl.sim.preempt(names[1])
    tpuctl.until(lambda: tpuctl.run(run).state == state)

    refused = tpuctl("up -n bert --slices 1")

    harm = f"Run {run} has not finished, and would resume on another slice, without the files in"
    assert refused.code and harm in refused.err, refused.err
    assert (len(tpuctl.record.tpu_specs), "would be stopped" in refused.err) == (2, False)


def test_such_a_run_takes_any_slice_once_its_own_has_left_the_pool():
    attempt = Attempt(1, Assignment((), 0), verdict=Verdict("lost", 0, False, work_slice="tpu2"))
    # Lost again in setup, before the job could write anything.
    state = RunState(1, (attempt, replace(attempt, verdict=Verdict("lost", 0, False))))

    def pool(*slices):
        return SimpleNamespace(tpu_specs=[SimpleNamespace(slice_id=each) for each in slices])

    assert state.awaited_slice(pool("tpu", "tpu1", "tpu2")) == "tpu2"
    assert state.awaited_slice(pool("tpu", "tpu1")) == ""
