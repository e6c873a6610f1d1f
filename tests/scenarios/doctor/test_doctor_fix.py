"""`doctor --fix`, and the cluster that it makes possible."""

import json

import pytest

from support.stage import UP, Stage
from support.sweeps.traps import Kill, Pause
from tpuctl.cluster.doctor.permissions import HOSTS_ROLE
from tpuctl.sim.wire import Request

FIX = "doctor --fix -y --zone us-central1-a"
HOSTS = "tpuctl-hosts@sim-project.iam.gserviceaccount.com"
ROLE = "projects/sim-project/roles/tpuctlHosts"
PROJECT = "/cloudresourcemanager/v1/projects/sim-project"
ACCOUNT = f"/iam/v1/projects/sim-project/serviceAccounts/{HOSTS}"
GRANT_SECONDS = 20


@pytest.fixture
def new(tmp_path):
    with Stage(tmp_path, {"iam.grant": GRANT_SECONDS}) as stage:
        stage.sim.setup.new_project()
        yield stage


def call(tpuctl, method, target, body=None):
    headers = {"authorization": f"Bearer {tpuctl.sim.token}", "content-type": "application/json"}
    data = b"" if body is None else json.dumps(body).encode()
    reply = tpuctl.sim.handle(Request(method, target, headers, data))
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def policy(tpuctl):
    return call(
        tpuctl, "POST", f"{PROJECT}:getIamPolicy", {"options": {"requestedPolicyVersion": 3}}
    )


def bind(tpuctl, binding):
    old = policy(tpuctl)
    new = {**old, "version": 3, "bindings": [*old["bindings"], binding]}
    call(tpuctl, "POST", f"{PROJECT}:setIamPolicy", {"policy": new})


def assert_set_up(tpuctl):
    held = [
        b["role"] for b in policy(tpuctl)["bindings"] if f"serviceAccount:{HOSTS}" in b["members"]
    ]
    assert held == [ROLE]
    assert set(call(tpuctl, "GET", f"/iam/v1/{ROLE}")["includedPermissions"]) >= HOSTS_ROLE
    (users,) = call(tpuctl, "POST", f"{ACCOUNT}:getIamPolicy")["bindings"]
    assert users["role"] == "roles/iam.serviceAccountUser"
    assert f"serviceAccount:{HOSTS}" in users["members"]


def writes(request):
    reads = ("testIamPermissions", "getIamPolicy", "getEffectiveOrgPolicy")
    return request.method != "GET" and not any(read in request.target for read in reads)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("up", "kind"),
    [
        (UP, "nodes"),
        (f"{UP} --queue", "nodes"),
        ("up -n bert --zone us-east5-a --size v6e-4 --api compute --spot", "instances"),
        (
            "up -n bert --zone us-east5-a --size v6e-16 --api compute --spot",
            "instanceGroupManagers",
        ),
    ],
    ids=["node", "queued", "instance", "group"],
)
def test_from_a_new_project_through_a_preemption_to_a_zero_bill(new, up, kind):
    assert new("doctor").code == new(up).code == 4
    new.ok(FIX + " --api compute" * ("compute" in up))
    new.wait(GRANT_SECONDS)

    assert HOSTS not in new.ok(f"{up} --budget 500").err.partition("Warning")[2]
    new.ok("run -d -- train steps=20 checkpoint=5")
    new.until(lambda: new.checkpoint())
    first = new.record.resource("tpu").name
    with new.unchanged():
        new.sim.preempt(first)
        run = new.finish()

    assert (run.state, run.attempts) == ("succeeded", 2)
    second = new.record.resource("tpu").name
    assert second != first and any(it["name"].endswith(second) for it in new.state[kind])
    made = next(change for change in new.sim.history if change.resource.endswith(second))
    assert made.principal == HOSTS
    new.ok("down --purge -y")
    assert new.everything == []


def test_the_role_is_enough_for_an_idle_cluster_to_delete_itself(tpuctl):
    tpuctl.ok(FIX)
    tpuctl.wait(5)
    tpuctl.ok(f"{UP} --idle 1m")

    with tpuctl.unchanged():
        tpuctl.until(lambda: not tpuctl.hardware)

    assert tpuctl.record.service_account == HOSTS


def test_nothing_changes_in_a_dry_run_or_without_consent(new):
    with new.unchanged():
        dry, unasked = new.ok("doctor --fix --dry-run --json"), new("doctor --fix")

    verbs = [change["verb"] for change in dry.json["changes"]]
    assert verbs == ["enable", "create", "create", "give", "let"]
    assert unasked.code == 2 and "Add -y" in unasked.err


def test_a_second_fix_changes_nothing(new):
    assert len(new.ok(f"{FIX} --json").json["changed"]) == 5

    with new.unchanged():
        again = new.ok("doctor --fix")

    assert "nothing for --fix to change" in again.err
    assert_set_up(new)


@pytest.mark.parametrize("nth", range(5))
def test_a_rerun_finishes_what_a_kill_interrupted(new, nth):
    assert new.kill(FIX, Kill(writes, nth, after=True))

    new.ok(FIX)

    assert_set_up(new)


@pytest.mark.parametrize(
    "lost", ["iam.roles.create", "iam.serviceAccounts.create", "*.setIamPolicy"]
)
def test_a_lost_reply_does_no_harm(new, lost):
    fault = new.fault("lost-reply", lost)

    new.ok(FIX)

    assert fault.fired
    assert_set_up(new)


def test_a_conditional_binding_made_in_the_same_moment_survives(tpuctl):
    condition = {"title": "2027", "expression": 'request.time < timestamp("2028-01-01T00:00:00Z")'}
    rivals = {
        "role": "roles/tpu.admin",
        "members": ["user:ann@example.com"],
        "condition": condition,
    }
    trap = Pause(
        lambda r: f"{PROJECT}:setIamPolicy" in r.target, meanwhile=lambda: bind(tpuctl, rivals)
    )
    tpuctl.traps["user"] = trap

    tpuctl.ok(FIX)

    assert trap.sprung and rivals in policy(tpuctl)["bindings"]
    assert_set_up(tpuctl)


def test_a_namesake_of_the_account_is_neither_empowered_nor_used(tpuctl):
    tpuctl.sim.setup.add_service_account("tpuctl-hosts")

    with tpuctl.unchanged():
        result = tpuctl(FIX)
    tpuctl.ok(UP)

    assert result.code == 4 and "tpuctl did not create it" in result.err
    assert tpuctl.record.service_account == tpuctl.sim.default_service_account


def test_a_namesake_of_the_role_is_left_alone(tpuctl):
    theirs = {"roleId": "tpuctlHosts", "role": {"includedPermissions": ["tpu.nodes.get"]}}
    call(tpuctl, "POST", "/iam/v1/projects/sim-project/roles", theirs)

    with tpuctl.unchanged():
        result = tpuctl(FIX)

    assert result.code == 4 and "tpuctl did not create it" in result.err


@pytest.mark.parametrize(
    ("method", "query", "body"),
    [
        ("PATCH", "?updateMask=includedPermissions", {"includedPermissions": ["tpu.nodes.get"]}),
        ("DELETE", "", None),
    ],
)
def test_a_role_that_was_cut_or_deleted_is_noticed_and_mended(tpuctl, method, query, body):
    tpuctl.ok(FIX)
    call(tpuctl, method, f"/iam/v1/{ROLE}{query}", body)

    assert "problem  hosts" in tpuctl("doctor").out
    tpuctl.ok(FIX)
    assert_set_up(tpuctl)


def test_an_editor_enables_the_apis_and_leaves_no_powerless_account(new):
    result = new(FIX, **new.colleague(roles=["roles/editor"]))

    assert result.code == 4 and "Ask an owner" in result.err
    assert {m.call.partition(".")[0] for m in new.sim.history} == {"serviceusage"}


def test_an_administrator_who_is_no_owner_may_then_act_as_the_account(tpuctl):
    admin = "iam.roleAdmin iam.serviceAccountAdmin resourcemanager.projectIamAdmin tpu.admin"
    roles = [*admin.split(), "compute.instanceAdmin.v1", "storage.admin"]
    ann = tpuctl.colleague(roles=[f"roles/{role}" for role in roles])

    tpuctl(FIX, **ann)
    tpuctl.wait(5)
    tpuctl.ok(UP, **ann)

    assert tpuctl.record.service_account == HOSTS


def test_with_an_account_of_the_users_own_only_the_apis_are_enabled(new):
    new.sim.setup.add_service_account("trainer", ["roles/editor"])

    result = new.ok(f"{FIX} --service-account trainer --json")

    assert [change["verb"] for change in result.json["changed"]] == ["enable"]
