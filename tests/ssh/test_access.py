"""What is asked of Google before a login. Inline hosts have no SSH server, so none is made."""

import base64
import errno
import shutil

import pytest

from support.stage import PROVISIONERS, UP, UP_SMALL, Stage
from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.ssh.access import SshAccess
from tpuctl.cluster.ssh.endpoints import locate
from tpuctl.protocol.bucket.store import Location
from tpuctl.sim.wire import Request
from tpuctl.ssh import sockets
from tpuctl.ssh.identity import identity
from tpuctl.ssh.target import Target, select_workers


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path) as stage:
        (tmp_path / "home").mkdir()
        stage.guests, stage.events, boot = [], [], stage.hosts.boot
        stage.hosts.boot = lambda guest: (stage.guests.append(guest), boot(guest))[1]
        yield stage


def approach(tpuctl, role="tpu", *, internal=False, **environment):
    session = tpuctl.session(**environment)
    where = locate(session, lookup.find(session, "bert"), role)
    access = SshAccess(session, where, tpuctl.events.append)
    return access, access.targets(range(where.count), internal=internal, through_iap=False)


def admit(tpuctl, access, user="tpuctl"):
    """Whether each host of the slice would let this key in."""
    tpuctl.wait(5)
    key = base64.b64decode(access.identity.public.split()[1])
    return [
        bool(g.ssh_auth.authorize(user, key)) for g in tpuctl.guests if g.resource == tpuctl.slice
    ]


def warnings(tpuctl):
    return [event.message for event in tpuctl.events if event.level == "warning"]


@pytest.mark.parametrize("provisioner", PROVISIONERS)
def test_the_key_comes_with_the_machine_and_a_second_laptop_adds_its_own(tpuctl, provisioner):
    tpuctl.ok(f"{PROVISIONERS[provisioner]} --tpu-only --metadata 'ssh-keys=bob:ssh-rsa AAAA bob'")

    with tpuctl.unchanged():
        first, targets = approach(tpuctl)
        assert {first.login(target, fresh=True).users for target in targets} == {("tpuctl",)}
    second, _ = approach(tpuctl, **tpuctl.colleague())
    assert not any(admit(tpuctl, second))
    for target in targets:
        second.login(target, fresh=False)

    assert admit(tpuctl, first) == admit(tpuctl, second) == [True] * len(targets)
    assert len({second.host_keys(target, fresh=False) for target in targets}) == len(targets)
    for machine in tpuctl.nodes + tpuctl.instances:
        assert "bob:ssh-rsa AAAA bob" in str(machine) and "startup-script" in str(machine)


@pytest.mark.parametrize("provisioner", ["node", "instance"])
def test_two_people_who_add_keys_at_once_both_get_in(tpuctl, provisioner):
    tpuctl.ok(f"{PROVISIONERS[provisioner]} --tpu-only")
    people = [approach(tpuctl, **tpuctl.colleague(f"{name}@example.com")) for name in "ab"]

    # The second has read the metadata before the first changes it.
    for access, (target,) in people:
        access.login(target, fresh=True)

    assert [admit(tpuctl, access) for access, _ in people] == [[True], [True]]


def test_a_key_is_added_once_a_busy_node_is_free(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    access, (target,) = approach(tpuctl, **tpuctl.colleague())
    headers = {"authorization": f"Bearer {tpuctl.sim.token}", "content-type": "application/json"}
    path = f"/v2/{tpuctl.nodes[0]['name']}?updateMask=description"
    assert tpuctl.sim.handle(Request("PATCH", path, headers, b'{"description": "x"}')).status == 200

    access.login(target, fresh=True)

    assert (tpuctl.sim.calls["nodes.patch"], admit(tpuctl, access)) == (3, [True])


@pytest.mark.parametrize(
    ("error", "internal", "words"),
    [
        (TimeoutError(), False, "firewall-rules create"),
        (TimeoutError(), True, "only inside the hosts' network"),
        (OSError(errno.ENETUNREACH, ""), False, "no route"),
    ],
)
def test_a_host_that_cannot_be_reached_gets_a_cause_and_a_remedy(error, internal, words):
    assert words in str(sockets.explain(Target(0, "worker 0", "", 22, internal=internal), error))


def test_a_replacement_made_by_the_controller_has_the_key(tpuctl):
    tpuctl.ok(UP_SMALL)
    cluster, old = tpuctl.client().cluster(), tpuctl.slice
    tpuctl.ok("run -d -- train")

    tpuctl.sim.preempt(old)
    tpuctl.until(lambda: tpuctl.slices not in ([], [old]) and tpuctl.nodes[0]["state"] == "READY")

    assert locate(tpuctl.session(), cluster._ref, "tpu").resource.name == tpuctl.slice
    assert admit(tpuctl, approach(tpuctl)[0]) == [True]


@pytest.mark.parametrize("by", ["machine", "project", "policy"])
def test_with_os_login_the_key_goes_to_the_profile(tpuctl, by):
    if by == "project":
        tpuctl.sim.setup.set_project_metadata({"enable-oslogin": "TRUE"})
    if by == "policy":
        tpuctl.sim.setup.require_os_login()
    tpuctl.ok(f"{UP_SMALL} --tpu-only" + " --metadata enable-oslogin=true" * (by == "machine"))
    access, (target,) = approach(tpuctl, **tpuctl.colleague())

    user = access.login(target, fresh=False).users[0]

    assert (user, admit(tpuctl, access, user)) == ("ann_example_com", [True])
    assert tpuctl.changes("nodes.patch") == []


def test_host_keys_are_read_once_for_a_slice_and_then_remembered(tpuctl):
    tpuctl.ok(f"{UP} --tpu-only")
    before = tpuctl.sim.calls["nodes.getGuestAttributes"]

    for _ in range(3):
        access, targets = approach(tpuctl)
        keys = [access.host_keys(target, fresh=False) for target in targets]

    assert all(keys) and tpuctl.sim.calls["nodes.getGuestAttributes"] == before + 1


@pytest.mark.parametrize("provisioner", ["node", "instance"])
def test_where_policy_hides_host_keys_the_first_is_trusted_and_that_is_said(tpuctl, provisioner):
    tpuctl.ok(f"{PROVISIONERS[provisioner]} --tpu-only")
    tpuctl.sim.setup.disable_guest_attributes()
    access, (target,) = approach(tpuctl)

    assert access.host_keys(target, fresh=False) == ()
    access.record_login(target, "tpuctl", "ssh-ed25519 AAAA")

    assert approach(tpuctl)[0].host_keys(target, fresh=True) == ("ssh-ed25519 AAAA",)
    (warning,) = warnings(tpuctl)
    assert "trusted on first use" in warning


def test_a_group_is_numbered_by_its_agents_and_can_be_found_without_them(tpuctl):
    tpuctl.ok(
        f"{PROVISIONERS['group']} --tpu-only --internal-ips --pip-index-url http://127.0.0.1:9"
    )
    access, targets = approach(tpuctl, TPUCTL_IAP_COMMAND="/bin/sh tunnel")
    vms = [access.tunnel(target).argv[4] for target in targets]
    ask = Request("GET", "/computeMetadata/v1/instance/name", {"metadata-flavor": "Google"}, b"")
    assert dict(enumerate(vms)) == {g.worker: g.metadata(ask).body.decode() for g in tpuctl.guests}

    store = tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))
    for entry in store.entries("hosts/"):
        store.delete(entry.path)
    _, silent = approach(tpuctl, internal=True)

    assert {(t.address, t.port, t.through_iap) for t in silent} == {
        (t.address, 22, False) for t in targets
    }
    assert "numbered by name" in warnings(tpuctl)[0]


def test_without_gcloud_a_tunnel_says_what_it_needs(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    access, (target,) = approach(tpuctl, TPUCTL_IAP_COMMAND=None, PATH=str(tpuctl.folder))

    with pytest.raises(errors.SetupError, match=r"gcloud, which is not on PATH.*--internal-ip"):
        access.tunnel(target)


def test_mistakes_are_refused_before_any_host_is_touched(tpuctl):
    tpuctl.ok(f"{UP} --tpu-only")
    refusals = {
        "exec": "No command was given",
        "exec ls": "goes after --",
        "exec --worker 2-4 -- ls": "workers 0 to 3",
        "exec --worker 3-1 -- ls": "ascending ranges",
        "exec --worker 0 --controller -- ls": "cannot be used with",
        "exec --controller -- ls": "has no controller",
        "cp a b": "must start with a colon",
        "cp missing :": "No such file",
        "forward 0.0.0.0:80:80": "is not a valid port",
    }

    for line, words in refusals.items():
        result = tpuctl(line)
        assert result.code and words in result.err, line
    theirs = tpuctl("exec -n bert -- ls", **tpuctl.colleague())
    assert theirs.code == 2 and "belongs to" in theirs.err


def test_workers_are_chosen_by_lists_and_ranges():
    assert select_workers("5, 0,2-5", 8) == [0, 2, 3, 4, 5]
    assert select_workers("all", 2) == select_workers([1, 0, 1], 2) == [0, 1]


def test_the_key_is_kept_private_and_made_again_when_damaged(tmp_path):
    first = identity(tmp_path / "home")
    shutil.copytree(tmp_path / "home", tmp_path / "copy", copy_function=shutil.copyfile)
    copied = identity(tmp_path / "copy")
    first.path.write_text("torn")

    assert copied.public == first.public != identity(tmp_path / "home").public
    assert [key.path.stat().st_mode & 0o777 for key in (first, copied)] == [0o600, 0o600]
