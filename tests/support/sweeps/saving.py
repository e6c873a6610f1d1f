"""Injects a fault at each write that a host makes to save a run's files, in turn."""

import re

from support.sweeps import invariants
from support.sweeps.stories import noting
from support.sweeps.traps import mutates
from tpuctl.sim.faults import NoReply
from tpuctl.sim.wire import Response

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
