"""The promises, checked against the simulator's own history of mutations."""

import re
from collections import Counter, defaultdict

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


def most_at_once(stage, role="tpu", unowned=()):
    """The most slices, or controllers, that existed together, after any mutation."""
    alive, most = {}, 0
    for change, its_role, name in _machine_changes(stage):
        if its_role == role and name not in unowned:
            if change.effect == "creating":
                alive[change.resource] = name
            elif change.effect in ("deleted", "rolled back"):
                alive.pop(change.resource, None)
            most = max(most, len(set(alive.values())))
    return most


def assert_no_duplicates(stage, unowned=()):
    assert most_at_once(stage, "tpu", unowned) <= 1, "two slices at once"
    assert most_at_once(stage, "vm") <= 1, "two controllers at once"


def assert_labeled(stage, unowned=()):
    for machine in (*stage.nodes, *stage.instances):
        if short(machine["name"]) not in unowned:
            labels = machine.get("labels", {})
            assert {"tpuctl-cluster", "tpuctl-id", "tpuctl-owner"} <= labels.keys(), "no labels"


def assert_no_leak(stage, unowned=(), linger=0):
    """Right after `down` has claimed success, and again once any late create has landed."""
    assert stage.hardware == list(unowned), "leak"
    stage.wait(linger)
    assert stage.hardware == list(unowned), "something came back"


def _inserts(stage, pattern):
    found = (re.search(pattern, change.resource) for change in stage.changes("objects.insert"))
    return list(filter(None, found))


def assert_results_survive(stage):
    """Every result of a run that succeeded can still be fetched, or is on the laptop."""
    stored = {int(m[1]) for m in _inserts(stage, r"/runs/(\d+)/files/.*/outputs/result.txt$")}
    listed = {int(m[1]) for m in _inserts(stage, r"/runs/(\d+)/snapshots/\d+/final/0000.json$")}
    for run in stored & listed:
        fetched = list(stage.folder.glob(f"tpuctl-runs/{run}-*/result.txt"))
        assert fetched or stage.has(f"runs/{run:06d}/files/*/result.txt"), "lost data"
    return len(stored & listed)


def assert_checkpoints_survive(stage):
    """No attempt went back behind a step that all hosts had stored, and the last one is there."""
    pattern = (
        r"/(?:runs|reports)/(?P<run>\d+)/(?:files/.*/step-(?P<step>\d+)/weights"
        r"|snapshots/(?P<snapshot>(?P<of>\d+)/\w+)/(?P<rank>\d+).json|(?P<attempt>\d+)/\d+-ready.json)$"
    )
    uploaded, safe, hosts, parts = Counter(), Counter(), defaultdict(set), defaultdict(dict)
    for match in _inserts(stage, pattern):
        run = int(match["run"])
        if match["attempt"]:
            hosts[run, match["attempt"]].add(match[0])
        elif match["step"]:
            assert int(match["step"]) >= safe[run], "lost work"
            uploaded[run] = int(match["step"])
        else:
            (taken := parts[run, match["snapshot"]])[int(match["rank"])] = uploaded[run]
            # An attempt that is stopped during setup has fewer ready hosts than it has hosts.
            if 0 in taken and len(taken) == len(hosts[run, match["of"]]):
                safe[run] = max(safe[run], taken[0])
    for run, step in (+safe).items():
        assert stage.checkpoint(run) >= step, "lost work"
    return len(+safe)


def assert_one_attempt_at_a_time(stage):
    live, commands = None, _inserts(stage, r"/orders/(\d+/\d+)/(start|verdict).json$")
    for match in commands:
        if match[2] == "start":
            assert live is None, "two attempts at once"
        live = match[1] if match[2] == "start" else None if live == match[1] else live
    return len(commands)
