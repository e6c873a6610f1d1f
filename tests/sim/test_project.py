"""Services, billing, policies, accounts and roles, through Google's discovery client."""

import json
from contextlib import ExitStack

import httplib2
import pytest
from google.oauth2.credentials import Credentials
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build
from googleapiclient.errors import HttpError

from support.gcloud import Gcloud, needs_gcloud
from tpuctl.sim.faults import Fault
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import _check
from tpuctl.sim.server import Server

ID, PROJECT = "sim-project", "projects/sim-project"
EMAIL = "runner@sim-project.iam.gserviceaccount.com"
ACCOUNT, MEMBER = f"{PROJECT}/serviceAccounts/{EMAIL}", f"serviceAccount:{EMAIL}"
ROLE = f"{PROJECT}/roles/reader"
SCOPE = {"scope": ["https://www.googleapis.com/auth/cloud-platform"]}
V3 = {"options": {"requestedPolicyVersion": 3}}


@pytest.fixture
def api(cloud, connection):
    def client(name, token=None, quota_project=None):
        url = cloud.sim.environment()[f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{name.upper()}"]
        credentials = Credentials(token or cloud.sim.token, quota_project_id=quota_project)
        # Without PySocks, httplib2 fails whenever a proxy is set, even for loopback.
        http = AuthorizedHttp(credentials, httplib2.Http(proxy_info=None))
        made = build(name, "v1", http=http, client_options={"api_endpoint": url})
        return clients.enter_context(made)

    with ExitStack() as clients:
        yield client


@pytest.fixture
def projects(api):
    return api("cloudresourcemanager").projects()


def answer(request):
    """Make the call, and hold its answer to the schema."""
    body, name = request.execute(), request.methodId.partition(".")[0]
    path = request.uri.partition("?")[0].partition(f"/{name}")[2]
    method, _ = document(name).route(request.method, path)
    assert _check(document(name), {"$ref": method.response}, body, "answer") == body
    return body


def refusal(request):
    with pytest.raises(HttpError) as caught:
        request.execute()
    return json.loads(caught.value.content)["error"]


def granting(projects, role, member=MEMBER, **more):
    policy = answer(projects.getIamPolicy(resource=ID, body=V3))
    policy["bindings"].append({"role": role, "members": [member], **more})
    return projects.setIamPolicy(resource=ID, body={"policy": policy | {"version": 3}})


def test_a_new_project_gains_its_account_and_network_with_compute(cloud, api):
    cloud.sim.setup.new_project()
    usage, accounts = api("serviceusage"), api("iam").projects().serviceAccounts()
    network = f"/compute/v1/{PROJECT}/global/networks/default"
    name = f"{PROJECT}/services/compute.googleapis.com"
    assert answer(usage.services().get(name=name))["state"] == "DISABLED"
    assert answer(accounts.list(name=PROJECT)) == {}

    started = answer(usage.services().enable(name=name))
    assert "done" not in started
    cloud.advance(1)

    done = answer(usage.operations().get(name=started["name"]))
    assert done["response"]["service"]["state"] == "ENABLED"
    assert "is disabled" in cloud.send("GET", network).message
    cloud.advance(1)
    assert cloud.send("GET", network).status == 200
    (account,) = answer(accounts.list(name=PROJECT))["accounts"]
    policy = answer(api("cloudresourcemanager").projects().getIamPolicy(resource=ID))
    assert account["email"] == cloud.sim.default_service_account
    assert policy["bindings"] == [{"role": "roles/owner", "members": ["user:you@example.com"]}]


def test_services_are_read_and_enabled_in_batches(cloud, api):
    cloud.sim.setup.new_project()
    usage, ids = api("serviceusage"), ["tpu.googleapis.com", "iam.googleapis.com"]
    services = usage.services()

    def enabling(*names):
        return services.batchEnable(parent=PROJECT, body={"serviceIds": names})

    assert refusal(enabling(*ids, "tpus.googleapis.com"))["code"] == 403
    answer(enabling(*ids))
    cloud.advance(1)

    read = answer(services.batchGet(parent=PROJECT, names=[f"{PROJECT}/services/{ids[0]}"]))
    off = answer(services.list(parent=PROJECT, filter="state:DISABLED"))["services"]
    assert read["services"][0]["name"] == f"projects/123456789012/services/{ids[0]}"
    assert {each["config"]["name"] for each in off} & {*ids, "iap.googleapis.com"} == {
        "iap.googleapis.com"
    }
    again = answer(enabling(*ids))
    assert again["done"]
    assert refusal(usage.operations().get(name=again["name"]))["code"] == 400


def test_without_billing_the_project_is_readable_but_tpus_cannot_be_enabled(cloud, api):
    billing = api("cloudbilling").projects().getBillingInfo(name=PROJECT)
    assert answer(billing)["billingEnabled"]
    cloud.sim.disable_billing()
    cloud.sim.disable_service("tpu.googleapis.com")

    enabling = api("serviceusage").services().enable(name=f"{PROJECT}/services/tpu.googleapis.com")

    assert "billingEnabled" not in answer(billing)
    assert refusal(enabling)["status"] == "FAILED_PRECONDITION"


def test_resource_manager_must_be_enabled_only_where_the_call_is_charged(cloud, api):
    cloud.sim.setup.new_project()
    robot = cloud.sim.add_user(EMAIL, ["roles/viewer"])

    def reading(**how):
        return api("cloudresourcemanager", **how).projects().get(projectId=ID)

    assert answer(reading())["projectNumber"] == cloud.sim.project_number
    for request in (reading(token=robot), reading(quota_project=ID)):
        assert refusal(request)["details"][0]["reason"] == "SERVICE_DISABLED"
    denied = refusal(reading(token=robot, quota_project=ID))
    assert denied["details"][0]["reason"] == "USER_PROJECT_DENIED"


def test_a_fault_tells_the_two_projects_get_apart(cloud, projects):
    cloud.sim.inject(Fault("error", call="cloudresourcemanager.projects.get"))

    assert cloud.send("GET", f"/compute/v1/{PROJECT}").status == 200
    assert refusal(projects.get(projectId=ID))["status"] == "UNAVAILABLE"


def test_anyone_may_test_permissions_that_exist(cloud, api):
    token = cloud.sim.add_user("bob@example.com", ["roles/tpu.viewer"])
    projects = api("cloudresourcemanager", token).projects()

    def testing(*names):
        return projects.testIamPermissions(resource=ID, body={"permissions": names})

    assert answer(testing("tpu.nodes.get", "tpu.nodes.create")) == {
        "permissions": ["tpu.nodes.get"]
    }
    assert refusal(testing("tpu.queuedResources.create"))["code"] == 400
    assert refusal(projects.getIamPolicy(resource=ID))["code"] == 403


def test_a_new_account_and_then_its_grant_each_take_time(cloud, api, projects):
    creating = api("iam").projects().serviceAccounts().create
    assert refusal(creating(name=PROJECT, body={"accountId": "tpu"}))["code"] == 400
    assert answer(creating(name=PROJECT, body={"accountId": "runner"}))["name"] == ACCOUNT
    token = cloud.sim.add_user(EMAIL, [])

    assert refusal(creating(name=PROJECT, body={"accountId": "runner"}))["code"] == 409
    assert "does not exist" in refusal(granting(projects, "roles/tpu.viewer"))["message"]
    cloud.advance(1)
    answer(granting(projects, "roles/tpu.viewer"))
    assert cloud.send("GET", cloud.nodes, token=token).status == 403
    cloud.advance(1)
    assert cloud.send("GET", cloud.nodes, token=token).status == 200


def test_a_stale_or_senseless_policy_is_refused(projects):
    bob = "user:bob@example.com"
    stale = granting(projects, "roles/viewer", bob)
    answer(granting(projects, "roles/browser", bob))

    assert refusal(stale)["status"] == "ABORTED"
    for role, member in (("roles/tpu.user", bob), (ROLE, bob), ("roles/viewer", "bob@example.com")):
        assert refusal(granting(projects, role, member))["code"] == 400


def test_conditions_survive_only_a_client_that_speaks_version_3(projects):
    condition = {"title": "soon", "expression": "request.time < timestamp('2030-01-01T00:00:00Z')"}
    answer(granting(projects, "roles/tpu.admin", "user:bob@example.com", condition=condition))

    old = answer(projects.getIamPolicy(resource=ID))
    kept = answer(granting(projects, "roles/browser", "user:ann@example.com"))

    assert "roles/tpu.admin_withcond_" in json.dumps(old)
    assert condition in [binding.get("condition") for binding in kept["bindings"]]
    rewrite = {"policy": old | {"etag": kept["etag"]}}
    assert "at least 3" in refusal(projects.setIamPolicy(resource=ID, body=rewrite))["message"]


def test_a_custom_role_grants_exactly_what_it_holds(cloud, api, projects):
    token, roles = cloud.sim.add_user(EMAIL, []), api("iam").projects().roles()

    def creating(*names):
        role = {"includedPermissions": names}
        return roles.create(parent=PROJECT, body={"roleId": "reader", "role": role})

    def statuses():
        cloud.advance(1)
        return [cloud.send("GET", t, token=token).status for t in (cloud.nodes, cloud.instances)]

    assert refusal(creating("tpu.nodes.*"))["code"] == 400
    first = answer(creating("tpu.nodes.list"))
    answer(granting(projects, ROLE))
    assert statuses() == [200, 403]

    change = first | {"includedPermissions": ["compute.instances.list"]}
    answer(roles.patch(name=ROLE, body=change, updateMask="includedPermissions"))
    assert statuses() == [403, 200]
    assert refusal(roles.patch(name=ROLE, body=change))["status"] == "ABORTED"

    answer(roles.delete(name=ROLE))
    assert statuses() == [403, 403]
    assert answer(roles.get(name=ROLE))["deleted"]
    assert refusal(creating("tpu.nodes.list"))["status"] == "FAILED_PRECONDITION"
    answer(roles.undelete(name=ROLE, body={}))
    assert statuses() == [403, 200]


def test_predefined_roles_name_their_permissions(api):
    roles = api("iam").roles()

    def included(name):
        return set(answer(roles.get(name=f"roles/{name}"))["includedPermissions"])

    assert included("viewer") < included("editor") < included("owner")
    assert "resourcemanager.projects.setIamPolicy" in included("owner") - included("editor")
    assert "compute.subnetworks.useExternalIp" in included("compute.instanceAdmin.v1")
    assert refusal(roles.get(name="roles/tpu.user"))["code"] == 404


def test_even_an_owner_needs_a_grant_to_borrow_a_token(cloud, api):
    cloud.sim.setup.add_service_account("runner", ["roles/tpu.viewer"])
    accounts = api("iam").projects().serviceAccounts()
    minting = api("iamcredentials").projects().serviceAccounts().generateAccessToken
    borrowing = minting(name=f"projects/-/serviceAccounts/{EMAIL}", body=SCOPE)
    assert "iam.serviceAccounts.getAccessToken" in refusal(borrowing)["message"]

    binding = {"role": "roles/iam.serviceAccountTokenCreator", "members": ["user:you@example.com"]}
    policy = answer(accounts.getIamPolicy(resource=ACCOUNT)) | {"bindings": [binding]}
    answer(accounts.setIamPolicy(resource=ACCOUNT, body={"policy": policy}))
    cloud.advance(1)

    minted, asked = answer(borrowing), {"permissions": ["iam.serviceAccounts.getAccessToken"]}
    token = minted["accessToken"]
    assert minted["expireTime"] == "2027-01-15T09:00:01Z"
    assert answer(accounts.testIamPermissions(resource=ACCOUNT, body=asked)) == asked
    assert refusal(minting(name=ACCOUNT, body=SCOPE))["code"] == 400
    assert cloud.create_node(token=token).status == 403

    cloud.sim.setup.add_service_account("runner", disabled=True)
    assert answer(accounts.get(name=ACCOUNT))["disabled"]
    assert cloud.send("GET", cloud.nodes, token=token).status == 401


def test_an_absent_account_looks_forbidden_under_the_wildcard(api):
    accounts = api("iam").projects().serviceAccounts()

    assert refusal(accounts.get(name=ACCOUNT))["code"] == 404
    assert refusal(accounts.get(name=f"projects/-/serviceAccounts/{EMAIL}"))["code"] == 403


def test_the_constraints_can_be_read(cloud, projects):
    def effective(name):
        body = {"constraint": f"constraints/compute.{name}"}
        return answer(projects.getEffectiveOrgPolicy(resource=PROJECT, body=body))

    assert effective("vmExternalIpAccess")["listPolicy"] == {"allValues": "ALLOW"}
    assert effective("requireShieldedVm")["booleanPolicy"] == {}
    cloud.sim.setup.forbid_external_ips()
    cloud.sim.setup.require_shielded_vms()
    assert effective("vmExternalIpAccess")["listPolicy"] == {"allValues": "DENY"}
    assert effective("requireShieldedVm")["booleanPolicy"] == {"enforced": True}


@pytest.mark.slow
@needs_gcloud
def test_gcloud_sets_up_a_new_project(cloud, tmp_path):
    cloud.sim.setup.new_project()
    cloud.sim.latencies["iam.grant"] = 0
    with Server(cloud.sim):
        gcloud = Gcloud(cloud.sim.environment(), tmp_path)
        gcloud("services", "enable", "tpu.googleapis.com", "compute.googleapis.com")
        gcloud("iam", "service-accounts", "create", "runner")
        binding = (f"--member={MEMBER}", "--role=roles/tpu.admin")
        policy = gcloud.json("projects", "add-iam-policy-binding", ID, *binding)

    assert {"role": "roles/tpu.admin", "members": [MEMBER]} in policy["bindings"]
    assert cloud.create_node(serviceAccount={"email": EMAIL}).status == 200
