"""Multi-host slices from Compute Engine: a template, a workload policy and a group."""

import re
from dataclasses import replace
from itertools import product

import pytest

from support.gcloud import Gcloud, needs_gcloud
from tpuctl.sim.faults import Fault, NoReply
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import parse_body
from tpuctl.sim.server import Server

ZONE = "us-east5-a"
HERE = {"project": "sim-project", "zone": ZONE}
ROOT = "/compute/v1/projects/sim-project"
TEMPLATES = f"{ROOT}/global/instanceTemplates"
POLICIES = f"{ROOT}/regions/us-east5/resourcePolicies"
GROUPS = f"{ROOT}/zones/{ZONE}/instanceGroupManagers"
INSTANCES = f"{ROOT}/zones/{ZONE}/instances"
DELETE = {"instanceTerminationAction": "DELETE"}
SPOT = {"provisioningModel": "SPOT"}
FLEX = {"provisioningModel": "FLEX_START", "maxRunDuration": {"seconds": 600}, **DELETE}
GROUP = {
    "name": "slice",
    "instanceTemplate": "global/instanceTemplates/tmpl",
    "targetSize": 4,
    "targetSizePolicy": {"mode": "BULK"},
    "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
    "resourcePolicies": {"workloadPolicy": "regions/us-east5/resourcePolicies/shape"},
}


def template(cloud, **properties):
    return {"name": "tmpl", "properties": cloud.tpu_properties(**properties)}


def policy(topology="4x4"):
    workload = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": topology}
    return {"name": "shape", "workloadPolicy": workload}


def prepare(cloud, topology="4x4", **properties):
    assert cloud.send("POST", TEMPLATES, template(cloud, **properties)).status == 200
    assert cloud.send("POST", POLICIES, policy(topology)).status == 200
    cloud.advance(1)


def start(cloud, **properties):
    prepare(cloud, **properties)
    started = cloud.send("POST", GROUPS, GROUP)
    cloud.advance(2)
    return started


def status(cloud):
    return cloud.send("GET", f"{GROUPS}/slice").json["status"]


def state(cloud):
    return status(cloud)["appliedAcceleratorTopologies"][0]["state"]


def obstacle(cloud):
    return status(cloud)["bulkInstanceOperation"]["lastProgressCheck"]["error"]["errors"][0]["code"]


def statuses(cloud):
    return [vm["status"] for vm in cloud.sim.state()["instances"]]


def reason(answer):
    return answer.json["error"]["errors"][0]["reason"]


def test_googles_client_builds_a_slice_and_takes_it_down(cloud, compute):
    project, region = {"project": "sim-project"}, {"project": "sim-project", "region": "us-east5"}
    groups, templates = compute.instanceGroupManagers(), compute.instanceTemplates()
    template_op = templates.insert(**project, body=template(cloud, labels={"a": "b"})).execute()
    shaping = compute.resourcePolicies().insert(**region, body=policy()).execute()
    cloud.advance(1)
    template_done = (
        compute.globalOperations().wait(**project, operation=template_op["name"]).execute()
    )
    shaped = compute.regionOperations().get(**region, operation=shaping["name"]).execute()
    assert template_done["status"] == shaped["status"] == "DONE"
    assert "items" in templates.list(**project, filter="properties.labels.a=b").execute()

    started = groups.insert(**HERE, body=GROUP).execute()
    cloud.advance(1)
    ended = compute.zoneOperations().get(**HERE, operation=started["name"]).execute()
    assert (ended["status"], state(cloud)) == ("DONE", "ACTIVATING")
    cloud.advance(1)
    members = groups.listManagedInstances(**HERE, instanceGroupManager="slice").execute()
    assert [vm["instanceStatus"] for vm in members["managedInstances"]] == ["RUNNING"] * 4
    assert state(cloud) == "ACTIVE"

    groups.delete(**HERE, instanceGroupManager="slice").execute()
    cloud.advance(1)
    templates.delete(**project, instanceTemplate="tmpl").execute()
    compute.resourcePolicies().delete(**region, resourcePolicy="shape").execute()
    cloud.advance(1)
    assert not any(cloud.sim.state().values())
    stories = {}
    for mutation in cloud.sim.history:
        stories.setdefault(mutation.resource, []).append(mutation.effect)
    assert list(stories.values()) == [["creating", "created", "deleting", "deleted"]] * 7


def test_only_the_vms_themselves_know_their_rank(cloud):
    start(cloud, labels={"owner": "ada"}, metadata={"items": [{"key": "mine", "value": "1"}]})

    listed = cloud.send("GET", f"{INSTANCES}?filter=labels.owner=ada").json["items"]
    guests = sorted(cloud.hosts.guests, key=lambda guest: guest.worker)
    ranked = [cloud.ask(guest, "instance/name").body.decode() for guest in guests]
    keys = [item["key"] for item in listed[0]["metadata"]["items"]]

    assert all(re.fullmatch(r"slice-[a-z0-9]{4}", name) for name in ranked)
    assert [vm["name"] for vm in listed] == sorted(ranked) != ranked
    assert keys == ["mine", "instance-template", "created-by"]
    assert [guest.attributes["agent-worker-number"] for guest in guests] == list("0123")
    assert guests[2].attributes["worker-network-endpoints"].split(",") == ["localhost"] * 4
    assert guests[2].attributes["tpu-env"] == (
        "HOST_BOUNDS: '2,2,1'\nTOPOLOGY: '4x4'\n"
        "TPU_ACCELERATOR_TYPE: 'v6e-16'\nTPU_WORKER_ID: '2'\n"
    )


@pytest.mark.parametrize(
    ("prepared", "fields", "message"),
    [
        ({}, {"targetSizePolicy": {}}, "require BULK mode"),
        ({"machine": "tpu7x-standard-4t"}, {}, "does not exist in zone"),
    ],
)
def test_a_group_that_cannot_form_a_slice_is_refused(cloud, prepared, fields, message):
    prepare(cloud, **prepared)

    assert message in cloud.send("POST", GROUPS, GROUP | fields).message
    assert cloud.sim.state()["instanceGroupManagers"] == []


def test_the_pieces_come_and_go_only_in_order(cloud):
    cloud.send("POST", TEMPLATES, template(cloud))
    cloud.send("POST", POLICIES, policy())
    assert reason(cloud.send("POST", GROUPS, GROUP)) == "resourceNotReady"

    cloud.advance(1)
    cloud.send("POST", GROUPS, GROUP)
    assert reason(cloud.send("DELETE", f"{GROUPS}/slice")) == "resourceNotReady"

    cloud.advance(1)
    cloud.send("DELETE", f"{GROUPS}/slice")
    for piece in (f"{TEMPLATES}/tmpl", f"{POLICIES}/shape"):
        assert reason(cloud.send("DELETE", piece)) == "resourceInUseByAnotherResource"


@pytest.mark.parametrize(("scheduling", "waiting"), [({}, []), (FLEX, ["PENDING"] * 4)])
def test_a_stockout_keeps_the_group_waiting_until_it_ends(cloud, scheduling, waiting):
    fault = cloud.sim.inject(Fault("stockout", call="instanceGroupManagers.insert", times=3))
    started = start(cloud, scheduling=scheduling)
    cloud.advance(13)
    assert "error" not in cloud.operation(started)
    assert (obstacle(cloud), statuses(cloud)) == ("ZONE_RESOURCE_POOL_EXHAUSTED", waiting)

    cloud.advance(2)
    assert (fault.fired, state(cloud)) == (3, "ACTIVE")
    assert "error" not in status(cloud)["bulkInstanceOperation"]["lastProgressCheck"]


def test_a_ban_on_external_addresses_shows_only_on_the_vms(cloud):
    cloud.sim.setup.forbid_external_ips()
    started = start(cloud, networkInterfaces=[{"accessConfigs": [{}]}])

    members = cloud.send("POST", f"{GROUPS}/slice/listManagedInstances").json["managedInstances"]
    assert "error" not in cloud.operation(started)
    assert members[0]["lastAttempt"]["errors"]["errors"][0]["code"] == "CONDITION_NOT_MET"
    assert "instanceStatus" not in members[0]
    errors = cloud.send("GET", f"{GROUPS}/slice/listErrors").json["items"]
    assert "creation failed: Constraint" in errors[0]["error"]["message"]


def test_a_groups_vms_need_a_route_to_google(cloud):
    cloud.sim.setup.set_private_access("default", "us-east5", False)
    start(cloud)

    with pytest.raises(NoReply):
        cloud.send("GET", GROUPS, token=cloud.token_of(cloud.hosts.guests[0]))


def test_a_preemption_halts_the_hosts_one_by_one_and_leaves_the_slice_failed(cloud):
    cloud.sim.set_quota("TPUS_PER_TPU_FAMILY", 16)
    start(cloud, scheduling=SPOT)

    cloud.sim.preempt("slice", stagger=1)
    cloud.advance(1)
    assert (cloud.hosts.events[4:], state(cloud)) == ([("wipe", 0), ("wipe", 1)], "ACTIVE")

    cloud.advance(3)
    assert (statuses(cloud), state(cloud)) == (["TERMINATED"] * 4, "FAILED")
    cloud.send("POST", GROUPS, GROUP | {"name": "next"})
    cloud.advance(2)
    assert statuses(cloud)[4:] == ["RUNNING"] * 4


def test_a_group_is_rebooted_by_rank_and_vanishes_whole(cloud):
    start(cloud)

    cloud.sim.reboot("slice", 2)
    assert cloud.hosts.events[4:] == [("halt", 2), ("boot", 2)]

    cloud.sim.vanish("slice")
    assert statuses(cloud) == cloud.sim.state()["instanceGroupManagers"] == []
    assert cloud.send("DELETE", f"{TEMPLATES}/tmpl").status == 200


@pytest.mark.parametrize("principal", ["slice", "slice-????"])
def test_a_fault_knows_a_member_by_its_group_and_by_its_own_name(cloud, principal):
    start(cloud)
    token = cloud.token_of(cloud.hosts.guests[0])
    cloud.sim.inject(Fault("error", principal=principal))

    answers = [cloud.send("GET", GROUPS, token=each).status for each in (None, token, token)]

    assert answers == [200, 503, 200]


def test_failed_operations_roll_an_insert_back_and_leave_a_delete_undone(cloud):
    cloud.sim.inject(Fault("operation-error", call="instanceGroupManagers.insert"))
    cloud.sim.inject(Fault("operation-error", call="instanceGroupManagers.delete"))
    start(cloud)
    assert cloud.effects()[-2:] == ["creating", "rolled back"]

    cloud.send("POST", GROUPS, GROUP)
    cloud.advance(2)
    deletion = cloud.send("DELETE", f"{GROUPS}/slice")
    cloud.advance(1)
    assert "error" in cloud.operation(deletion)
    assert (statuses(cloud), state(cloud)) == (["RUNNING"] * 4, "ACTIVE")


def test_stale_reads_and_stuck_operations_strike_every_piece(cloud):
    cloud.sim.inject(Fault("stale-read", times=None))
    cloud.sim.inject(Fault("stuck-operation", times=None))
    started = start(cloud)
    pieces = (f"{TEMPLATES}/tmpl", f"{POLICIES}/shape", f"{GROUPS}/slice")
    assert [cloud.send("GET", piece).status for piece in pieces] == [404] * 3

    cloud.advance(11)
    assert [cloud.send("GET", piece).status for piece in pieces] == [200] * 3
    assert cloud.operation(started)["status"] == "RUNNING"


@pytest.mark.parametrize("wait", [0, 5, 605], ids=["waiting", "active", "failed"])
def test_every_answer_fits_its_schema(cloud, wait):
    cloud.sim.inject(Fault("stockout", call="instanceGroupManagers.insert"))
    start(cloud, scheduling=FLEX)
    cloud.advance(wait)
    api = document("compute")
    lists = ("resourcePolicies", "instanceGroupManagers", "machineTypes")
    reads = [TEMPLATES, POLICIES, GROUPS, INSTANCES, f"{GROUPS}/slice/listErrors"]
    reads += [f"{ROOT}/aggregated/{kind}" for kind in lists]

    for verb, path in [("POST", f"{GROUPS}/slice/listManagedInstances"), *product(["GET"], reads)]:
        method, _ = api.route(verb, path)
        answer = cloud.send(verb, path)
        assert parse_body(api, replace(method, request=method.response), answer.body) == answer.json


@pytest.mark.slow
@needs_gcloud
def test_gcloud_builds_a_slice_and_deletes_it(cloud, tmp_path):
    cloud.sim.latencies.update(dict.fromkeys(cloud.sim.latencies, 0))
    managed = ("compute", "instance-groups", "managed")
    with Server(cloud.sim):
        gcloud = Gcloud(cloud.sim.environment(), tmp_path)
        gcloud(
            *("compute", "instance-templates", "create", "tmpl"),
            *("--machine-type=ct6e-standard-4t", "--maintenance-policy=TERMINATE"),
            "--image-family=ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e",
            "--image-project=ubuntu-os-accelerator-images",
            *("--provisioning-model=SPOT", "--instance-termination-action=STOP"),
        )
        gcloud(
            *("compute", "resource-policies", "create", "workload-policy", "shape"),
            *("--region=us-east5", "--type=high-throughput", "--accelerator-topology=4x4"),
        )
        # gcloud 528 can ask for BULK mode only in its alpha track, which is another API.
        cloud.send("POST", GROUPS, GROUP)
        members = gcloud.json(*managed, "list-instances", "slice", f"--zone={ZONE}")
        gcloud(*managed, "delete", "slice", f"--zone={ZONE}")

    assert [vm["instanceStatus"] for vm in members] == ["RUNNING"] * 4
    assert statuses(cloud) == cloud.sim.state()["disks"] == []
