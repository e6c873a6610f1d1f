"""Makes each request of each story go wrong, in every way that Google's calls do.

A fault lasts for five requests, which is as many as one call may try, so that it gets past the
retries and reaches the logic above them. By default each mutation gets every fault, and the reads
take them in turn; of the other ways to get a slice, only `up` is swept, and only with the faults
that leave a create in doubt. With TPUCTL_FULL_SWEEP=1 every request of all gets every fault.
"""

import os

import pytest

from support.sweeps import invariants
from support.sweeps.stories import OTHER_PROVISIONERS, STORIES, noting, tear_down
from support.sweeps.traps import Trap, mutates
from tpuctl.cloud.transport.retry import TRIES

# Read now, because the tests run without the user's TPUCTL_* variables.
FULL = os.environ.get("TPUCTL_FULL_SWEEP") == "1"

FAULTS = [
    *({"kind": "error", "status": status, "times": TRIES} for status in (401, 403, 429, 500, 503)),
    {"kind": "timeout", "times": TRIES},
    {"kind": "lost-reply"},
    {"kind": "late-commit", "delay": 15},
]
CASES = [
    (name, fault)
    for name in ("up", "run", "recovery", "down", *OTHER_PROVISIONERS)
    for fault in FAULTS
    if FULL or name in STORIES or (name.startswith("up") and fault in FAULTS[-2:])
]


def label(fault):
    return str(fault.get("status", fault["kind"]))


class Recorder:
    def __init__(self):
        self.mutations = []

    def __call__(self, request, serve):
        self.mutations.append(mutates(request))
        return serve(request)


class Spoil(Trap):
    """Has the simulator spoil the actor's requests from the nth on, and nobody else's."""

    def __init__(self, stage, nth, fault):
        super().__init__(lambda request: True, nth)
        self.stage, self.left, self.fired = stage, fault.get("times", 1), 0
        self.fault = {**fault, "times": 1}

    def __call__(self, request, serve):
        self.springs(request)
        if not self.sprung or not self.left:
            return serve(request)
        self.left -= 1
        injected = self.stage.fault(**self.fault)
        try:
            return serve(request)
        finally:
            self.fired += injected.fired
            self.stage.sim.clear_faults()


def requests_of(new_stage, story):
    with new_stage() as stage:
        story.prepare(stage)
        stage.traps[story.actor] = recorder = Recorder()
        assert story.play(stage) == 0
        return recorder.mutations


def disturb(stage, story, nth, fault):
    story.prepare(stage)
    stage.traps[story.actor] = trap = Spoil(stage, nth, fault)
    code = story.play(stage)
    del stage.traps[story.actor]
    assert trap.fired
    if story.name == "up" and code not in (0, 5):
        invariants.assert_no_leak(stage)
    if story.line == "down" and code == 0:
        invariants.assert_no_leak(stage)
    if fault["kind"] == "late-commit":
        stage.wait(fault["delay"])
    if code != 0:
        story.resume(stage)
    story.assert_done(stage, exact=False)
    tear_down(stage)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fault"), CASES, ids=[f"{n}-{label(f)}" for n, f in CASES])
def test_no_fault_at_any_request_breaks_a_promise(new_stage, name, fault):
    story, cases = (STORIES | OTHER_PROVISIONERS)[name], 0
    for nth, mutation in enumerate(requests_of(new_stage, story)):
        if FULL or mutation or (name in STORIES and FAULTS[nth % len(FAULTS)] is fault):
            with new_stage() as stage, noting(f"at request {nth}"):
                disturb(stage, story, nth, fault)
            cases += 1

    print(f"{cases} cases")
    assert cases


def stale_reads(stage):
    return [
        stage.fault("stale-read", call, times=None, delay=20)
        for call in ("nodes.get", "instances.get")
    ]


def stale_lists(stage):
    return [stage.fault("stale-read", "nodes.list", times=None, delay=20)]


def one_item_pages(stage):
    stage.sim.page_size = 1
    return []


def operations_that_never_end(stage):
    return [stage.fault("stuck-operation", times=None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "quirk", [stale_reads, stale_lists, one_item_pages, operations_that_never_end]
)
def test_a_whole_life_goes_as_usual_despite(new_stage, quirk):
    story = STORIES["recovery"]
    with new_stage() as stage:
        faults = quirk(stage)
        story.prepare(stage)

        assert story.play(stage) == 0

        stage.wait(25)
        story.assert_done(stage)
        tear_down(stage)
        assert all(fault.fired for fault in faults)
