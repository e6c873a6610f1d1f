"""The promises, checked against the simulator's own history of mutations."""

import re
from collections import Counter

from support.stage import short

_MACHINE = re.compile(r"/(nodes|queuedResources|instances|instanceGroupManagers)/")
_WHOLE = re.compile(r".*-(tpu|vm)-\d+")


def _machine_changes(stage):
    """Each change to what bills or holds quota, with the slice or VM that it belongs to."""
    for change in stage.sim.history:
        whole = _WHOLE.match(short(change.resource))
        if whole and _MACHINE.search(change.resource):
            yield change, whole[1], whole[0]


def machines_made(stage):
    made = {
        (role, name)
        for change, role, name in _machine_changes(stage)
        if change.effect == "creating"
    }
    return Counter(role for role, _ in made)


def most_at_once(stage, role="tpu", strangers=()):
    """The most slices, or controllers, that existed together, after any mutation."""
    alive, most = {}, 0
    for change, its_role, name in _machine_changes(stage):
        if its_role == role and name not in strangers:
            if change.effect == "creating":
                alive[change.resource] = name
            elif change.effect in ("deleted", "rolled back"):
                alive.pop(change.resource, None)
            most = max(most, len(set(alive.values())))
    return most


def assert_no_duplicates(stage, strangers=()):
    assert most_at_once(stage, "tpu", strangers) <= 1, "two slices at once"
    assert most_at_once(stage, "vm") <= 1, "two controllers at once"


def assert_labelled(stage, strangers=()):
    for machine in (*stage.nodes, *stage.instances):
        if short(machine["name"]) not in strangers:
            labels = machine.get("labels", {})
            assert {"tpuctl-cluster", "tpuctl-id", "tpuctl-owner"} <= labels.keys(), "no labels"


def assert_no_leak(stage, strangers=(), linger=0):
    """Right after `down` has claimed success, and again once any late create has landed."""
    assert stage.hardware == list(strangers), "leak"
    stage.wait(linger)
    assert stage.hardware == list(strangers), "something came back"


def assert_results_survive(stage):
    """Every result that a job stored is still in the bucket, or on the laptop."""
    stored = {
        match[1]
        for change in stage.changes("objects.insert")
        if (match := re.search(r"/runs/0*(\d+)/outputs/0000/result.txt$", change.resource))
    }
    for run in stored:
        fetched = list(stage.folder.glob(f"tpuctl-runs/{run}-*/result.txt"))
        assert fetched or stage.has(f"runs/{int(run):06d}/outputs/*"), "lost data"


def assert_one_attempt_at_a_time(stage):
    live = None
    for change in stage.changes("objects.insert"):
        if match := re.search(r"/orders/(\d+/\d+)/(start|verdict).json$", change.resource):
            if match[2] == "start":
                assert live is None, "two attempts at once"
            live = match[1] if match[2] == "start" else None if live == match[1] else live
