"""The promises, checked against the simulator's own history of mutations."""

import re
from collections import Counter

from support.stage import short

_MACHINE = re.compile(r"/(nodes|instances)/")


def machines_made(stage):
    made = (m for m in stage.sim.history if m.effect == "creating")
    return Counter(match[1] for m in made if (match := _MACHINE.search(m.resource)))


def most_at_once(stage, kind="nodes", strangers=()):
    """The most machines of a kind that existed together, after any mutation."""
    alive, most = set(), 0
    for change in stage.sim.history:
        if f"/{kind}/" in change.resource and short(change.resource) not in strangers:
            if change.effect == "creating":
                alive.add(change.resource)
            elif change.effect in ("deleted", "rolled back"):
                alive.discard(change.resource)
            most = max(most, len(alive))
    return most


def assert_no_duplicates(stage, strangers=()):
    assert most_at_once(stage, "nodes", strangers) <= 1, "two slices at once"
    assert most_at_once(stage, "instances") <= 1, "two controllers at once"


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
