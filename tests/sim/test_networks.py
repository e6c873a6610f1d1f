"""Networks: what Compute says of them, who may join them, and where they lead."""

import httplib2
import pytest
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build

from tpuctl.sim.core.call import Caller
from tpuctl.sim.faults import NoReply
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import _check

REGION, ZONE = "us-central1", "us-central1-a"
PROJECT = "projects/sim-project"
BOB = Caller("bob@example.com", frozenset())


def read(cloud, path, token=None):
    """Get a resource, and hold it to the schema."""
    body, compute = cloud.send("GET", f"/compute/v1/{path}", token=token).json, document("compute")
    method, _ = compute.route("GET", f"/compute/v1/{path}")
    assert _check(compute, {"$ref": method.response}, body, "answer") == body
    return body


def test_compute_describes_a_custom_network(cloud, connection):
    setup = cloud.sim.setup
    setup.remove_default_network()
    setup.add_network("lab", default_route="appliance")
    path = setup.add_subnetwork("bench", "lab", REGION)
    setup.add_nat("lab", REGION, subnetworks=["bench"])
    assert "items" not in read(cloud, f"{PROJECT}/global/firewalls")
    setup.add_firewall("ssh", "lab", allowed=[{"IPProtocol": "tcp", "ports": ["22"]}])

    options = {"api_endpoint": f"{cloud.sim.base_url}/compute/v1/"}
    http = AuthorizedHttp(connection["credentials"], httplib2.Http(proxy_info=None))
    with build("compute", "v1", http=http, client_options=options) as compute:
        (network,) = compute.networks().list(project="sim-project").execute()["items"]

    subnetwork = read(cloud, path)
    (router,) = read(cloud, f"{PROJECT}/regions/{REGION}/routers")["items"]
    (rule,) = read(cloud, f"{PROJECT}/global/firewalls")["items"]
    routes = {r["destRange"]: r for r in read(cloud, f"{PROJECT}/global/routes")["items"]}
    assert (network["autoCreateSubnetworks"], subnetwork["privateIpGoogleAccess"]) == (False, False)
    assert router["nats"][0]["subnetworks"][0]["name"] == subnetwork["selfLink"]
    assert rule["network"] == router["network"] == network["selfLink"]
    assert "nextHopIp" in routes["0.0.0.0/0"]


def test_the_default_network_has_its_usual_rules_and_route(cloud):
    rules = read(cloud, f"{PROJECT}/global/firewalls")["items"]
    routes = {r["destRange"]: r for r in read(cloud, f"{PROJECT}/global/routes")["items"]}

    assert {"default-allow-ssh", "default-allow-internal"} < {rule["name"] for rule in rules}
    assert routes["0.0.0.0/0"]["nextHopGateway"].endswith("/default-internet-gateway")


def test_a_region_counts_its_quotas(cloud):
    cloud.sim.set_quota("IN_USE_ADDRESSES", 8)
    cloud.create_instance(networkInterfaces=[{"accessConfigs": [{}]}])

    quotas = read(cloud, f"{PROJECT}/regions/{REGION}")["quotas"]

    assert {"metric": "IN_USE_ADDRESSES", "limit": 8, "usage": 1} in quotas
    assert cloud.send("GET", f"/compute/v1/{PROJECT}/regions/mars1").status == 404
    assert cloud.send("GET", f"/compute/v1/{PROJECT}/regions/mars1/routers").status == 400


def test_a_shared_network_needs_a_role_in_its_host_project(cloud):
    assert read(cloud, f"{PROJECT}/getXpnHost") == {}
    bob = cloud.sim.add_user(BOB.email, ["roles/editor"])
    path = cloud.sim.setup.share_network("vpc", REGION, users=[BOB.email])
    interfaces = [{"subnetwork": path}]

    assert read(cloud, f"{PROJECT}/getXpnHost")["name"] == "sim-host-project"
    assert read(cloud, path, bob)["name"] == "vpc"
    assert cloud.send("GET", f"/compute/v1/{path}").status == 403
    assert path in cloud.create_instance(networkInterfaces=interfaces).message
    assert cloud.create_instance(networkInterfaces=interfaces, token=bob).status == 200


@pytest.mark.parametrize("remedy", ["set_private_access", "add_nat"])
def test_a_machine_with_no_way_out_cannot_call_google(cloud, remedy):
    cloud.sim.setup.set_private_access("default", REGION, False)
    cloud.create_node(acceleratorType="v3-8")
    cloud.create_instance(networkInterfaces=[{"accessConfigs": [{}]}])
    cloud.advance(1)
    hidden, public = map(cloud.token_of, cloud.hosts.guests)

    assert cloud.send("GET", cloud.nodes, token=public).status == 200
    with pytest.raises(NoReply):
        cloud.send("GET", cloud.nodes, token=hidden)
    getattr(cloud.sim.setup, remedy)("default", REGION)
    assert cloud.send("GET", cloud.nodes, token=hidden).status == 200
