"""Requests and answers are both held to Google's discovery documents."""

from dataclasses import replace

import pytest

from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import parse_body


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"serviceAccount": {"scopes": ["a"]}}, "Unknown name \"scopes\" at 'node.serviceAccount'"),
        ({"schedulingConfig": {"spot": "yes"}}, "TYPE_BOOLEAN"),
        ({"metadata": {"items": [{"key": "a"}]}}, "TYPE_STRING"),
        ({"health": "FINE"}, "TYPE_ENUM"),
        ({"health": 2}, "TYPE_ENUM"),
    ],
)
def test_a_node_that_does_not_fit_the_schema_is_refused(cloud, fields, message):
    answer = cloud.create_node(**fields)

    assert answer.json["error"]["status"] == "INVALID_ARGUMENT"
    assert message in answer.message


def test_compute_and_storage_refuse_in_their_own_shape(cloud):
    instance = cloud.create_instance(scheduling={"provisioningModel": "CHEAP"})
    bucket = cloud.create_bucket(region="us-central1")

    for answer in (instance, bucket):
        assert (answer.status, answer.json["error"]["errors"][0]["reason"]) == (400, "invalid")


@pytest.mark.parametrize(
    "query", ["filter=labels.a=b", "pageSize=many", "pageToken=guess", "alt=xml", "fields=items"]
)
def test_a_parameter_that_does_not_fit_is_refused(cloud, query):
    assert cloud.send("GET", f"{cloud.nodes}?{query}").status == 400


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff"])
def test_a_body_that_is_no_json_object_is_refused(cloud, body):
    assert cloud.send("POST", f"{cloud.nodes}?nodeId=pod", body).status == 400


def test_what_google_has_and_the_simulator_lacks_is_told_from_a_typo(cloud):
    real = cloud.send("POST", f"{cloud.nodes}/pod:stop")

    assert (real.status, "tpu.nodes.stop" in real.message) == (501, True)
    assert cloud.send("POST", f"{cloud.nodes}/pod:halt").status == 404


@pytest.mark.parametrize(
    "path",
    [
        "/v2/projects/sim-project/locations",
        "/v2/projects/sim-project/locations/us-central1-a/acceleratorTypes",
        "/v2/projects/sim-project/locations/us-central1-a/runtimeVersions",
        "/v2/projects/sim-project/locations/-/nodes",
        "/v2/projects/sim-project/locations/us-central1-a/queuedResources",
        "/compute/v1/projects/sim-project",
        "/compute/v1/projects/sim-project/aggregated/instanceGroupManagers",
        "/compute/v1/projects/sim-project/zones",
        "/compute/v1/projects/sim-project/zones/us-central1-a/machineTypes",
        "/compute/v1/projects/sim-project/aggregated/instances",
        "/compute/v1/projects/sim-project/aggregated/disks",
        "/compute/v1/projects/debian-cloud/global/images/family/debian-12",
        "/storage/v1/b/shelf",
        "/storage/v1/b/shelf/iam",
        "/storage/v1/b/shelf/o",
        "the TPU operation",
        "the Compute operation",
    ],
)
def test_answers_fit_the_schemas_too(cloud, path):
    node, instance = cloud.create_node(), cloud.create_instance()
    cloud.create_bucket()
    cloud.upload("a")
    cloud.sim.add_queued_resource("us-central1-a", "wait")
    cloud.sim.add_instance_group("us-central1", "mig")
    cloud.sim.add_disk("us-central1-a", "spare")
    cloud.advance(1)
    path = {
        "the TPU operation": f"/v2/{node.json['name']}",
        "the Compute operation": instance.json["selfLink"].removeprefix(cloud.sim.base_url),
    }.get(path, path)
    api = document(path.split("/")[1].replace("v2", "tpu"))
    method, _ = api.route("GET", path)

    answer = cloud.send("GET", path)

    assert parse_body(api, replace(method, request=method.response), answer.body) == answer.json
