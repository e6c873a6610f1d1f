"""What the account from `doctor --fix` may do, and that this is enough."""

import pytest

from support.stage import PROVISIONERS, UP_SMALL, Stage
from tpuctl.cluster.doctor.permissions import COMPUTE_ROLE, HOSTS_ROLE, OPTIONAL
from tpuctl.protocol.notify import Notifier

FIX = "doctor --fix -y"
HOSTS = "tpuctl-hosts@sim-project.iam.gserviceaccount.com"
ROLE = "projects/sim-project/roles/tpuctlHosts"
WIDE = (HOSTS_ROLE | COMPUTE_ROLE) - OPTIONAL
"""The role as the first release made it."""
USUAL = {
    *("tpu.nodes.create", "tpu.nodes.delete", "tpu.nodes.get", "tpu.nodes.list"),
    *("tpu.operations.get", "tpu.locations.list", "compute.zoneOperations.get"),
    *("compute.instances.delete", "compute.instances.get", "compute.instances.getGuestAttributes"),
    *("logging.logEntries.create", "monitoring.timeSeries.create"),
    "artifactregistry.repositories.downloadArtifacts",
}


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


def fix(tpuctl, flags=""):
    result = tpuctl.ok(f"{FIX} {flags}")
    tpuctl.wait(2)
    return result


def iam(tpuctl):
    return tpuctl.session().cloud.setup.iam


def held(tpuctl):
    grants = tpuctl.session().cloud.setup.project.grants()
    roles = (iam(tpuctl).role(g.role) for g in grants if g.member == f"serviceAccount:{HOSTS}")
    return {permission for role in roles for permission in role.permissions}


def widen(tpuctl, *more):
    fix(tpuctl)
    iam(tpuctl).update_role(iam(tpuctl).role(ROLE), {*WIDE, *more})
    tpuctl.wait(2)


@pytest.fixture
def refusals(tpuctl, monkeypatch):
    """Every call of a machine that Google refuses for a permission on the project."""
    seen, handle = [], tpuctl.sim.handle

    def watch(request):
        reply = handle(request)
        if (
            reply.status == 403
            and "/storage/" not in request.target
            and "/iam/" not in request.target
        ):
            seen.append(f"{request.method} {request.target}")
        return reply

    monkeypatch.setattr(tpuctl.sim, "handle", watch)
    return seen


@pytest.mark.parametrize(
    "way",
    [way if way == "node" else pytest.param(way, marks=pytest.mark.slow) for way in PROVISIONERS],
)
@pytest.mark.parametrize("ending", ["--ttl 3m", pytest.param("--idle 1m", marks=pytest.mark.slow)])
def test_the_roles_suffice_to_run_recover_and_end_unattended(tpuctl, refusals, way, ending):
    from_compute = "compute" in PROVISIONERS[way]
    fix(tpuctl, "--api compute" * from_compute)
    assert held(tpuctl) == (WIDE | USUAL if from_compute else USUAL)

    tpuctl.ok(f"{PROVISIONERS[way]} {ending}")
    tpuctl.ok("run -d -- train steps=20 checkpoint=5")
    tpuctl.until(tpuctl.checkpoint)
    with tpuctl.unchanged():
        tpuctl.sim.preempt(tpuctl.slice)
        run = tpuctl.finish()
        tpuctl.until(lambda: not tpuctl.hardware)

    assert tpuctl.record.service_account == HOSTS
    assert (run.state, run.attempts, refusals) == ("succeeded", 2, [])
    tpuctl.ok("down --purge -y")
    assert tpuctl.everything == []


@pytest.mark.slow
def test_the_slice_ends_the_cluster_when_the_controller_hangs(tpuctl, refusals):
    fix(tpuctl)
    tpuctl.ok(f"{UP_SMALL} --ttl 1m")
    tpuctl.hosts.controller_hung = True

    tpuctl.until(lambda: not tpuctl.hardware)

    assert refusals == []


def test_a_group_is_refused_before_it_bills_until_the_second_role_is_given(tpuctl):
    fix(tpuctl)

    with tpuctl.unchanged():
        result = tpuctl(PROVISIONERS["group"])

    assert result.code == 4 and "tpuctl doctor --fix --api compute" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("how", ["vanish", "preempt"])
def test_without_the_second_role_a_lost_controller_is_reported_and_left_to_up(
    tpuctl, monkeypatch, how
):
    warnings = []
    monkeypatch.setattr(Notifier, "no_controller", lambda _, record, run, why: warnings.append(why))
    fix(tpuctl)
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=1000")
    old = tpuctl.vm
    getattr(tpuctl.sim, how)(old)

    tpuctl.until(lambda: warnings)

    assert "missing permission compute.instances.create" in warnings[0]
    assert tpuctl.record.resource("vm").name == old and not tpuctl.changes("instances.delete")
    tpuctl.ok(UP_SMALL)
    assert tpuctl.vm != old


@pytest.mark.slow
def test_with_the_second_role_worker_0_replaces_the_controller(tpuctl, refusals):
    fix(tpuctl, "--api compute")
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=1000")
    old = tpuctl.vm
    tpuctl.sim.vanish(old)

    tpuctl.until(lambda: (vm := tpuctl.record.resource("vm")).name != old and vm.reported)

    assert refusals == []


def test_the_first_release_s_role_is_reported_and_narrowed(tpuctl):
    widen(tpuctl, "compute.zones.list")

    assert "more permissions than it needs" in tpuctl.ok("doctor").out
    assert "more permissions than it needs" in tpuctl.ok(UP_SMALL).err
    fix(tpuctl)

    assert held(tpuctl) == USUAL | {"compute.zones.list"}
    assert "wider" not in tpuctl.ok("doctor").out


@pytest.mark.slow
def test_narrowing_leaves_a_live_group_able_to_end(tpuctl):
    widen(tpuctl)
    tpuctl.ok(f"{PROVISIONERS['group']} --ttl 1m")

    assert "since cluster bert may need it" in fix(tpuctl).err

    assert iam(tpuctl).role(ROLE).permissions == USUAL
    tpuctl.until(lambda: not tpuctl.hardware)


@pytest.mark.slow
def test_a_detached_cluster_waits_for_a_role_that_is_still_new(tpuctl):
    fix(tpuctl)
    tpuctl.fault("stockout", "nodes.create", principal="you@*", times=None)
    refusal = tpuctl.fault("error", "nodes.create", principal=HOSTS, status=403, times=2)

    tpuctl.ok(f"{UP_SMALL} --wait 1h -d")

    tpuctl.until(lambda: tpuctl.record.status("tpu").established)
    assert refusal.fired == 2


@pytest.mark.parametrize("status", [403, 503])
def test_a_failed_read_of_the_account_does_not_choose_the_default_one(tpuctl, status):
    fix(tpuctl)
    tpuctl.fault("error", "iam.serviceAccounts.get", status=status, times=None)

    assert tpuctl.ok(f"{UP_SMALL} --dry-run --json").json["service_account"] == HOSTS

    tpuctl.fault("error", "cloudresourcemanager.projects.getIamPolicy", status=status, times=None)
    assert "--service-account tpuctl-hosts" in tpuctl.ok(f"{UP_SMALL} --dry-run").err


@pytest.mark.parametrize("call", ["iam.serviceAccounts.create", "cloudresourcemanager.*.setIam*"])
def test_fix_does_not_wait_out_a_refusal_that_a_new_account_cannot_explain(tpuctl, call):
    refusal = tpuctl.fault("error", call, status=403, times=None)

    assert (tpuctl(FIX).code, refusal.fired) == (4, 1)
