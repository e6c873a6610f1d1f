"""Disturbs each write that a host makes to save a run's files, and expects no lost work."""

import re

import pytest

from support.stage import UP_SMALL
from support.sweeps import invariants
from support.sweeps.stories import noting
from support.sweeps.traps import mutates
from tpuctl.agent.sync.snapshots import restore, writer
from tpuctl.sim.faults import NoReply
from tpuctl.sim.wire import Response

pytestmark = pytest.mark.slow

TWO_HOSTS = "up -n bert --zone us-central1-a --size v5p-16 --spot"
SAVING = re.compile(rb"runs(/|%2F)\d+(/|%2F)(files|snapshots)")


def preempted_before(stage, request, handle):
    stage.after(0, lambda: stage.sim.preempt(stage.slice))
    stage.cut_off = True
    raise NoReply


def preempted_after(stage, request, handle):
    handle(request)
    preempted_before(stage, request, handle)


def refused(stage, request, handle):
    return Response(403, {}, b"{}")


def reply_lost(stage, request, handle):
    handle(request)
    raise NoReply


def play(stage, up, fault, nth):
    """Return whether there was an nth write."""
    stage.ok(up)
    handle, writes, stage.cut_off, lost = stage.sim.handle, [], False, stage.slice

    def disturbed(request):
        if not (mutates(request) and SAVING.search(request.target.encode() + request.body[:400])):
            return handle(request)
        if stage.cut_off and lost in stage.slices:
            raise NoReply
        writes.append(request)
        return fault(stage, request, handle) if len(writes) == nth + 1 else handle(request)

    stage.sim.handle = disturbed
    stage.ok("run -d -- train steps=13 checkpoint=4")
    run = stage.finish()
    stage.ok("fetch --to out")

    assert run.state == "succeeded" and (stage.folder / "out/result.txt").read_text() == "13\n"
    assert invariants.assert_checkpoints_survive(stage) and stage.checkpoint() == 13
    return len(writes) > nth


def sweep(new_stage, up, fault):
    nth = 0
    while True:
        with new_stage() as stage, noting(f"{fault.__name__} at write {nth}"):
            if not play(stage, up, fault, nth):
                return nth
        nth += 1


@pytest.mark.parametrize("fault", [preempted_before, preempted_after, refused, reply_lost])
def test_one_host(new_stage, fault):
    assert sweep(new_stage, UP_SMALL, fault) >= 12


@pytest.mark.parametrize("fault", [preempted_after, refused])
def test_two_hosts(new_stage, fault):
    assert sweep(new_stage, TWO_HOSTS, fault) >= 12


def test_it_fails_if_the_manifest_goes_before_the_files(new_stage, monkeypatch):
    upload = writer.SnapshotWriter.upload

    def hasty(self, names, pause):
        for name in self._captured.intersection(names):
            index = self.folders[name].index
            for row, _ in index.to_upload():
                index.put(row._replace(item=row.item._replace(source="files/yet-to-come")))
            self._unlisted.add(name)
            self.publish()
        return upload(self, names, pause)

    monkeypatch.setattr(writer.SnapshotWriter, "upload", hasty)

    with pytest.raises(AssertionError, match=r"did not finish|lost work"):
        sweep(new_stage, UP_SMALL, preempted_after)


def test_it_fails_if_nothing_is_restored(new_stage, monkeypatch):
    monkeypatch.setattr(restore.Restore, "into", lambda *_: None)

    with pytest.raises(AssertionError, match="lost work"):
        sweep(new_stage, UP_SMALL, preempted_after)
