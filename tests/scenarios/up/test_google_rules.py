"""Replies and set-ups of the real Google Cloud that a first `up` may meet."""

import pytest

from support.stage import PROVISIONERS, UP_SMALL, Stage

B, C = "us-central1-b", "us-central1-c"
WITHHELD = {"code": 5, "message": "Reservation not found", "times": None}


def test_a_zone_that_withholds_a_size_does_not_end_the_search(tpuctl):
    fault = tpuctl.fault("operation-error", "nodes.create", zone=B, **WITHHELD)

    result = tpuctl.ok(f"{UP_SMALL} --zone {C} --tpu-only --json")

    assert fault.fired and result.json["zone"] == C


def test_a_reservation_that_is_not_found_is_named(tpuctl):
    tpuctl.fault("operation-error", "queuedResources.create", **WITHHELD)

    result = tpuctl(f"up --size v6e-8 --zone {B} --reservation ours --tpu-only")

    assert result.code == 3 and "Check that the zone has reservation ours" in result.err


@pytest.mark.parametrize("calendar", [True, False])
def test_a_named_reservation_of_either_kind_is_used(tpuctl, calendar):
    tpuctl.sim.add_reservation(B, "ours", "v6e-8", calendar=calendar)
    if not calendar:
        tpuctl.fault("error", "queuedResources.create", status=400)

    tpuctl.ok(f"up --size v6e-8 --zone {B} --reservation ours --tpu-only")

    assert tpuctl.nodes[0]["schedulingConfig"] == {"reserved": True}


def test_up_uses_the_subnetwork_that_doctor_approved(tpuctl):
    tpuctl.sim.set_quota("v4-8", 8)
    tpuctl.sim.setup.remove_default_network()
    tpuctl.sim.setup.add_network("default")
    path = tpuctl.sim.setup.add_subnetwork("tpusubnet", "default", "us-central2")

    assert "subnetwork tpusubnet" in tpuctl.ok("doctor --zone us-central2-b --size v4-8").out
    tpuctl.ok("up --zone us-central2-b --size v4-8")

    assert tpuctl.nodes[0]["networkConfig"]["subnetwork"] == path
    assert tpuctl.instances[0]["networkInterfaces"][0]["subnetwork"].endswith(path)


def test_the_controller_does_not_boot_from_the_slowest_disk(tpuctl):
    tpuctl.ok(f"create-vm --zone {B}")

    assert tpuctl.state["disks"][0]["type"].endswith("/pd-balanced")


def test_a_secret_is_stored_where_secret_manager_lacks_the_region(tpuctl):
    tpuctl.sim.set_quota("v4-8", 8)
    tpuctl.ok("up --zone us-central2-b --size v4-8 --tpu-only")

    tpuctl.ok("run -d --secret HF_TOKEN -- train", HF_TOKEN="a long value")

    assert tpuctl.state["secrets"][0]["replication"] == {"automatic": {}}


@pytest.mark.parametrize(("api", "warns"), [("tpu", True), ("compute", False)])
def test_nat_alone_earns_a_warning_for_a_node(tpuctl, api, warns):
    tpuctl.sim.setup.set_private_access("default", "us-central1", on=False)
    tpuctl.sim.setup.add_nat("default", "us-central1")

    result = tpuctl.ok(f"doctor --zone {B} --size v6e-8 --api {api} --internal-ips")

    assert ("--enable-private-ip-google-access" in result.out) == warns


@pytest.mark.parametrize("provisioner", ["node", "instance"])
def test_hosts_that_may_only_look_are_not_taken_to_keep_the_limits(tpuctl, provisioner):
    roles = ["roles/tpu.viewer", "roles/compute.viewer"]
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, roles)

    result = tpuctl(f"{PROVISIONERS[provisioner]} --tpu-only --boot-timeout 20s")

    assert result.code == 4 and "may not delete" in result.err
    assert tpuctl.everything == []


def test_nor_are_they_with_resource_manager_off_which_fix_turns_on(tpuctl):
    tpuctl.sim.setup.add_service_account("looker", ["roles/tpu.viewer"])
    tpuctl.sim.disable_service("cloudresourcemanager.googleapis.com")
    line = f"{PROVISIONERS['node']} --tpu-only --service-account looker"

    with tpuctl.unchanged():
        result = tpuctl(line)

    assert result.code == 4 and "gcloud services enable cloudresourcemanager" in result.err
    tpuctl.ok(f"{line} --idle off --dry-run")
    tpuctl.ok("doctor --fix -y --service-account looker")
    tpuctl.ok(f"{line} --dry-run")


@pytest.mark.parametrize(("roles", "may"), [(["roles/tpu.admin"], True), ([], False)])
def test_with_resource_manager_off_the_hosts_try_a_delete(tpuctl, roles, may):
    tpuctl.sim.disable_service("cloudresourcemanager.googleapis.com")
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, roles)

    tpuctl.ok(f"{UP_SMALL} --tpu-only --idle off")

    assert tpuctl.record.resource("tpu").may_delete is may


@pytest.mark.parametrize(
    ("call", "kind"), [("resourcePolicies", "policy"), ("instanceTemplates", "template")]
)
def test_down_names_a_refused_part_of_a_group_within_seconds(tmp_path, call, kind):
    with Stage(tmp_path, pace=1) as tpuctl:
        tpuctl.ok(f"{PROVISIONERS['group']} --tpu-only")
        name = tpuctl.slice
        refusal = tpuctl.fault("error", f"{call}.delete", status=403, times=None)

        result = tpuctl("down")

        assert result.code == 5 and refusal.fired < 10
        assert f"{kind} {name}" in result.err and "The TPU itself is gone" in result.err
        tpuctl.sim.clear_faults()
        tpuctl.ok("down")
        assert tpuctl.everything == []
