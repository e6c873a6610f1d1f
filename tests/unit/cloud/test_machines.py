"""What is sent to make a node or an instance, and how the answers are read."""

import json
import uuid
from dataclasses import replace

import pytest

from tpuctl.catalog.sizes import SIZES
from tpuctl.cloud.models import SCOPE, Operation
from tpuctl.resources.kinds import phase_of

ZONE = "us-central1-b"
NODE = f"projects/my-project/locations/{ZONE}/nodes/bert"


@pytest.mark.parametrize(
    ("capacity", "scheduling"),
    [("on-demand", {}), ("spot", {"spot": True}), ("preemptible", {"preemptible": True})],
)
def test_a_node_is_asked_for_with_labels_an_address_and_an_account(
    cloud, script, spec, capacity, scheduling
):
    script.answer({"name": "op"})
    wanted = spec("tpu", capacity=capacity)

    cloud.tpu.creation(wanted)()

    (seen,) = script.seen
    assert (seen.method, f"{seen.path}/{seen.query['nodeId']}") == ("POST", f"/v2/{NODE}")
    assert json.loads(seen.body) == {
        "acceleratorType": "v2-8",
        "runtimeVersion": "tpu-ubuntu2204-base",
        "labels": {"tpuctl-cluster": "bert"},
        "metadata": {"startup-script": "echo é"},
        "networkConfig": {"enableExternalIps": True},
        "serviceAccount": {"email": wanted.service_account, "scope": [SCOPE]},
        "schedulingConfig": scheduling,
    }


@pytest.mark.parametrize("size", {s.generation: s.name for s in SIZES if s.api == "tpu"}.values())
def test_the_tpu_client_can_send_a_topology_for_every_generation(cloud, script, spec, size):
    script.answer({"name": "op"})
    request = spec("tpu")

    cloud.tpu.creation(replace(request, spec=replace(request.spec, machine=size, topology="2x2")))()

    sent = json.loads(script.seen[0].body)["acceleratorConfig"]
    assert sent["type"] and sent["topology"] == "2x2"


def test_an_instance_is_asked_for_with_a_disk_that_dies_with_it(cloud, script, spec):
    script.answer({"name": "op"})
    wanted, labels = spec("compute"), {"tpuctl-cluster": "bert"}

    cloud.compute.creation(wanted)()

    disk = {"sourceImage": wanted.spec.image, "diskSizeGb": "10", "labels": labels}
    disk["diskType"] = f"zones/{ZONE}/diskTypes/pd-balanced"
    nat = {"name": "external-nat", "type": "ONE_TO_ONE_NAT"}
    assert json.loads(script.seen[0].body) == {
        "name": "bert",
        "machineType": f"zones/{ZONE}/machineTypes/e2-small",
        "labels": labels,
        "metadata": {"items": [{"key": "startup-script", "value": "echo é"}]},
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
        "networkInterfaces": [{"network": "global/networks/default", "accessConfigs": [nat]}],
        "serviceAccounts": [{"email": wanted.service_account, "scopes": [SCOPE]}],
    }


def test_only_the_same_instance_repeats_a_request_id(cloud, script, spec):
    script.answer({"name": "op"})

    for name in ("a", "a", "b"):
        cloud.compute.creation(spec("compute", name))()

    first, again, other = (uuid.UUID(seen.query["requestId"]) for seen in script.seen)
    assert first == again != other


@pytest.mark.parametrize(("api", "state"), [("tpu", "READY"), ("compute", "RUNNING")])
def test_a_machine_is_made_read_and_deleted(simulated, clock, spec, api, state):
    wanted, client = spec(api), getattr(simulated, api)

    operation = client.creation(wanted)()
    assert client.operation(ZONE, operation, "create") == Operation(done=False)
    clock.sleep(60)
    assert client.operation(ZONE, operation, "create") == Operation(done=True)
    seen = client.get(ZONE, "bert")
    assert (seen.name, seen.zone, seen.state, seen.type) == (
        "bert",
        ZONE,
        state,
        wanted.machine_type,
    )
    assert (seen.labels, seen.metadata) == (wanted.labels, wanted.metadata)
    assert (len(seen.addresses), seen.created_at) == (1, clock.now - 60)
    assert client.delete(ZONE, "bert")
    clock.sleep(60)
    assert client.get(ZONE, "bert") is None


def test_an_operation_is_read_whatever_types_it_holds(cloud, script, spec):
    metadata = {"@type": "type.googleapis.com/google.cloud.novel.Metadata", "verb": "create"}
    script.answer({"name": "op", "metadata": metadata})

    assert cloud.tpu.creation(spec("tpu"))() == "op"
    assert cloud.tpu.operation(ZONE, "op", "create") == Operation(done=False)
    assert cloud.tpu.delete(ZONE, "bert") == cloud.queue.delete(ZONE, "bert") == "op"


@pytest.mark.parametrize("api", ["tpu", "compute"])
def test_a_forgotten_operation_has_ended(cloud, script, api):
    script.answer((404, {"error": {"message": "Not found."}}))

    assert getattr(cloud, api).operation(ZONE, "op", "create") == Operation(done=True)


@pytest.mark.parametrize("state", ["HIBERNATING", 99])
def test_a_state_newer_than_the_client_is_a_reason_to_wait(cloud, script, state):
    node = {"name": NODE, "state": state, "novelField": 1}
    script.answer(node, {"nodes": [node]})

    for seen in (cloud.tpu.get(ZONE, "bert"), *cloud.tpu.list().machines):
        assert seen.state in ("HIBERNATING", "UNKNOWN")
        assert phase_of("node", seen.state) == "busy"


def test_guest_attributes_keep_their_workers_numbers(cloud, script):
    items = [{"key": "other", "value": "x"}, {"key": "problem", "value": "403"}]
    script.answer({"guestAttributes": [{}, {"queryValue": {"items": items}}]})

    assert cloud.tpu.guest_attributes(ZONE, "bert", "tpuctl") == [
        {},
        {"other": "x", "problem": "403"},
    ]
