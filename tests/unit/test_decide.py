from dataclasses import replace

import pytest

from tpuctl import errors
from tpuctl.cloud.models import Operation
from tpuctl.cluster.reconcile.decide import CreateResponse, Observation, decide
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.limits import UNANSWERED_CREATE_SECONDS
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.resources.machines import Observed

NOW = 10_000.0
A, B = "us-central1-a", "us-central1-b"
SPEC = MachineSpec("tpu", "v2-32", "base", 2, (A, B), 24.0)
SENT = ResourceRecord("tpu", "node", A, "v2-32", 24.0, NOW - 1, NOW - 1)
UP = replace(SENT, answered=True, ready_at=NOW - 600, reported_at=NOW - 590)
ABSENT = Observation(None)


def record(*resources, spec=SPEC):
    blank = ClusterRecord("bert", "id", "p", "me", "r", 0.0, "sa", resources=resources)
    return blank.with_spec(spec).with_status("tpu", established=any(r.reported for r in resources))


def seen(phase, *, ours=True, **more):
    return Observation(Observed(phase, phase.upper(), ours), **more)


def hosts(*states):
    return tuple(HostRecord(worker, state, NOW, NOW) for worker, state in enumerate(states))


def step(before, observation=None, answer=None, *, now=NOW, may_create=True):
    observations, responses = ({"node": x} if x else {} for x in (observation, answer))
    return decide(before, observations, responses, now=now, may_create=may_create)


def test_a_create_is_in_the_record_before_it_is_sent():
    decision = step(record())

    assert decision.creates == decision.record.resources
    assert [(i.name, i.zone) for i in decision.creates] == [("bert-id-tpu-1", A)]


def test_without_the_lease_or_after_the_tombstone_nothing_is_created():
    assert step(record(), may_create=False).record == record()
    assert step(record().ended("done", NOW)).creates == ()


@pytest.mark.parametrize("resource", [SENT, UP])
def test_a_failed_look_changes_nothing_however_long_it_lasts(resource):
    decision = step(record(resource), None, now=NOW + 86400)

    assert (decision.record, decision.creates, decision.deletes) == (record(resource), (), ())


def test_an_unknown_state_is_waited_for():
    decision = step(record(UP), seen("busy"))

    assert decision.record == record(UP) and not decision.deletes


def test_a_preempted_node_is_deleted_before_another_is_made():
    first = step(record(UP), seen("lost"))
    second = step(first.record, Observation(None, delete_accepted=True))
    third = step(second.record)

    assert ([i.name for i in first.deletes], first.creates) == (["node"], ())
    assert (second.record.resources, second.creates) == ((), ())
    assert [resource.zone for resource in third.creates] == [A]
    assert third.record.charges[0].cost == pytest.approx(4.0)


def test_a_namesake_is_never_deleted():
    decision = step(record(UP).ended("done", NOW), seen("ready", ours=False))

    assert (decision.deletes, decision.record.resources) == ((), ())


def test_an_unanswered_create_is_waited_out_before_it_counts_as_absent():
    ended = record(SENT).ended("done", NOW)

    assert step(ended, ABSENT, now=NOW + UNANSWERED_CREATE_SECONDS - 5).record.resources
    assert not step(ended, ABSENT, now=NOW + UNANSWERED_CREATE_SECONDS).record.resources


def test_a_create_that_was_never_sent_needs_no_wait():
    decision = step(
        record(SENT).ended("done", NOW), ABSENT, CreateResponse(SENT.sent_at, sent=False)
    )

    assert decision.record.resources == ()


def test_a_resend_keeps_the_name_and_remembers_the_first_may_still_land():
    (again,) = step(record(SENT), ABSENT, now=NOW + 30).creates

    assert (again.name, again.zone) == ("node", A)
    assert again.straggler_until == SENT.sent_at + UNANSWERED_CREATE_SECONDS


def test_not_found_just_after_a_create_is_not_believed():
    created = step(
        record(SENT),
        Observation(None, Operation(done=True)),
        CreateResponse(SENT.sent_at, operation="op"),
    )

    assert step(created.record, ABSENT, now=NOW + 20).record.resource("tpu").retired is None
    assert (
        step(created.record, ABSENT, now=NOW + 40).record.failures[0].cause
        == "The TPU no longer exists."
    )


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (errors.NoCapacity, [B]),
        (errors.QuotaExceeded, [B]),
        (errors.CreationFailed, [A]),
        (errors.RegionQuotaExceeded, []),
        (errors.PermissionDenied, []),
    ],
)
def test_each_refusal_has_its_own_next_zone(error, tries):
    decision = step(
        record(SENT), ABSENT, CreateResponse(SENT.sent_at, error=error("", cause="no", remedy=""))
    )

    assert [resource.zone for resource in decision.creates] == tries
    assert [type(failure) for failure in decision.unavailable.values()] == (
        [] if tries else [error]
    )


def test_a_slice_is_up_only_when_every_agent_has_reported():
    partly = step(record(SENT), seen("ready", hosts=hosts("ready")))
    wholly = step(partly.record, seen("ready", hosts=hosts("ready", "ready")))
    late = step(partly.record, seen("ready", hosts=hosts("ready")), now=NOW + 601)

    assert not partly.record.status("tpu").established
    assert wholly.record.status("tpu").established
    assert "worker 1" in late.unavailable["tpu"].cause and late.deletes


def test_a_running_job_delays_the_deletion_but_not_for_ever():
    running = seen("ready", job_running=True)
    waiting = step(record(UP).ended("done", NOW), running)

    assert waiting.deletes == ()
    assert step(waiting.record, running, now=NOW + 91).deletes
    assert step(waiting.record, seen("ready"), now=NOW + 5).deletes


def test_each_slice_has_its_own_resource_name_and_failures():
    two = record().with_spec(replace(SPEC, slice_id="tpu1"))

    created = step(two)
    first, second = created.creates
    refused = CreateResponse(second.sent_at, error=errors.NoCapacity("", cause="no", remedy=""))
    after = decide(
        created.record, {second.name: ABSENT}, {second.name: refused}, now=NOW, may_create=True
    )

    assert (first.name, second.name) == ("bert-id-tpu-1", "bert-id-tpu1-1")
    assert [(r.slice_id, r.zone) for r in after.record.resources] == [("tpu", A), ("tpu1", B)]
    assert not after.record.status("tpu").failures and after.record.status("tpu1").failures
