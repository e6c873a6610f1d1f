"""Takes out one safeguard at a time, and expects the sweep that passes with it to go red."""

import dataclasses

import pytest

from support.sweeps.stories import STORIES, crash_sweep, down, name_taken, rerun, tear_down
from tpuctl.cluster.reconcile import decide
from tpuctl.resources.machines import ResourceClient

pytestmark = pytest.mark.slow


def test_without_the_owner_check(new_stage, monkeypatch):
    observe = ResourceClient.observe

    def trusting(resource):
        return (seen := observe(resource)) and dataclasses.replace(seen, ours=True)

    monkeypatch.setattr(ResourceClient, "observe", trusting)

    with pytest.raises(AssertionError, match="an unowned node was deleted"):
        crash_sweep(new_stage, STORIES["up"], after=True, then=name_taken)


def test_without_the_labels(new_stage, monkeypatch):
    monkeypatch.setattr("tpuctl.resources.labels.of_machine", lambda *_: {})

    with pytest.raises(AssertionError, match="no labels"):
        crash_sweep(new_stage, STORIES["up"], after=True, then=rerun)


def test_without_the_look_after_a_delete(new_stage, monkeypatch):
    gone = decide._gone
    monkeypatch.setattr(decide, "_gone", lambda i, s, now: s.delete_accepted or gone(i, s, now))

    with pytest.raises(AssertionError, match="leak"):
        crash_sweep(new_stage, STORIES["down"], after=False, then=down)


def test_without_the_wait_for_an_unanswered_create(new_stage, monkeypatch):
    monkeypatch.setattr(decide, "UNANSWERED_CREATE_SECONDS", 0)

    with new_stage() as stage, pytest.raises(AssertionError, match="came back"):
        stage.fault("late-commit", "nodes.create", delay=30)
        stage.kill_after("nodes.create", STORIES["up"].line)
        tear_down(stage, linger=40)
