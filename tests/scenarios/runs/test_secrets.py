"""How a run's secrets get into Secret Manager, and what is refused on the way."""

import base64
import traceback
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.secrets import SERVICE, VALUE, add_lookalike, call, names, plan, readers
from support.stage import UP_SMALL
from tpuctl import errors
from tpuctl.cloud.secrets import ACCESSOR
from tpuctl.cluster import lookup
from tpuctl.cluster.secrets import stage as secrets
from tpuctl.cluster.secrets import store
from tpuctl.sim.wire import Response

UP = f"{UP_SMALL} --tpu-only"
TOKEN = "hf_" + "aB3" * 12


@pytest.fixture
def up(tpuctl):
    tpuctl.ok(UP)
    return tpuctl


def hosts(stage):
    return {ACCESSOR: [f"serviceAccount:{stage.record.service_account}"]}


def value_of(stage, version):
    return base64.b64decode(call(stage, "GET", f"{version}:access")["payload"]["data"]).decode()


def test_a_local_value_is_stored_for_the_hosts_and_again_only_when_it_changes(up):
    with up.unchanged():
        planned = plan(up)

    first = planned.apply()
    same, changed = plan(up).apply(), plan(up, HF_TOKEN="another value").apply()

    (secret,) = up.state["secrets"]
    assert planned.warnings == ()
    assert up.record.has_secrets
    assert secret["labels"].items() <= up.nodes[0]["labels"].items()
    assert secret["replication"] == {"userManaged": {"replicas": [{"location": "us-central1"}]}}
    assert "expireTime" in secret
    assert readers(up, *names(up)) == hosts(up)
    assert first == same == {"HF_TOKEN": f"{secret['name']}/versions/1"}
    assert len(up.changes("secretmanager.secrets.addVersion")) == 2
    assert value_of(up, first["HF_TOKEN"]) == VALUE
    assert value_of(up, changed["HF_TOKEN"]) == "another value"


def test_the_users_own_secret_is_pinned_and_granted_with_a_warning(up):
    for value in ("old", "new"):
        up.sim.setup.add_secret("hf", value)
    path = "projects/sim-project/secrets/hf"
    wanted = {"A": "hf", "B": "hf:1", "C": path, "D": f"{path}/versions/1"}

    planned = plan(up, wanted)
    versions = planned.apply()

    assert [value_of(up, versions[name]) for name in "ABCD"] == ["new", "old", "new", "old"]
    assert not any(version.endswith("latest") for version in versions.values())
    (warning,) = planned.warnings
    assert "`down` does not revoke it" in warning
    assert plan(up, wanted).warnings == ()
    assert not up.record.has_secrets
    up.ok("down")
    assert list(readers(up, "hf")) == [ACCESSOR]


def test_an_editor_who_cannot_grant_is_warned_or_stopped_before_a_value_is_stored(up):
    editor, events = up.colleague(roles=["roles/editor", "roles/storage.admin"]), []
    up.sim.setup.add_secret("hf", VALUE)

    assert plan(up, {"A": "hf"}, **editor).apply(events.append).keys() == {"A"}
    with pytest.raises(errors.PermissionDenied, match=r"secretmanager\.admin"):
        plan(up, **editor).apply()

    assert "gcloud secrets add-iam-policy-binding hf" in events[0].message
    assert up.changes("secretmanager.secrets.addVersion") == []
    up.sim.set_roles(up.record.service_account, ["roles/editor", ACCESSOR])
    assert value_of(up, plan(up, **editor).apply()["HF_TOKEN"]) == VALUE


@pytest.mark.parametrize(
    ("wanted", "environment", "said", "hidden"),
    [
        ({"HF_TOKEN": ""}, {}, "HF_TOKEN. That variable is not set", VALUE),
        ({"HF_TOKEN": ""}, {"HF_TOKEN": ""}, "is empty", VALUE),
        ({"BIG": ""}, {"BIG": VALUE * 3000}, "64 KiB", VALUE),
        ({VALUE: ""}, {"KEY": VALUE}, "the value of KEY", VALUE),
        ({"SWORDFISH": ""}, {"KEY": "SWORDFISH"}, "the value of KEY", "SWORDFISH"),
        ({"AKIAIOSFODNN7EXAMPLE": ""}, {}, "one of the secrets", "AKIA"),
        ({"hunter2": ""}, {}, "one of the secrets", "hunter2"),
        ({f"KEY={VALUE}": ""}, {}, "not named like", VALUE),
        ({"KEY": VALUE}, {"KEY": VALUE}, "the value itself", VALUE),
        ({"KEY": TOKEN}, {}, "the value itself", TOKEN),
        ({"KEY": "pass word!"}, {}, "NAME:VERSION", "pass word"),
        ({"KEY": "projects/p/locations/l/secrets/s"}, {}, "regional", VALUE),
    ],
)
def test_bad_input_is_refused_without_a_call_or_a_quote(tpuctl, wanted, environment, said, hidden):
    with pytest.raises(errors.BadInput, match=said) as refusal:
        secrets.check_local(tpuctl.settings(**environment), wanted)

    assert hidden not in str(refusal.value)


def test_a_name_that_google_does_not_confirm_is_not_quoted(tpuctl):
    stranger = tpuctl.colleague(roles=["roles/tpu.admin"])

    for who, kind in (({}, errors.BadInput), (stranger, errors.PermissionDenied)):
        with pytest.raises(kind, match="the secret KEY") as refusal:
            secrets.check(tpuctl.session(**who), {"KEY": VALUE})
        assert VALUE not in "".join(traceback.format_exception(refusal.value))


def test_a_disabled_api_is_refused_with_its_remedy_and_doctor_enables_it(up):
    up.sim.setup.add_secret("hf", VALUE)
    up.sim.disable_service(SERVICE)

    for wanted in ({"HF_TOKEN": ""}, {"HF_TOKEN": "hf"}):
        with pytest.raises(errors.ApiDisabled, match=f"doctor --fix.*enable {SERVICE}"):
            plan(up, wanted)
    assert up.ok("gc --json").json["complete"]
    assert "Secret Manager is disabled" in up.ok("doctor").out

    up.ok("doctor --fix -y")
    up.wait(60)
    assert plan(up).apply().keys() == {"HF_TOKEN"}


def test_a_project_that_may_not_have_the_api_is_mended_all_the_same(tpuctl):
    tpuctl.sim.setup.new_project()

    def forbid(request, serve):
        return Response(403, {}, b"{}") if SERVICE.encode() in request.body else serve(request)

    tpuctl.traps["user"] = forbid
    result = tpuctl.ok("doctor --fix -y --json")

    assert "Could not enable Secret Manager" in result.err
    assert SERVICE not in str(result.json["changed"])
    assert "tpu.googleapis.com" in str(result.json["changed"])


def test_a_strangers_secret_under_our_name_gets_no_value(up):
    name = store.name_for(up.record, "HF_TOKEN")
    add_lookalike(up, name, {})

    with pytest.raises(errors.Conflict, match="is taken"):
        plan(up).apply()

    assert up.changes("secretmanager.secrets.addVersion") == []
    up.ok("down")
    assert names(up) == [name]


def test_lost_answers_do_no_harm(up):
    calls = (
        "secretmanager.secrets.create",
        "secretmanager.secrets.setIamPolicy",
        "secretmanager.secrets.addVersion",
    )
    faults = [up.fault("lost-reply", call) for call in calls]

    version = plan(up).apply()["HF_TOKEN"]

    assert all(fault.fired for fault in faults)
    assert value_of(up, version) == VALUE
    assert readers(up, *names(up)) == hosts(up)


def test_the_expiry_is_put_off_once_it_is_within_half_a_year(up):
    plan(up).apply()
    session = up.session()
    ref, patches = lookup.find(session, "bert"), []

    def answer(request, serve):
        if request.method == "PATCH":
            patches.append((request.target.partition("?")[2], request.body))
        return serve(request)

    up.traps["user"] = answer
    for days, expected in ((180, []), (185, [("updateMask=ttl", b'{"ttl": "31536000s"}')])):
        later = SimpleNamespace(time=lambda days=days: up.clock.time() + days * 86400)
        store.ensure(replace(session, clock=later), ref.location, ref.record, "HF_TOKEN")
        assert patches == expected
