"""What `up` and the supervisor decide, from records alone."""

from dataclasses import replace

import pytest

from tpuctl import errors
from tpuctl.cluster.controller import policy as supervisor
from tpuctl.cluster.reconcile.decide import Observation
from tpuctl.cluster.reconcile.loop import StepResult
from tpuctl.cluster.up import policy as up
from tpuctl.cluster.up.plan import Plan
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, CreateFailure, ResourceRecord
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.resources.machines import Observed

NOW = 10_000.0
ZONE = "us-central1-a"
SPEC = MachineSpec("tpu", "v2-32", "base", 4, (ZONE,), 24.0)
SENT = ResourceRecord("tpu", "node", ZONE, "v2-32", 24.0, NOW - 1, NOW - 1)
READY = replace(SENT, answered=True, ready_at=NOW - 600, reported_at=NOW - 590)
EMPTY = ClusterRecord("bert", "id", "p", "me", "us-central1", NOW, "sa")
NEW = EMPTY.with_spec(SPEC)
LOST = NEW.with_status("tpu", established=True)
UP = LOST.with_resource(READY)


def failed(record, error=errors.NoCapacity, **status):
    failure = CreateFailure("tpu", ZONE, error.__name__, "Google said no.", "", NOW)
    return record.with_status("tpu", failures=(failure,), **status)


def supervised(record, *, after=0.0, busy=True, on_controller=True):
    spec, now = record.spec("tpu"), NOW + after
    action = supervisor.next_action(record, spec, now, busy=busy, on_controller=on_controller)
    return supervisor.apply(record, spec, action, now) if action else record


def plan(record=NEW, **fields):
    return Plan(record, Location("bucket"), ("tpu",), new=False, creates_bucket=False, **fields)


@pytest.mark.parametrize("busy", [True, False])
def test_the_supervisor_leaves_a_working_or_a_starting_tpu_alone(busy):
    assert supervised(UP, busy=busy) == UP
    assert supervised(NEW, busy=busy) == NEW


def test_a_lost_tpu_is_replaced_only_for_a_run():
    assert supervised(LOST, busy=True).spec("tpu") == SPEC
    assert supervised(LOST, busy=False).spec("tpu") is None


@pytest.mark.parametrize(("count", "pause"), [(0, 30), (2, 120)])
def test_a_replacement_is_retried_after_a_growing_pause(count, pause):
    record = failed(LOST, failure_count=count)

    assert supervised(record, after=pause - 1).failures
    assert not supervised(record, after=pause).failures


def test_five_failed_replacements_end_the_cluster():
    assert supervised(failed(LOST, failure_count=4)).tombstone is None
    assert supervised(failed(LOST, failure_count=5)).tombstone.failure


def test_an_unavailable_first_tpu_ends_only_a_detached_cluster():
    attached = supervised(failed(NEW))
    detached = supervised(failed(EMPTY.with_spec(replace(SPEC, detached=True))))

    assert (attached.tombstone, attached.specs) == (None, ())
    assert "Google said no." in attached.lost and "Google said no." in detached.tombstone.reason


def test_only_the_controller_waits_for_a_new_role_and_only_for_seven_minutes():
    denied = failed(EMPTY.with_spec(replace(SPEC, detached=True)), errors.PermissionDenied)

    assert supervised(denied, after=29) == denied
    assert supervised(denied, after=30).statuses == {}
    assert supervised(denied, after=420).tombstone
    assert supervised(denied, on_controller=False).tombstone


def test_a_dead_tpu_is_retired_but_never_its_replacement():
    assert not UP.with_lost("node", "No heartbeat.").wants("node")
    assert UP.with_lost("earlier", "No heartbeat.") == UP


def test_up_overwrites_a_record_only_once_its_machines_are_gone():
    assert up.is_free(None) and up.is_free(NEW.ended("done", NOW))
    assert not up.is_free(NEW) and not up.is_free(UP.ended("done", NOW))


def test_up_counts_its_wait_from_when_it_writes_the_record():
    record = up.new_record(plan(wait=60.0), NOW + 500, 3, ())

    assert (record.status("tpu").wait_until, record.first_run) == (NOW + 560, 3)


def test_a_second_up_changes_nothing_unless_the_tpu_is_broken():
    replacing = plan(NEW.with_resource(READY), lost=("tpu",))

    assert up.merged_record(plan(UP), UP, NOW) == UP
    assert not up.merged_record(replacing, UP, NOW).status("tpu").established


@pytest.mark.parametrize(
    ("stored", "error"),
    [
        (None, errors.NoCluster),
        (replace(NEW, id="other"), errors.Conflict),
        (NEW.with_spec(replace(SPEC, machine="v2-8")), errors.Conflict),
    ],
)
def test_up_stops_if_another_command_changed_the_cluster(stored, error):
    with pytest.raises(error):
        up.merged_record(plan(), stored, NOW)


@pytest.mark.parametrize(
    ("record", "phase", "attached", "detached"),
    [
        (UP, "ready", True, True),
        (UP, "busy", False, False),
        (NEW.with_resource(SENT), "waiting", False, True),
        (NEW.with_resource(SENT), "prepared", False, False),
    ],
)
def test_up_is_done_when_ready_or_if_detached_once_google_answers(
    record, phase, attached, detached
):
    observation = Observation(Observed(phase, phase.upper(), ours=True))
    result = StepResult(record, {"node": observation}, {}, NOW)

    assert up.is_done(record, result, ["tpu"], detach=False) is attached
    assert up.is_done(record, result, ["tpu"], detach=True) is detached
