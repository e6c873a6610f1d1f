import pytest
from google.api_core import exceptions
from google.cloud import tpu_v2

from tpuctl.sim.tpu.catalog import SIZES

LOCATIONS = "projects/sim-project/locations"
PARENT = f"{LOCATIONS}/us-central1-a"
POD = f"{PARENT}/nodes/pod"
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


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"labels": {"owner": "Ada"}}, "Label value"),
        ({"labels": {"1st": "a"}}, "Label key"),
        ({"metadata": {"agent": "x" * (256 * 1024 + 1)}}, "too large"),
        ({"metadata": dict.fromkeys("abc", "x" * 200_000)}, "too large"),
        ({"description": "x" * 513}, "description"),
        ({"network_config": {"network": "private"}}, 'The field "Network" cannot be "private"'),
    ],
)
def test_a_node_that_breaks_a_rule_is_refused(cloud, tpu, fields, message):
    with pytest.raises(exceptions.BadRequest, match=message):
        create(tpu, **fields)
    assert cloud.sim.history == []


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


def test_the_rate_of_creates_can_be_limited(cloud, tpu):
    cloud.sim.limit_creates(1)
    cloud.create_node(zone="europe-west4-a")
    cloud.advance(59)
    with pytest.raises(exceptions.TooManyRequests, match="CreateNode requests per minute"):
        create(tpu)

    cloud.advance(1)
    create(tpu)

    assert cloud.states() == ["READY", "CREATING"]
