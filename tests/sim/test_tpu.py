import pytest
from google.api_core import exceptions
from google.cloud import tpu_v2

from tpuctl.sim.tpu.catalog import SIZES

LOCATIONS = "projects/sim-project/locations"
PARENT = f"{LOCATIONS}/us-central1-a"
POD = f"{PARENT}/nodes/pod"
DISK = "projects/sim-project/zones/us-central1-a/disks/data"
WRITER = {
    "acceleratorType": "v3-8",
    "dataDisks": [{"sourceDisk": DISK}],
}
State = tpu_v2.Node.State


def create(tpu, name="pod", **fields):
    node = {"accelerator_type": "v2-32", "runtime_version": "tpu-ubuntu2204-base", **fields}
    return tpu.create_node(parent=PARENT, node_id=name, node=tpu_v2.Node(**node))


def test_a_node_is_created_and_deleted_in_its_own_time(cloud, tpu):
    cloud.sim.latencies["nodes.create"] = 20
    creation = create(tpu, labels={"owner": "ada"})
    cloud.advance(19)
    assert not creation.done()
    assert tpu.get_node(name=POD).state == State.CREATING

    cloud.advance(1)
    node = creation.result()
    assert (node.state, node.labels) == (State.READY, {"owner": "ada"})
    assert [endpoint.ip_address for endpoint in node.network_endpoints] == ["127.0.0.1"] * 4

    deletion = tpu.delete_node(name=POD)
    assert tpu.get_node(name=POD).state == State.DELETING
    cloud.advance(1)
    deletion.result()
    with pytest.raises(exceptions.NotFound):
        tpu.get_node(name=POD)
    assert cloud.effects() == ["creating", "created", "deleting", "deleted"]


def test_v2_32_is_not_offered_in_us_central1_f(cloud, tpu):
    offered = tpu.list_accelerator_types(parent=f"{LOCATIONS}/us-central1-f")
    refused = cloud.create_node(zone="us-central1-f")

    assert [size.type_ for size in offered] == ["v2-8"]
    assert refused.status == 400
    assert "v2-32 was not found in zone us-central1-f" in refused.message
    assert tpu.get_accelerator_type(name=f"{PARENT}/acceleratorTypes/v2-32").type_ == "v2-32"


def test_zones_and_runtimes_can_be_looked_up(tpu):
    zones = tpu.list_locations({"name": "projects/sim-project"}).locations
    runtimes = [runtime.version for runtime in tpu.list_runtime_versions(parent=PARENT)]

    assert PARENT in [zone.name for zone in zones]
    assert "v2-alpha-tpuv5-lite" in runtimes
    assert "v2-alpha-tpuv6e" not in runtimes
    with pytest.raises(exceptions.Forbidden, match="or it may not exist"):
        tpu.get_location({"name": f"{LOCATIONS}/us-central1-z"})


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
def test_every_size_has_a_topology_that_holds_its_chips(size):
    x, y, z = [*map(int, size.topology.split("x")), 1][:3]

    assert x * y * z == size.chips


@pytest.mark.parametrize("kind", [kind for kind in tpu_v2.AcceleratorConfig.Type if kind])
def test_enum_numbers_mean_what_the_client_means_by_them(tpu, kind):
    config = {"type_": kind, "topology": "3x3"}

    with pytest.raises(exceptions.BadRequest, match=f'"{kind.name} 3x3"'):
        create(tpu, accelerator_type=None, accelerator_config=config)


def test_a_topology_names_a_size(tpu):
    create(tpu, accelerator_type=None, accelerator_config={"type_": "V2", "topology": "4x4"})

    assert tpu.get_node(name=POD).accelerator_type == "v2-32"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"name": "Pod_1"}, "node ID"),
        ({"runtime_version": "v2-alpha-tpuv6e"}, "runtime version"),
        ({"runtime_version": "tpu-vm-tf-2.18.0-pjrt"}, "runtime version"),
        ({"scheduling_config": {"spot": True, "preemptible": True}}, "At most one"),
        ({"accelerator_config": {"type_": "V2", "topology": "4x4"}}, "Exactly one"),
        ({"labels": {"owner": "Ada"}}, "Label value"),
        ({"labels": {"1st": "a"}}, "Label key"),
        ({"metadata": {"agent": "x" * (256 * 1024 + 1)}}, "too large"),
        ({"metadata": dict.fromkeys("abc", "x" * 200_000)}, "too large"),
        ({"description": "x" * 513}, "description"),
        ({"network_config": {"network": "private"}}, 'The field "Network" cannot be "private"'),
        ({"service_account": {"email": "no@sim-project.iam.gserviceaccount.com"}}, "not found"),
    ],
)
def test_a_node_that_breaks_a_rule_is_refused(cloud, tpu, fields, complaint):
    with pytest.raises(exceptions.BadRequest, match=complaint):
        create(tpu, **fields)
    assert cloud.sim.history == []


def test_a_name_is_taken_from_the_moment_of_the_create(tpu):
    create(tpu)

    with pytest.raises(exceptions.Conflict):
        create(tpu)


def test_a_preempted_node_holds_its_quota_until_it_is_deleted(cloud, tpu):
    spot = {"scheduling_config": {"spot": True}}
    create(tpu, **spot)
    cloud.advance(1)
    cloud.sim.preempt("pod", stagger=0)
    with pytest.raises(exceptions.TooManyRequests, match=r"TPUV2sPreemptiblePod.*Limit: 32"):
        create(tpu, "second", **spot)
    create(tpu, "on-demand")

    tpu.delete_node(name=POD)
    cloud.advance(1)
    create(tpu, "second", **spot)

    assert cloud.states() == ["READY", "CREATING"]


def test_a_quota_can_be_set_for_one_zone(cloud):
    cloud.sim.set_quota("v2-32", 0, zone="us-central1-a")

    assert cloud.create_node().status == 429
    assert cloud.create_node(zone="europe-west4-a").status == 200


def test_each_host_with_an_external_ip_takes_an_address(cloud):
    cloud.sim.set_quota("IN_USE_ADDRESSES", 3)
    started = cloud.create_node(networkConfig={"enableExternalIps": True})

    cloud.advance(1)

    assert "IN_USE_ADDRESSES" in cloud.operation(started)["error"]["message"]


def test_every_zone_is_listed_page_by_page(cloud, tpu):
    cloud.create_node("here")
    cloud.create_node("there", zone="europe-west4-a")
    cloud.sim.page_size = 1

    assert len(list(tpu.list_nodes(parent=f"{LOCATIONS}/-"))) == 2
    assert cloud.sim.calls["nodes.list"] == 2
    assert len(list(tpu.list_nodes(parent=PARENT))) == 1


def test_a_node_deleted_during_creation_never_boots(cloud, tpu):
    creation = create(tpu)
    cloud.advance(0.5)
    tpu.delete_node(name=POD)

    cloud.advance(5)

    assert isinstance(creation.exception(), exceptions.Aborted)
    assert (cloud.states(), cloud.hosts.events) == ([], [])


def test_a_preemptible_node_ends_after_a_day(cloud):
    cloud.create_node(schedulingConfig={"preemptible": True})

    cloud.advance(24 * 3600 + 1)

    assert cloud.states() == ["TERMINATED"]


def test_guest_attributes_are_read_worker_by_worker(cloud, tpu):
    create(tpu)
    cloud.advance(1)
    cloud.ask(cloud.hosts.guests[2], "instance/guest-attributes/agent/trouble", "PUT", b"403")

    blocks = tpu.get_guest_attributes({"name": POD, "query_path": "agent/"}).guest_attributes

    values = [[item.value for item in block.query_value.items] for block in blocks]
    assert values == [[], [], ["403"], []]


@pytest.mark.parametrize(
    ("topology", "size"),
    [
        ("4x4x16", "v5p-512"),
        ("4x4x12", "v5p-384"),
        ("4x16x4", None),
        ("2x4x8", None),
        ("1x1x4", None),
        ("16x16x28", None),
    ],
)
def test_large_3d_slices_can_take_other_shapes(cloud, topology, size):
    cloud.sim.set_quota("v5p-8", 20_000)
    config = {"type": "V5P", "topology": topology}

    answer = cloud.create_node(
        acceleratorType=None, acceleratorConfig=config, runtimeVersion="v2-alpha-tpuv5"
    )

    nodes = cloud.sim.state()["nodes"]
    made = [(node["acceleratorType"], node["acceleratorConfig"]) for node in nodes]
    assert (answer.status, made) == ((200, [(size, config)]) if size else (400, []))


def test_a_reservation_has_room_again_once_its_node_is_gone(cloud, tpu):
    reserved = {"scheduling_config": {"reserved": True}}
    cloud.sim.set_quota("v2-32", 64)
    cloud.sim.add_reservation("us-central1-a", "ours", "v2-32")
    first, second = create(tpu, **reserved), create(tpu, "second", **reserved)
    cloud.advance(1)
    assert first.exception() is None
    assert "Insufficient reserved capacity" in second.exception().message

    tpu.delete_node(name=POD)
    cloud.advance(1)
    create(tpu, "second", **reserved)
    cloud.advance(1)

    assert cloud.states() == ["READY"]


def test_a_disk_is_shared_by_readers_and_kept_while_it_is_attached(cloud, tpu):
    cloud.sim.set_quota("v2-32", 64)
    cloud.sim.add_disk("us-central1-a", "data")
    for name in ("pod", "second"):
        create(tpu, name, data_disks=[{"source_disk": DISK, "mode": "READ_ONLY"}])
    assert len(cloud.send("GET", f"/compute/v1/{DISK}").json["users"]) == 2
    assert "already being used" in cloud.send("DELETE", f"/compute/v1/{DISK}").message
    assert "already being used" in cloud.create_node("writer", **WRITER).message

    for name in ("pod", "second"):
        tpu.delete_node(name=f"{PARENT}/nodes/{name}")
    cloud.advance(1)

    assert cloud.create_node("writer", **WRITER).status == 200


@pytest.mark.parametrize(
    ("disk", "complaint"),
    [
        ({"source_disk": DISK}, "only as READ_ONLY"),
        ({"source_disk": "data"}, "full path"),
        ({"source_disk": f"{DISK}-2"}, "not found"),
        ({"source_disk": DISK.replace("1-a", "1-b")}, "not in the node's zone"),
    ],
)
def test_a_disk_that_cannot_be_attached_is_refused(cloud, tpu, disk, complaint):
    cloud.sim.add_disk("us-central1-a", "data")
    cloud.sim.add_disk("us-central1-b", "data")

    with pytest.raises(exceptions.BadRequest, match=complaint):
        create(tpu, data_disks=[disk])


@pytest.mark.parametrize(("kind", "status"), [("pd-balanced", 400), ("hyperdisk-balanced", 200)])
def test_v6e_takes_no_persistent_disk(cloud, kind, status):
    cloud.sim.add_disk("us-central1-b", "data", type=f"zones/us-central1-b/diskTypes/{kind}")
    shape = {"acceleratorType": "v6e-4", "runtimeVersion": "v2-alpha-tpuv6e"}
    disks = [{"sourceDisk": DISK.replace("1-a", "1-b")}]

    assert cloud.create_node(zone="us-central1-b", dataDisks=disks, **shape).status == status


def test_a_closed_zone_lists_its_sizes_and_fails_every_create(cloud, tpu):
    cloud.sim.close_zone("us-central1-a")
    creation = create(tpu)

    cloud.advance(1)

    assert isinstance(creation.exception(), exceptions.PermissionDenied)
    assert "does not have permission to submit requests" in creation.exception().message
    assert cloud.states() == []
    assert list(tpu.list_accelerator_types(parent=PARENT))


def test_the_rate_of_creates_can_be_limited(cloud, tpu):
    cloud.sim.limit_creates(1)
    cloud.create_node(zone="europe-west4-a")
    cloud.advance(59)
    with pytest.raises(exceptions.TooManyRequests, match="CreateNode requests per minute"):
        create(tpu)

    cloud.advance(1)
    create(tpu)

    assert cloud.states() == ["READY", "CREATING"]


def test_another_network_is_named_together_with_its_subnetwork(cloud, tpu):
    cloud.sim.setup.add_network("lab")
    path = cloud.sim.setup.add_subnetwork("bench", "lab", "us-central1")
    for half in ({"network": "lab"}, {"subnetwork": "bench"}):
        with pytest.raises(exceptions.BadRequest, match='The field "Subnetwork"'):
            create(tpu, network_config=half)

    create(tpu, network_config={"network": "lab", "subnetwork": "bench"})

    assert tpu.get_node(name=POD).network_config.subnetwork == path


def test_a_forbidden_external_ip_fails_the_operation(cloud, tpu):
    cloud.sim.setup.forbid_external_ips()
    creation = create(tpu, network_config={"enable_external_ips": True})

    cloud.advance(1)

    assert "compute.vmExternalIpAccess" in creation.exception().message
    assert cloud.states() == []


def test_the_right_to_act_as_one_account_is_enough_for_that_one(cloud):
    token = cloud.sim.add_user("ada@example.com", ["roles/tpu.admin"])
    email = cloud.sim.setup.add_service_account("worker")
    cloud.sim.setup.grant_on_account(email, "ada@example.com", "roles/iam.serviceAccountUser")

    assert cloud.create_node(token=token).status == 403
    assert cloud.create_node(token=token, serviceAccount={"email": email}).status == 200
