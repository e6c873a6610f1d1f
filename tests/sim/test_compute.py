import uuid

import pytest
from google.api_core import exceptions
from googleapiclient.errors import HttpError

HERE = {"project": "sim-project", "zone": "us-central1-a"}
IMAGE = "projects/debian-cloud/global/images/family/debian-13"


def boot_disk(**parameters):
    return [{"boot": True, "initializeParams": {"sourceImage": IMAGE, **parameters}}]


@pytest.mark.slow  # The import alone takes seconds.
def test_the_typed_client_creates_finds_and_deletes_an_instance(cloud, connection):
    from google.cloud import compute_v1

    instances = compute_v1.InstancesClient(**connection)
    operations = compute_v1.ZoneOperationsClient(**connection)
    disk = {"boot": True, "initialize_params": {"source_image": IMAGE, "disk_size_gb": 20}}
    wanted = compute_v1.Instance(
        name="vm",
        machine_type="zones/us-central1-a/machineTypes/e2-small",
        disks=[disk],
        network_interfaces=[{"access_configs": [{"type_": "ONE_TO_ONE_NAT"}]}],
    )

    started = instances.insert_unary(**HERE, instance_resource=wanted)
    cloud.advance(1)

    finished = operations.get(**HERE, operation=started.name)
    listed = dict(instances.aggregated_list(project="sim-project"))
    assert finished.status == compute_v1.Operation.Status.DONE
    assert listed["zones/us-central1-a"].instances[0].disks[0].disk_size_gb == 20
    instances.delete_unary(**HERE, instance="vm")
    cloud.advance(1)
    with pytest.raises(exceptions.NotFound):
        instances.get(**HERE, instance="vm")


def test_an_instance_is_created_and_deleted_in_its_own_time(cloud, compute):
    instances, operations = compute.instances(), compute.zoneOperations()
    started = instances.insert(**HERE, body=cloud.instance()).execute()
    assert operations.wait(**HERE, operation=started["name"]).execute()["status"] == "RUNNING"
    assert instances.get(**HERE, instance="vm").execute()["status"] == "PROVISIONING"

    cloud.advance(1)
    assert operations.get(**HERE, operation=started["name"]).execute()["status"] == "DONE"
    assert instances.get(**HERE, instance="vm").execute()["status"] == "RUNNING"

    instances.delete(**HERE, instance="vm").execute()
    cloud.advance(1)
    with pytest.raises(HttpError, match="was not found"):
        instances.get(**HERE, instance="vm").execute()
    assert cloud.sim.state()["disks"] == []


def test_the_project_its_zones_and_their_machines_can_be_looked_up(cloud, compute):
    project = compute.projects().get(project="sim-project").execute()
    zones = compute.zones().list(project="sim-project", filter="name eq us-central1-.*").execute()
    small = compute.machineTypes().get(**HERE, machineType="e2-small").execute()
    ai_zone = compute.machineTypes().list(project="sim-project", zone="us-central1-ai1a").execute()

    assert project["defaultServiceAccount"] == cloud.sim.default_service_account
    assert len(zones["items"]) == 5
    assert small["memoryMb"] == 2048
    assert [machine["name"] for machine in ai_zone["items"]] == ["tpu7x-standard-4t"]


def test_a_boot_disk_outlives_its_instance_unless_told_not_to(cloud):
    disk = cloud.instances.replace("instances", "disks/vm")
    cloud.create_instance(disks=boot_disk(), labels={"owner": "ada"})
    cloud.advance(1)
    assert "already being used" in cloud.send("DELETE", disk).message

    cloud.send("DELETE", f"{cloud.instances}/vm")
    cloud.advance(1)

    assert "labels" not in cloud.send("GET", disk).json
    assert cloud.create_instance().status == 409
    assert cloud.send("DELETE", disk).status == 200
    assert cloud.sim.state()["disks"] == []


def test_a_repeated_request_id_gets_the_first_operation(cloud):
    def insert(request_id):
        return cloud.send("POST", f"{cloud.instances}?requestId={request_id}", cloud.instance())

    first, again = insert(uuid.UUID(int=1)), insert(uuid.UUID(int=1))

    assert first.json["name"] == again.json["name"]
    assert insert(uuid.UUID(int=2)).json["error"]["errors"][0]["reason"] == "alreadyExists"
    assert insert(uuid.UUID(int=0)).status == insert("first-try").status == 400
    assert cloud.effects() == ["creating"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "VM"}, "resource.name"),
        ({"zone": "us-central1-ai1a"}, "does not exist in zone"),
        ({"disks": boot_disk(sourceImage=f"{IMAGE}0")}, "was not found"),
        ({"metadata": {"items": [{"key": "a", "value": "x" * 300_000}]}}, "too large"),
    ],
)
def test_an_instance_that_breaks_a_rule_is_refused(cloud, fields, message):
    assert message in cloud.create_instance(**fields).message
    assert cloud.sim.history == []


def test_quota_fails_the_operation_and_not_the_call(cloud):
    cloud.sim.set_quota("CPUS", 2)
    cloud.create_instance("first")
    started = cloud.create_instance("second", zone="us-central1-b")

    cloud.advance(1)

    assert cloud.operation(started)["error"]["errors"][0]["code"] == "QUOTA_EXCEEDED"
    assert [disk["name"] for disk in cloud.sim.state()["disks"]] == ["first"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("labels.owner=ada", ["a"]),
        ("labels.owner:*", ["a", "b"]),
        ('labels.owner != "ada"', ["b", "c"]),
        ("(labels.owner = ada) (name = b)", []),
        ("labels.owner:* AND name=b OR name=c", ["b"]),
        ("name > a AND name <= b", ["b"]),
        ("name eq '(a|c)'", ["a", "c"]),
    ],
)
def test_an_aggregated_list_is_filtered(cloud, expression, expected):
    cloud.create_instance("a", labels={"owner": "ada"})
    cloud.create_instance("b", labels={"owner": "bob"}, zone="us-east5-a")
    cloud.create_instance("c")

    target = f"/compute/v1/projects/sim-project/aggregated/instances?filter={expression}"
    scopes = cloud.send("GET", target).json["items"].values()

    assert sorted(vm["name"] for scope in scopes for vm in scope.get("instances", ())) == expected


@pytest.mark.parametrize("expression", ["name", "(name=a", "name=a)", "name=a AND zone eq b"])
def test_a_malformed_filter_is_refused(cloud, expression):
    assert cloud.send("GET", f"{cloud.instances}?filter={expression}").status == 400
