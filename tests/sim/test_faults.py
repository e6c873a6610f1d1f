import pytest
import requests
from google.api_core import exceptions

from tpuctl.sim.faults import Fault, NoReply

PROJECT = "projects/sim-project"
POD = f"{PROJECT}/locations/us-central1-a/nodes/pod"


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_an_error_commits_nothing_and_has_its_apis_shape(cloud, status):
    fault = cloud.sim.inject(Fault("error", status=status, times=None))

    node, instance, bucket = cloud.create_node(), cloud.create_instance(), cloud.create_bucket()

    assert (fault.fired, cloud.sim.history) == (3, [])
    assert node.json["error"].keys() >= {"code", "message", "status"}
    assert instance.json["error"].keys() == bucket.json["error"].keys()
    assert (bucket.status, "reason" in bucket.json["error"]["errors"][0]) == (status, True)


def test_a_fault_skips_then_fires_then_is_spent(cloud):
    cloud.sim.inject(Fault("error", call="nodes.*", skip=1, times=2))
    cloud.create_bucket()

    assert [cloud.send("GET", cloud.nodes).status for _ in range(4)] == [200, 503, 503, 200]


def test_a_fault_strikes_only_its_zone_resource_and_principal(cloud):
    bob = cloud.sim.add_user("bob@example.com", ["roles/editor"])
    cloud.create_bucket()
    cloud.sim.inject(Fault("error", zone="europe-west4-a", times=None))
    cloud.sim.inject(Fault("error", resource="runs/*", principal="bob@*", times=None))

    assert cloud.create_node(zone="europe-west4-a").status == 503
    assert cloud.upload("runs/1", token=bob).status == 503
    assert cloud.create_node().status == 200
    assert cloud.upload("runs/1").status == cloud.upload("data", token=bob).status == 200
    cloud.sim.clear_faults()
    assert cloud.upload("runs/2", token=bob).status == 200


@pytest.mark.parametrize(
    ("kind", "at_once", "later"),
    [("timeout", [], []), ("lost-reply", ["CREATING"], ["READY"]), ("late-commit", [], ["READY"])],
)
def test_silence_says_nothing_about_what_was_committed(cloud, kind, at_once, later):
    cloud.sim.inject(Fault(kind, call="nodes.create", delay=30))

    with pytest.raises(NoReply):
        cloud.create_node()
    assert cloud.states() == at_once

    cloud.advance(31)
    assert cloud.states() == later


def test_a_late_commit_meets_the_preconditions_of_its_own_time(cloud):
    cloud.create_bucket()
    cloud.sim.inject(Fault("late-commit", delay=5))
    with pytest.raises(NoReply):
        cloud.upload("lease&ifGenerationMatch=0", b"late")
    cloud.upload("lease", b"prompt")

    cloud.advance(5)

    assert cloud.sim.read_object("shelf", "lease") == b"prompt"


def test_no_reply_reaches_a_client_as_a_closed_connection(cloud, tpu):
    cloud.sim.inject(Fault("timeout"))

    with pytest.raises(requests.ConnectionError):
        tpu.get_node(name=POD)
    with pytest.raises(exceptions.NotFound):
        tpu.get_node(name=POD)


@pytest.mark.parametrize("kind", ["node", "instance"])
def test_stale_reads_lag_behind_a_create_and_a_delete(cloud, kind):
    collection = getattr(cloud, f"{kind}s")
    cloud.sim.inject(Fault("stale-read", times=None, delay=5))

    def seen():
        listed = b"/lagging" in cloud.send("GET", collection).body
        return cloud.send("GET", f"{collection}/lagging").status, listed

    getattr(cloud, f"create_{kind}")("lagging")
    cloud.advance(6)
    assert seen() == (404, False)
    cloud.advance(1)
    assert seen() == (200, True)

    cloud.send("DELETE", f"{collection}/lagging")
    cloud.advance(6)
    assert seen() == (200, True)
    cloud.advance(1)
    assert seen() == (404, False)


def test_a_stockout_is_admitted_and_then_rolled_back(cloud):
    cloud.sim.inject(Fault("stockout", times=2))
    node, instance = cloud.create_node(), cloud.create_instance()
    assert cloud.states() == ["CREATING"]

    cloud.advance(1)

    error, operation = cloud.operation(node)["error"], cloud.operation(instance)
    assert (error["code"], "no more capacity" in error["message"]) == (8, True)
    assert operation["error"]["errors"][0]["code"] == "ZONE_RESOURCE_POOL_EXHAUSTED"
    assert not any(cloud.sim.state().values())
    assert cloud.effects()[2:] == ["rolled back", "rolled back"]
    assert cloud.create_node().status == 200


def test_a_failed_delete_leaves_the_node_running(cloud):
    cloud.create_node()
    cloud.advance(1)
    cloud.sim.inject(Fault("operation-error", call="nodes.delete", code=14, message="Try later"))
    started = cloud.send("DELETE", f"{cloud.nodes}/pod")

    cloud.advance(1)

    error = cloud.operation(started)["error"]
    assert (error["code"], error["message"].startswith("Try later [EID")) == (14, True)
    assert cloud.states() == ["READY"]


def test_a_stuck_operation_hides_a_resource_that_works(cloud):
    cloud.sim.inject(Fault("stuck-operation", times=2))
    node, instance = cloud.create_node(), cloud.create_instance()

    cloud.advance(600)

    assert not cloud.operation(node)["done"]
    assert cloud.operation(instance)["status"] == "RUNNING"
    assert len(cloud.hosts.guests) == 5


def test_an_unreachable_zone_is_named_and_left_out(cloud):
    cloud.create_node()
    cloud.create_instance()
    cloud.sim.inject(Fault("unreachable", zone="us-central1-a", times=None))

    nodes = cloud.send("GET", f"/v2/{PROJECT}/locations/-/nodes").json
    aggregated = f"/compute/v1/{PROJECT}/aggregated/instances?returnPartialSuccess="
    instances = cloud.send("GET", f"{aggregated}true").json

    assert nodes == {"unreachable": [f"{PROJECT}/locations/us-central1-a"]}
    assert instances["unreachables"] == ["zones/us-central1-a"]
    assert instances["items"]["zones/us-central1-a"]["warning"]["code"] == "UNREACHABLE"
    assert cloud.send("GET", f"{aggregated}false").status == 503


@pytest.mark.parametrize(
    "mistake",
    [
        lambda sim: sim.inject(Fault("outage")),
        lambda sim: sim.inject(Fault("error", call="node.create")),
        lambda sim: sim.inject(Fault("error", status=200)),
        lambda sim: sim.inject(Fault("stockout", zone="us-central1")),
        lambda sim: sim.inject(Fault("unreachable")),
        lambda sim: sim.latencies.update({"nodes.insert": 1}),
        lambda sim: sim.latencies.update({"boot": -1}),
        lambda sim: sim.set_quota("v2-33", 0),
        lambda sim: sim.set_roles(sim.user, ["owner"]),
        lambda sim: sim.disable_service("tpu"),
    ],
)
def test_a_mistyped_setting_is_refused_rather_than_ignored(cloud, mistake):
    with pytest.raises(ValueError):
        mistake(cloud.sim)
