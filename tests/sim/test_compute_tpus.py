"""Single TPU VMs from Compute Engine."""

import pytest

from tpuctl.sim.faults import Fault

ZONE = "us-east5-a"
HERE = {"project": "sim-project", "zone": ZONE}
INSTANCES = f"/compute/v1/projects/sim-project/zones/{ZONE}/instances"
DELETE = {"instanceTerminationAction": "DELETE"}
SPOT = {"provisioningModel": "SPOT"}
FLEX = {"provisioningModel": "FLEX_START", "maxRunDuration": {"seconds": 600}, **DELETE}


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


def test_a_ban_on_external_addresses_refuses_the_call(cloud):
    cloud.sim.setup.forbid_external_ips()

    answer = create(cloud, networkInterfaces=[{"accessConfigs": [{}]}])

    assert (answer.status, "vmExternalIpAccess" in answer.message) == (412, True)
    assert create(cloud).status == 200


def test_a_vm_that_this_computer_cannot_run_is_refused(cloud):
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


def test_flex_start_waits_out_a_stockout_and_ends_on_time(cloud):
    cloud.sim.inject(Fault("stockout", call="instances.insert", times=2))
    started = create(cloud, scheduling=FLEX)
    cloud.advance(9)
    assert (statuses(cloud), cloud.operation(started)["status"]) == (["PENDING"], "RUNNING")

    cloud.advance(2 + 599)
    assert statuses(cloud) == ["RUNNING"]
    cloud.advance(1)
    assert not any(cloud.sim.state().values())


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
