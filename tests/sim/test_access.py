"""Tokens, roles, scopes, and the project's own switches."""

import pytest
from google.api_core import exceptions

OBJECT = "/storage/v1/b/shelf/o/a"
POLICY = "/storage/v1/b/shelf/iam"
SCOPES = "https://www.googleapis.com/auth"


@pytest.fixture
def host_token(cloud):
    cloud.create_bucket()
    cloud.create_node()
    cloud.advance(1)
    return cloud.token_of(cloud.hosts.guests[0])


def grant(gcs, role, member):
    bucket = gcs.bucket("shelf")
    policy = bucket.get_iam_policy(requested_policy_version=3)
    policy.bindings.append({"role": role, "members": {member}})
    return bucket.set_iam_policy(policy)


@pytest.mark.parametrize("authorization", ["", "Bearer guess"])
def test_a_wrong_or_missing_token_is_refused(cloud, authorization):
    for target in (cloud.nodes, cloud.instances, OBJECT):
        assert cloud.send("GET", target, headers={"authorization": authorization}).status == 401


def test_a_viewer_reads_but_does_not_create(cloud):
    token = cloud.sim.add_user("bob@example.com", ["roles/viewer"])

    assert cloud.send("GET", cloud.nodes, token=token).status == 200
    assert "Permission 'tpu.nodes.create' denied" in cloud.create_node(token=token).message
    assert "Required 'compute.instances.create'" in cloud.create_instance(token=token).message


def test_attaching_an_account_needs_the_right_to_act_as_it(cloud):
    roles = ["roles/tpu.admin", "roles/compute.admin"]
    token = cloud.sim.add_user("bob@example.com", roles)

    started = cloud.create_instance(token=token)
    cloud.advance(1)

    assert cloud.operation(started)["error"]["errors"][0]["code"] == "SERVICE_ACCOUNT_ACCESS_DENIED"
    assert "actAs" in cloud.create_node(token=token).message
    cloud.sim.set_roles("bob@example.com", [*roles, "roles/iam.serviceAccountUser"])
    assert cloud.create_node(token=token).status == 200


def test_an_editor_reaches_objects_only_through_the_legacy_bindings(cloud, host_token):
    assert cloud.upload("a", token=host_token).status == 200
    assert cloud.send("GET", OBJECT, token=host_token).status == 200

    cloud.send("PUT", POLICY, {"bindings": []})

    assert "storage.objects.get" in cloud.send("GET", OBJECT, token=host_token).message


def test_a_new_grant_takes_time_to_work(cloud, gcs, host_token):
    account = cloud.sim.default_service_account
    cloud.sim.set_roles(account, [])
    cloud.sim.latencies["iam.grant"] = 120
    grant(gcs, "roles/storage.objectAdmin", f"serviceAccount:{account}")

    cloud.advance(119)
    assert cloud.upload("a", token=host_token).status == 403
    cloud.advance(1)
    assert cloud.upload("a", token=host_token).status == 200
    assert cloud.send("DELETE", f"{cloud.nodes}/pod", token=host_token).status == 403


def test_a_creator_cannot_overwrite(cloud):
    cloud.create_bucket()
    token = cloud.sim.add_user("bob@example.com", ["roles/storage.objectCreator"])
    assert cloud.upload("a", token=token).status == 200
    cloud.advance(1)

    asked = "permissions=storage.objects.create&permissions=storage.objects.delete"
    held = cloud.send("GET", f"{POLICY}/testPermissions?{asked}", token=token).json["permissions"]

    assert "storage.objects.delete" in cloud.upload("a", token=token).message
    assert held == ["storage.objects.create"]


def test_a_policy_read_before_another_change_is_not_written(cloud, gcs):
    cloud.create_bucket()
    stale = gcs.bucket("shelf").get_iam_policy()
    grant(gcs, "roles/storage.objectViewer", "user:bob@example.com")
    cloud.advance(1)

    with pytest.raises(exceptions.PreconditionFailed):
        gcs.bucket("shelf").set_iam_policy(stale)


@pytest.mark.parametrize(
    ("role", "member"),
    [
        ("roles/tpu.admin", "user:bob@example.com"),
        ("roles/storage.objectAdmin", "bob@example.com"),
        ("roles/storage.objectAdmin", "serviceAccount:no@sim-project.iam.gserviceaccount.com"),
    ],
)
def test_a_binding_that_makes_no_sense_is_refused(cloud, gcs, role, member):
    cloud.create_bucket()

    with pytest.raises(exceptions.BadRequest):
        grant(gcs, role, member)


def test_a_role_is_no_use_without_the_scope(cloud):
    cloud.create_bucket()
    cloud.upload("a")
    account = {"email": "default", "scopes": [f"{SCOPES}/devstorage.read_only"]}
    cloud.create_instance(serviceAccounts=[account])
    cloud.advance(1)
    token = cloud.token_of(cloud.hosts.guests[0])

    assert cloud.send("GET", OBJECT, token=token).status == 200
    assert "insufficient authentication scopes" in cloud.upload("b", token=token).message
    assert cloud.send("DELETE", f"{cloud.instances}/vm", token=token).status == 403


def test_a_hosts_token_expires_after_an_hour(cloud, host_token):
    cloud.advance(3599)
    assert cloud.send("GET", cloud.nodes, token=host_token).status == 200

    cloud.advance(1)

    renewed = cloud.token_of(cloud.hosts.guests[0])
    assert cloud.send("GET", cloud.nodes, token=host_token).status == 401
    assert cloud.send("GET", cloud.nodes, token=renewed).status == 200


def test_a_disabled_service_says_so_and_spares_the_others(cloud, tpu):
    cloud.sim.disable_service("tpu.googleapis.com")

    with pytest.raises(exceptions.Forbidden) as refusal:
        tpu.list_nodes(parent="projects/sim-project/locations/-")

    assert refusal.value.details[0]["reason"] == "SERVICE_DISABLED"
    assert cloud.create_instance().status == 200


def test_nothing_is_created_without_billing(cloud):
    cloud.sim.disable_billing()

    for answer in (cloud.create_node(), cloud.create_instance(), cloud.create_bucket()):
        assert answer.status == 403
        assert "billing" in answer.message


def test_each_api_refuses_another_project_in_its_own_way(cloud):
    targets = (cloud.nodes, cloud.instances, "/storage/v1/b?project=sim-project")

    def statuses(project):
        return [cloud.send("GET", t.replace("sim-project", project)).status for t in targets]

    assert statuses("other") == [403, 404, 400]
    assert statuses(cloud.sim.project_number) == [200, 200, 200]


def test_the_right_to_act_as_one_account_does_not_extend_to_another(cloud):
    token = cloud.sim.add_user("bob@example.com", ["roles/tpu.admin"])
    email = cloud.sim.setup.add_service_account("runner")
    cloud.sim.setup.grant_on_account(email, "bob@example.com", "roles/iam.serviceAccountUser")

    assert "actAs" in cloud.create_node(token=token).message
    assert cloud.create_node(token=token, serviceAccount={"email": email}).status == 200


def test_an_organisation_can_insist_on_secure_boot(cloud):
    cloud.sim.setup.require_shielded_vms()

    for create in (cloud.create_node, cloud.create_instance):
        assert "requireShieldedVm" in create().message
        assert create(shieldedInstanceConfig={"enableSecureBoot": True}).status == 200
