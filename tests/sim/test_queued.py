"""Queued resources, through Google's generated client for v2 and its discovery one for v2alpha1."""

import json
import uuid
from dataclasses import replace
from types import SimpleNamespace

import httplib2
import pytest
from google.api_core import exceptions
from google.cloud import tpu_v2
from googleapiclient import discovery

from tpuctl.sim.faults import Fault
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import parse_body

ZONE = "us-east5-a"
PARENT = f"projects/sim-project/locations/{ZONE}"
ASK = f"{PARENT}/queuedResources/ask"
POD = f"{PARENT}/nodes/pod"
FLEX = {"provisioningModel": "FLEX_START", "runDuration": {"maxRunDuration": "600s"}}


def wanted(node_id="pod", *, parent=PARENT, node=(), **fields):
    node = {"acceleratorType": "v6e-16", "runtimeVersion": "v2-alpha-tpuv6e", **dict(node)}
    return {"tpu": {"nodeSpec": [{"parent": parent, "nodeId": node_id, "node": node}]}, **fields}


def create(tpu, name="ask", node_id="pod", *, request_id=None, **fields):
    body = tpu_v2.QueuedResource.from_json(json.dumps(wanted(node_id, **fields)))
    request = {"parent": PARENT, "queued_resource_id": name, "queued_resource": body}
    return tpu.create_queued_resource(request | {"request_id": request_id})


def delete(tpu, **options):
    return tpu.delete_queued_resource({"name": ASK, **options})


def status(tpu, name=ASK):
    return tpu.get_queued_resource(name=name).state


def state(tpu, name=ASK):
    return status(tpu, name).state.name


def effects(cloud, resource):
    return [mutation.effect for mutation in cloud.sim.history if mutation.resource == resource]


def stock_out(cloud, times=None):
    return cloud.sim.inject(Fault("stockout", call="queuedResources.create", times=times))


@pytest.fixture
def alpha(cloud):
    """Without a socket, since httplib2 cannot honour `no_proxy` unless PySocks is installed."""

    def request(uri, method, body=None, **_):
        answer = cloud.send(method, uri.removeprefix(endpoint), (body or "").encode())
        return httplib2.Response({"status": answer.status}), answer.body

    endpoint, http = cloud.sim.base_url, SimpleNamespace(request=request)
    options = {"api_endpoint": endpoint}
    service = discovery.build("tpu", "v2alpha1", http=http, client_options=options)
    return service.projects().locations()


def create_alpha(alpha, parent=PARENT, **fields):
    """Return the create's operation, once it has ended."""
    body = wanted(parent=parent, **fields)
    started = alpha.queuedResources().create(parent=parent, queuedResourceId="ask", body=body)
    return alpha.operations().get(name=started.execute()["name"]).execute()


def test_a_request_waits_then_provisions_and_force_deletes_its_node_first(cloud, tpu):
    stock_out(cloud, times=3)
    queued = create(tpu, spot={}, node={"labels": {"owner": "ada"}}).result()
    assert queued.state.state.name == "WAITING_FOR_RESOURCES"
    cloud.advance(14)
    assert (state(tpu), cloud.states()) == ("WAITING_FOR_RESOURCES", [])
    cloud.advance(1)
    assert (state(tpu), cloud.states()) == ("PROVISIONING", ["CREATING"])
    cloud.advance(1)
    node = tpu.get_node(name=POD)
    assert (state(tpu), node.state.name, len(cloud.hosts.guests)) == ("ACTIVE", "READY", 4)
    assert (node.queued_resource, node.labels) == (ASK, {"owner": "ada"})
    assert node.scheduling_config.spot

    deletion = delete(tpu, force=True)
    assert (state(tpu), cloud.states()) == ("SUSPENDING", ["DELETING"])
    cloud.advance(1)
    deletion.result()

    assert (list(tpu.list_queued_resources(parent=PARENT)), cloud.states()) == ([], [])
    assert effects(cloud, POD) == ["creating", "created", "deleting", "deleted"]
    ours = ["creating", "created", "provisioning", "deleting", "suspended", "deleted"]
    assert effects(cloud, ASK) == ours


@pytest.mark.parametrize(
    ("age", "force", "stays"),
    [(0, False, "PROVISIONING"), (0, True, "PROVISIONING"), (1, False, "ACTIVE")],
)
def test_a_delete_is_refused_in_its_operation(cloud, tpu, age, force, stays):
    create(tpu)
    cloud.advance(age)

    error = delete(tpu, force=force).exception()

    assert isinstance(error, exceptions.FailedPrecondition)
    assert f"not supported when state is {stays}" in error.message
    assert state(tpu) == stays


@pytest.mark.parametrize(
    "policy",
    [
        {"validUntilDuration": "60s"},
        {"validUntilTime": "2027-01-15T08:01:00Z"},
        {"validInterval": {"endTime": "2027-01-15T08:01:00Z"}},
    ],
)
def test_an_expired_request_fails_and_holds_its_quota_until_it_is_deleted(cloud, tpu, policy):
    cloud.sim.set_quota("v6e-16", 16)
    stock_out(cloud)
    create(tpu, queueingPolicy=policy)
    cloud.advance(59)
    assert state(tpu) == "WAITING_FOR_RESOURCES"
    cloud.sim.clear_faults()
    cloud.advance(10)
    assert (state(tpu), status(tpu).failed_data.error.code, cloud.states()) == ("FAILED", 4, [])
    with pytest.raises(exceptions.TooManyRequests, match="TPUV6EPerProject"):
        create(tpu, "second")

    delete(tpu)
    cloud.advance(1)

    assert create(tpu, "second").result().name.endswith("/second")


@pytest.mark.parametrize("age", [0, 1])
def test_preemption_deletes_the_node_and_suspends_the_request_for_good(cloud, tpu, age):
    cloud.sim.set_quota("v6e-16", 16)
    create(tpu, spot={})
    cloud.advance(age)

    cloud.sim.preempt("pod", stagger=0)
    assert state(tpu) == "SUSPENDING"
    cloud.advance(600)

    assert (state(tpu), status(tpu).state_initiator.name) == ("SUSPENDED", "SERVICE")
    assert effects(cloud, POD)[-3:] == ["preempted", "deleting", "deleted"]
    with pytest.raises(exceptions.TooManyRequests, match="TPUV6EPreemptible"):
        create(tpu, "second", spot={})


def test_a_request_id_is_answered_with_its_first_operation(cloud, tpu):
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    names = {create(tpu, request_id=first).operation.name for _ in range(2)}
    assert len(names) == 1
    with pytest.raises(exceptions.Conflict):
        create(tpu, request_id=second)
    with pytest.raises(exceptions.BadRequest, match="not a UUID"):
        delete(tpu, request_id="once")

    refused = delete(tpu, force=True, request_id=second)
    cloud.advance(1)

    assert delete(tpu, force=True, request_id=second).operation.name == refused.operation.name
    assert state(tpu) == "ACTIVE"


def test_a_failed_create_leaves_nothing_and_a_failed_delete_leaves_everything(cloud, tpu):
    cloud.sim.set_quota("v6e-16", 16)
    cloud.sim.inject(Fault("operation-error", call="queuedResources.create"))
    cloud.sim.inject(Fault("operation-error", call="queuedResources.delete"))
    assert isinstance(create(tpu).exception(), exceptions.InternalServerError)
    assert effects(cloud, ASK) == ["creating", "rolled back"]
    create(tpu)
    cloud.advance(1)

    deletion = delete(tpu, force=True)
    cloud.advance(1)

    assert isinstance(deletion.exception(), exceptions.InternalServerError)
    assert (state(tpu), cloud.states()) == ("ACTIVE", ["READY"])


def test_operations_can_stick_and_reads_can_lag_while_the_work_goes_on(cloud, tpu):
    cloud.sim.inject(Fault("stuck-operation", call="queuedResources.*", times=None))
    cloud.sim.inject(Fault("stale-read", call="queuedResources.*", times=None, delay=10))
    creation = create(tpu)
    assert list(tpu.list_queued_resources(parent=PARENT)) == []
    cloud.advance(11)

    deletion = delete(tpu, force=True)
    cloud.advance(11)
    assert (state(tpu), cloud.states()) == ("ACTIVE", [])
    cloud.advance(1)

    assert not creation.done() and not deletion.done()
    with pytest.raises(exceptions.NotFound):
        state(tpu)


def test_flex_start_ends_after_its_run_duration(cloud, tpu, alpha):
    stock_out(cloud, times=20)
    operation = create_alpha(alpha, **FLEX)
    assert operation["response"]["@type"].endswith("tpu.v2alpha1.QueuedResource")
    cloud.advance(100 + 1 + 599)
    scheduling = alpha.nodes().get(name=POD).execute()["schedulingConfig"]
    assert scheduling == {"terminationTimestamp": "2027-01-15T08:11:41.000Z"}
    assert state(tpu) == "ACTIVE"

    cloud.advance(2)

    assert (state(tpu), status(tpu).state_initiator.name) == ("SUSPENDED", "SERVICE")
    assert cloud.states() == []


def test_flex_start_is_offered_in_few_zones(cloud, alpha):
    operation = create_alpha(alpha, PARENT.replace(ZONE, "us-east5-b"), **FLEX)

    assert operation["error"]["code"] == 3
    assert 'not supported for accelerator type "v6e-16"' in operation["error"]["message"]
    assert cloud.sim.state()["queuedResources"] == []


@pytest.mark.parametrize("version", ["v2", "v2alpha1"])
@pytest.mark.parametrize("collection", ["queuedResources", "nodes"])
def test_each_version_answers_in_its_own_schema(cloud, version, collection):
    cloud.send("POST", f"/v2alpha1/{PARENT}/queuedResources?queuedResourceId=ask", wanted(**FLEX))
    cloud.advance(1)
    api, path = document("tpu", version), f"/{version}/{PARENT}/{collection}"
    method, _ = api.route("GET", path)

    answer = cloud.send("GET", path)

    assert len(answer.json[collection]) == 1
    assert parse_body(api, replace(method, request=method.response), answer.body) == answer.json


def test_v2_has_no_flex_start(cloud):
    target = f"/v2/{PARENT}/queuedResources?queuedResourceId=ask"

    assert 'Unknown name "provisioningModel"' in cloud.send("POST", target, wanted(**FLEX)).message


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        (wanted(node={"acceleratorType": "v2-8"}), 400, "was not found in zone"),
        (wanted(queueingPolicy={"validUntilDuration": "1h"}), 400, "not a duration"),
        (
            wanted(queueingPolicy={"validUntilTime": "2027-13-01T00:00:00Z"}),
            400,
            "Invalid value at",
        ),
        ({"tpu": {"nodeSpec": [{"multiNodeParams": {"nodeCount": 2}}]}}, 501, "several slices"),
    ],
)
def test_a_request_that_breaks_a_rule_is_refused(cloud, body, code, message):
    answer = cloud.send("POST", f"/v2alpha1/{PARENT}/queuedResources?queuedResourceId=ask", body)

    assert (answer.status, message in answer.message) == (code, True), answer.message
    assert cloud.sim.history == []
