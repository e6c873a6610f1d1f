"""Single TPU VMs from Compute Engine."""

import pytest

from tpuctl.sim.faults import Fault

ZONE = "us-east5-a"
HERE = {"project": "sim-project", "zone": ZONE}
INSTANCES = f"/compute/v1/projects/sim-project/zones/{ZONE}/instances"
DELETE = {"instanceTerminationAction": "DELETE"}
SPOT = {"provisioningModel": "SPOT"}
FLEX = {"provisioningModel": "FLEX_START", "maxRunDuration": {"seconds": 600}, **DELETE}
RESERVED = {
    "scheduling": {"provisioningModel": "RESERVATION_BOUND", **DELETE},
    "reservationAffinity": {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": ["mine"],
    },
}


def request(cloud, name="tpu", machine="ct6e-standard-4t", zone=ZONE, **fields):
    path = f"zones/{zone}/machineTypes/{machine}"
    return cloud.tpu_properties(machine, **fields) | {"name": name, "machineType": path}


def create(cloud, name="tpu", *, zone=ZONE, token=None, **fields):
    body = request(cloud, name, zone=zone, **fields)
    return cloud.send("POST", INSTANCES.replace(ZONE, zone), body, token=token)


def statuses(cloud):
    return [vm["status"] for vm in cloud.sim.state()["instances"]]


def error_of(cloud, started):
    return cloud.operation(started)["error"]["errors"][0]


def with_data_disk(cloud, mode):
    data = {"source": f"zones/{ZONE}/disks/data", "mode": mode}
    return [*cloud.tpu_properties()["disks"], data]


def test_googles_client_finds_a_tpu_machine_type_and_starts_one(cloud, compute):
    types = compute.machineTypes()
    found = types.aggregatedList(project="sim-project", filter='name = "ct5p-hightpu-4t"').execute()
    compute.instances().insert(**HERE, body=request(cloud, machine="ct5p-hightpu-4t")).execute()
    cloud.advance(1)

    offered = {scope for scope, held in found["items"].items() if "machineTypes" in held}
    (guest,) = cloud.hosts.guests
    assert offered == {"zones/us-central1-a", "zones/us-east5-a", "zones/europe-west4-b"}
    assert cloud.sim.state()["disks"][0]["type"].endswith("/pd-balanced")
    assert guest.chips == 4
    assert "TPU_ACCELERATOR_TYPE: 'v5p-8'" in guest.attributes["tpu-env"]
    assert guest.attributes["worker-network-endpoints"] == "localhost"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"zone": "us-central1-f"}, "does not exist in zone"),
        ({"machine": "ct6e-standard-8t"}, "threadsPerCore"),
        ({"scheduling": {"onHostMaintenance": "MIGRATE"}}, "needs TERMINATE"),
        ({"scheduling": DELETE}, "only for Spot"),
        ({"scheduling": {"maxRunDuration": {"seconds": 60}}}, "needs a termination action"),
        ({"scheduling": {"maxRunDuration": {"seconds": 29}, **DELETE}}, "between 30 and"),
        ({"scheduling": {"terminationTime": "soon", **DELETE}}, "RFC 3339"),
        ({"scheduling": {"provisioningModel": "FLEX_START", **DELETE}}, "needs a maxRunDuration"),
        ({"scheduling": FLEX | {"instanceTerminationAction": "STOP"}}, "action DELETE"),
        ({"scheduling": FLEX | {"maxRunDuration": {"seconds": 604801}}}, "600 and 604800"),
        ({"scheduling": FLEX, "params": {"requestValidForDuration": {"seconds": 7201}}}, "7200"),
        ({"params": {"requestValidForDuration": {"seconds": 90}}}, "Only a FLEX_START"),
        ({"scheduling": RESERVED["scheduling"]}, "SPECIFIC_RESERVATION"),
        (RESERVED | {"scheduling": SPOT}, "cannot consume"),
        (RESERVED, "do not exist"),
    ],
)
def test_a_tpu_vm_that_breaks_a_rule_is_refused(cloud, fields, complaint):
    assert complaint in create(cloud, **fields).message
    assert cloud.sim.history == []


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"diskType": f"zones/{ZONE}/diskTypes/pd-balanced"}, "cannot be used by"),
        ({"sourceImage": "projects/debian-cloud/global/images/family/debian-12"}, "other images"),
    ],
)
def test_the_boot_disk_must_suit_the_tpu(cloud, parameters, complaint):
    disks = cloud.tpu_properties()["disks"]
    disks[0]["initializeParams"] |= parameters

    assert complaint in create(cloud, disks=disks).message


def test_a_ban_on_external_addresses_refuses_the_call(cloud):
    cloud.sim.setup.forbid_external_ips()

    answer = create(cloud, networkInterfaces=[{"accessConfigs": [{}]}])

    assert (answer.status, "vmExternalIpAccess" in answer.message) == (412, True)
    assert create(cloud).status == 200


def test_a_vm_that_this_machine_cannot_play_is_refused(cloud):
    cloud.hosts.reason = "No room."

    assert create(cloud).message == "No room."


def test_tpu_quota_is_regional_and_spot_has_its_own(cloud):
    cloud.sim.set_quota("TPUS_PER_TPU_FAMILY", 4, spot=False)
    create(cloud, "first")
    second = create(cloud, "second", zone="us-east5-b")
    create(cloud, "spot", scheduling=SPOT)
    cloud.advance(1)

    assert "'TPUS_PER_TPU_FAMILY' exceeded. Limit: 4.0" in error_of(cloud, second)["message"]
    assert [vm["name"] for vm in cloud.sim.state()["instances"]] == ["first", "spot"]


def test_a_reservation_needs_no_quota_and_holds_only_so_many(cloud):
    cloud.sim.set_quota("TPUS_PER_TPU_FAMILY", 0)
    cloud.sim.add_reservation(ZONE, "mine", "v6e-4")
    create(cloud, "first", **RESERVED)
    second = create(cloud, "second", **RESERVED)
    cloud.advance(1)
    assert "does not have available resources" in error_of(cloud, second)["message"]

    cloud.sim.vanish("first")
    create(cloud, "third", **RESERVED)
    cloud.advance(1)
    assert statuses(cloud) == ["RUNNING"]


def test_flex_start_waits_out_a_stockout_and_ends_on_time(cloud):
    cloud.sim.inject(Fault("stockout", call="instances.insert", times=2))
    started = create(cloud, scheduling=FLEX)
    cloud.advance(9)
    assert (statuses(cloud), cloud.operation(started)["status"]) == (["PENDING"], "RUNNING")

    cloud.advance(2 + 599)
    assert statuses(cloud) == ["RUNNING"]
    cloud.advance(1)
    assert not any(cloud.sim.state().values())


def test_flex_start_gives_up_when_its_request_expires(cloud):
    cloud.sim.set_quota("TPUS_PER_TPU_FAMILY", 0, spot=True)
    params = {"requestValidForDuration": {"seconds": 123}}
    started = create(cloud, scheduling=FLEX, params=params)
    cloud.advance(122)
    assert statuses(cloud) == ["PENDING"]

    cloud.advance(1)
    assert error_of(cloud, started)["code"] == "QUOTA_EXCEEDED"
    assert cloud.effects() == ["creating", "rolled back"]


def test_a_pending_vm_that_is_deleted_never_starts(cloud):
    cloud.sim.inject(Fault("stockout"))
    create(cloud, scheduling=FLEX)

    cloud.send("DELETE", f"{INSTANCES}/tpu")
    cloud.advance(60)

    assert not any(cloud.sim.state().values())
    assert cloud.hosts.guests == []


@pytest.mark.parametrize(("action", "left"), [({}, ["TERMINATED"]), (DELETE, [])])
def test_a_preemption_gives_notice_then_takes_the_termination_action(cloud, action, left):
    create(cloud, scheduling=SPOT | action)
    cloud.advance(1)

    cloud.sim.preempt("tpu", notice=30)
    assert cloud.ask(cloud.hosts.guests[0], "instance/preempted").body == b"TRUE"
    assert statuses(cloud) == ["RUNNING"]

    cloud.advance(31)
    assert statuses(cloud) == left
    assert len(cloud.sim.state()["disks"]) == len(left)


def test_a_data_disk_is_shared_only_by_readers_and_outlives_them(cloud):
    cloud.sim.add_disk(ZONE, "data", type=f"zones/{ZONE}/diskTypes/hyperdisk-ml")
    for name in ("a", "b"):
        create(cloud, name, disks=with_data_disk(cloud, "READ_ONLY"))

    writer = create(cloud, "c", disks=with_data_disk(cloud, "READ_WRITE"))
    assert "already being used" in writer.message
    assert len(cloud.sim.state()["disks"][0]["users"]) == 2

    cloud.sim.vanish("a")
    cloud.sim.vanish("b")
    (disk,) = cloud.sim.state()["disks"]
    assert (disk["name"], "users" in disk) == ("data", False)


def test_v6e_takes_no_persistent_disk(cloud):
    cloud.sim.add_disk(ZONE, "data")

    assert "cannot be used by" in create(cloud, disks=with_data_disk(cloud, "READ_ONLY")).message
