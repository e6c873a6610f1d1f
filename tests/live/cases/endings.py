"""How slices end. Each of these is the last case on its cluster."""

import json

from live.case import NotRun, case
from tpuctl import errors
from tpuctl.cluster.doctor.service_account import own_account
from tpuctl.resources.machines import ResourceClient
from tpuctl.simulation import connect

CASES = []

_AWAIT_NOTICE = """\
trap '' TERM
echo waiting
url="http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/preempted"
until [ "$(curl -s -m 5 -H 'Metadata-Flavor: Google' "$url")" = TRUE ]; do sleep 0.2; done
echo noticed
"""


@case(
    CASES,
    "preemption",
    "A host gets notice of a preemption, and the node stays listed as PREEMPTED",
    on="spot",
    if_wrong="Work since the last checkpoint is lost",
)
def preemption(tpu):
    project, resource = tpu.project, tpu.resource
    job = json.dumps({"run": _AWAIT_NOTICE, "setup": "true"})
    run = tpu.start({"job.yaml": job}, "job.yaml")

    def printed():
        outputs = []
        run.logs(outputs.append, workers=[0])
        return b"".join(output.data for output in outputs)

    project.until(lambda: b"waiting" in printed(), 600, "the job's start")
    if project.simulated:
        connect.preempt(project.session.settings, tpu.cluster.name, notice=3.0)
    else:
        node = f"/v2alpha1/projects/{project.id}/locations/{resource.zone}/nodes/{resource.name}"
        status, reply = project.call(
            "tpu", "POST", f"{node}:simulateMaintenanceEvent", {"workerIds": ["0"]}
        )
        if status != 200:
            raise NotRun(f"Google would not stage one ({status}): {reply}")

    def state():
        node = project.cloud.tpu.get(resource.zone, resource.name)
        return node.state if node else "gone"

    try:
        project.until(lambda: state() != "READY", 600, "a change of state")
    except AssertionError:
        raise NotRun("the staged maintenance event did not preempt it") from None
    assert b"noticed" in printed(), f"the job saw no notice; the node is {state()}"
    project.until(lambda: state() == "PREEMPTED", 300, f"PREEMPTED, after {state()}")


@case(
    CASES,
    "self-deletion",
    "The hosts' role is enough for a slice to delete itself when a limit expires",
    on=("queued", "pod", "instance", "group", "flex-start"),
    if_wrong="Without a controller, limits do not work",
)
def self_deletion(tpu):
    project = tpu.project
    client = ResourceClient(project.cloud, tpu.record, tpu.resource)
    tpu.cluster.extend(ttl="3s" if project.simulated else "2m")

    def is_gone():
        seen = client.observe()
        # A group's template and policy are free, and outlive it.
        return seen is None or seen.phase == "prepared"

    _, took = project.until(is_gone, 900, "its deletion")
    ours = tpu.record.service_account == own_account(project.id)
    account = (
        "the role from `doctor --fix`" if ours else "another account than `doctor --fix` makes"
    )
    return f"gone after {took} s, with {account}"


@case(
    CASES,
    "replacement",
    "The hosts' role is enough for the controller to replace a slice",
    on=("node", "group-on-demand"),
    if_wrong="A preempted run waits until you run `up`",
)
def replacement(tpu):
    project, lost = tpu.project, tpu.resource
    job = json.dumps({"run": '[ "$TPUCTL_ATTEMPT" != 1 ] || sleep 1800', "setup": "true"})
    run = tpu.start({"job.yaml": job}, "job.yaml")
    project.until(lambda: run.info().state == "running", 600, "the job's start")
    api = project.cloud.groups if lost.provisioner == "group" else project.cloud.tpu
    api.delete(lost.zone, lost.name)
    # Not `wait`, which would stand in for a controller that fails.
    _, took = project.until(lambda: run.info().finished, 1200, "the run's second attempt")
    assert run.info().state == "succeeded", run.info().reason
    return f"the run ended on a new slice after {took} s"


@case(
    CASES,
    "down",
    "`down` removes the slice, the controller and the bucket",
    on="node",
    if_wrong="`down` exits with code 5 and lists what is left",
)
def down(tpu):
    result = tpu.project.take_down(tpu.cluster.name)
    kinds = sorted(item.kind for item in result.deleted)
    assert kinds == ["bucket", "tpu", "vm"], f"it deleted {kinds}"
    assert tpu.cluster.name not in [each.name for each in tpu.project.client.ls()], "still listed"


@case(
    CASES,
    "delete-creating",
    "A node can be deleted while it is being created",
    on="creating",
    if_wrong="`down` takes longer",
)
def delete_creating(coming):
    api = coming.project.cloud.tpu
    node = coming.catch(lambda: api.list().machines, "CREATING")
    refusal = _refusal(coming.project, api, node)
    assert not refusal, refusal.cause


@case(
    CASES,
    "force-provisioning",
    "`force` cannot delete a queued resource that is PROVISIONING, and the error is a conflict",
    on="provisioning",
    if_wrong="Nothing, because tpuctl tries it every minute",
)
def force_provisioning(coming):
    api = coming.project.cloud.queue
    request = coming.catch(lambda: api.list(coming.project.zone).machines, "PROVISIONING")
    refusal = _refusal(coming.project, api, request)
    assert refusal, "the delete was accepted, which is harmless"
    assert isinstance(refusal, errors.Conflict), f"{type(refusal).__name__}: {refusal.cause}"
    return refusal.cause


def _refusal(project, api, machine):
    """Of its deletion, whether that comes in the call or in the operation."""
    try:
        name = api.delete(machine.zone, machine.name)
    except (errors.Conflict, errors.Rejected) as refusal:
        return refusal

    def ended():
        operation = project.cloud.tpu.operation(machine.zone, name, "delete it")
        return operation.done and operation

    return project.until(ended, 900, "the end of the deletion")[0].error
