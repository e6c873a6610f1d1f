"""The checks that `up` makes before it spends, and the names that it looks up."""

import json
from dataclasses import replace

import pytest

from support.stage import ME, UP
from tpuctl import errors
from tpuctl.cluster.doctor.network_names import resolve_network
from tpuctl.cluster.doctor.preflight import preflight
from tpuctl.cluster.doctor.service_account import hosts_account
from tpuctl.protocol.cluster import ClusterRecord, Limits
from tpuctl.protocol.machine_spec import ROLES, MachineSettings, MachineSpec

REGION = "us-central1"
LAB = "projects/sim-project/global/networks/lab"
BENCH = f"projects/sim-project/regions/{REGION}/subnetworks/bench"
PRIVATE = MachineSettings(LAB, BENCH, internal_ips=True)
SPECS = (
    MachineSpec("tpu", "v2-32", "", 4, ("us-central1-a",), 24.0),
    MachineSpec("vm", "e2-small", "", 1, ("us-central1-a",), 0.02),
)


@pytest.fixture
def session(tpuctl):
    return tpuctl.session()


@pytest.fixture
def lab(tpuctl):
    tpuctl.sim.setup.add_network("lab")
    tpuctl.sim.setup.add_subnetwork("bench", "lab", REGION)
    return tpuctl.sim.setup


@pytest.fixture
def check(tpuctl):
    def check(*, detached=False, environment=None, **fields):
        account = tpuctl.sim.default_service_account
        record = ClusterRecord("bert", "id", "sim-project", "you", REGION, 0, account, specs=SPECS)
        session = tpuctl.session(**environment or {})
        return preflight(session, replace(record, **fields), ROLES, detached=detached)

    return check


def outside_any_organisation(request, serve):
    reply = serve(request)
    if request.target.endswith("/cloudresourcemanager/v1/projects/sim-project"):
        project = {key: value for key, value in json.loads(reply.body).items() if key != "parent"}
        return replace(reply, body=json.dumps(project).encode())
    return reply


def test_a_prepared_project_costs_eight_requests(tpuctl, check):
    seen = []
    tpuctl.traps["user"] = lambda request, serve: seen.append(request) or serve(request)

    assert check() == ()
    assert len(seen) == 8


@pytest.mark.parametrize(
    "fault", [{"kind": "error"}, {"kind": "error", "status": 403}, {"kind": "timeout"}]
)
def test_what_cannot_be_read_neither_blocks_nor_is_waited_for(tpuctl, check, session, fault):
    tpuctl.sim.setup.forbid_external_ips()
    tpuctl.fault(**fault, times=None)
    began = tpuctl.clock.time()

    assert check() == check(settings=PRIVATE) == ()
    assert resolve_network(session, "lab", "bench", REGION) == (LAB, BENCH)
    assert hosts_account(session, "trainer") == "trainer@sim-project.iam.gserviceaccount.com"
    assert tpuctl.clock.time() == began


def test_up_names_every_blocker_at_once_and_makes_nothing(tpuctl):
    tpuctl.sim.setup.remove_default_network()
    tpuctl.sim.setup.forbid_external_ips()
    tpuctl.sim.setup.require_shielded_vms()

    with tpuctl.unchanged():
        result = tpuctl(UP)

    assert result.code == 4
    assert all(
        fix in result.err for fix in ("--network", "--internal-ips", "--shielded-secure-boot")
    )


def test_acting_as_the_hosts_may_be_granted_on_the_account_alone(tpuctl, check):
    ann = tpuctl.colleague(roles=["roles/tpu.admin", "roles/compute.instanceAdmin.v1"])
    with pytest.raises(errors.SetupError, match=r"do not have iam\.serviceAccounts\.actAs"):
        check(environment=ann)

    account = tpuctl.sim.default_service_account
    tpuctl.sim.setup.grant_on_account(account, "ann@example.com", "roles/iam.serviceAccountUser")

    assert check(environment=ann) == ()


def test_hosts_that_may_inherit_their_roles_only_earn_a_warning(tpuctl, check):
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, [])

    (warning,) = check(detached=True, limits=Limits(ttl=60))

    assert "unless it inherits" in warning and "-d" in warning and "doctor --fix" in warning


def test_hosts_proven_powerless_block_only_what_depends_on_them(tpuctl, check):
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, ["roles/tpu.viewer"])
    tpuctl.traps["user"] = outside_any_organisation

    (warning,) = check()

    assert "replace a preempted TPU" in warning and "unless" not in warning
    with pytest.raises(errors.SetupError, match="cannot create the TPU"):
        check(detached=True)
    with pytest.raises(errors.SetupError, match="limits could not be enforced"):
        check(limits=Limits(idle=3600))


def test_too_few_addresses_are_a_regional_refusal_that_names_the_holders(tpuctl, check):
    tpuctl.sim.set_quota("IN_USE_ADDRESSES", 8)
    tpuctl.ok(UP)
    assert check() == ()

    with pytest.raises(errors.RegionQuotaExceeded) as raised:
        check(name="another")

    assert "3 of 8" in raised.value.cause and f"{tpuctl.node} (4)" in raised.value.cause


@pytest.mark.parametrize(
    ("arrange", "index", "blocked"),
    [
        (lambda s: None, "", ["their bucket"]),
        (lambda s: s.set_private_access("bench", REGION), "", []),
        (
            lambda s: s.set_private_access("bench", REGION),
            "https://python.org",
            ["a package index"],
        ),
        (lambda s: None, "https://mirror.internal/simple", ["their bucket"]),
        (lambda s: s.set_private_access("bench", REGION), "https://mirror.internal/simple", []),
        (lambda s: s.add_nat("lab", REGION), "", []),
        (lambda s: s.add_nat("lab", REGION, subnetworks=["bench"]), "", []),
        (lambda s: s.add_nat("lab", "europe-west4"), "", ["their bucket"]),
        (lambda s: s.add_nat("default", REGION), "", ["their bucket"]),
    ],
)
def test_internal_addresses_need_a_way_to_google_and_to_packages(
    lab, check, arrange, index, blocked
):
    arrange(lab)

    try:
        check(settings=replace(PRIVATE, pip_index_url=index))
        cause = ""
    except errors.SetupError as error:
        cause = error.cause

    assert [goal for goal in ("their bucket", "a package index") if goal in cause] == blocked


def test_a_default_route_to_an_appliance_is_a_way_out(tpuctl, check):
    tpuctl.sim.setup.add_network("lab", default_route="appliance")
    tpuctl.sim.setup.add_subnetwork("bench", "lab", REGION)

    firewall, access = check(settings=PRIVATE)

    assert firewall.startswith("No firewall rule")
    assert "reaches Google only through the network's own default route" in access


def test_nat_without_a_route_to_it_earns_a_warning(tpuctl, check):
    tpuctl.sim.setup.add_network("lab", default_route="none")
    tpuctl.sim.setup.add_subnetwork("bench", "lab", REGION)
    tpuctl.sim.setup.add_nat("lab", REGION)

    assert "gcloud compute routes create" in check(settings=PRIVATE)[-1]


@pytest.mark.parametrize(
    ("network", "subnetwork"),
    [
        ("lab", None),
        ("global/networks/lab", None),
        (f"https://www.googleapis.com/compute/v1/{LAB}", None),
        (None, "bench"),
        (None, f"regions/{REGION}/subnetworks/bench"),
        (LAB, f"https://compute.googleapis.com/compute/beta/{BENCH}"),
    ],
)
def test_a_network_may_be_named_in_any_of_gclouds_ways(lab, session, network, subnetwork):
    lab.add_subnetwork("proxies", "lab", REGION, purpose="REGIONAL_MANAGED_PROXY")

    assert resolve_network(session, network, subnetwork, REGION) == (LAB, BENCH)


@pytest.mark.parametrize(("network", "subnetwork"), [("shared", None), (None, "shared")])
def test_a_bare_name_is_found_in_the_shared_vpc(tpuctl, session, network, subnetwork):
    path = tpuctl.sim.setup.share_network("shared", REGION, users=[ME])

    found = resolve_network(session, network, subnetwork, REGION)

    assert found == ("projects/sim-host-project/global/networks/shared", path)


@pytest.mark.parametrize(
    ("network", "subnetwork", "region", "said"),
    [
        ("typo", None, REGION, "no network typo"),
        (None, "typo", REGION, "no subnetwork typo"),
        ("My Network", None, REGION, "is not a valid network"),
        ("lab", None, REGION, "They are bench, desk"),
        ("lab", None, "europe-west4", "has subnetworks in us-central1"),
        ("default", "bench", REGION, "not in network default"),
        (None, BENCH, "europe-west4", "Use --region us-central1"),
        (None, "proxies", REGION, "cannot be used for TPUs"),
    ],
)
def test_a_network_that_cannot_serve_is_refused(lab, session, network, subnetwork, region, said):
    lab.add_subnetwork("desk", "lab", REGION)
    lab.add_subnetwork("proxies", "lab", REGION, purpose="REGIONAL_MANAGED_PROXY")

    with pytest.raises((errors.BadInput, errors.SetupError), match=said):
        resolve_network(session, network, subnetwork, region)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("nobody", "no service account"),
        ("retired", "is disabled"),
        (ME, "not a valid service account"),
    ],
)
def test_an_account_that_cannot_serve_is_refused(tpuctl, session, given, said):
    tpuctl.sim.setup.add_service_account("retired", disabled=True)

    with pytest.raises((errors.BadInput, errors.SetupError), match=said):
        hosts_account(session, given)


def test_the_default_account_is_found_without_leave_to_read_computes_project(tpuctl, session):
    tpuctl.fault("error", "projects.get", times=None, status=403)

    assert hosts_account(session, None) == tpuctl.sim.default_service_account
