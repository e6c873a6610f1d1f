"""Who the guest agent lets in, and the calls that change it. No SSH server is involved."""

import base64
import json

import pytest

BLOB = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(32)
KEY = f"ssh-ed25519 {base64.b64encode(BLOB).decode()}"
ADA = "ada@example.com"
PROFILE = f"/oslogin/v1/users/{ADA}"


def expiring(moment):
    return f"ada:{KEY} google-ssh {json.dumps({'userName': ADA, 'expireOn': moment})}"


def boot(cloud, metadata):
    cloud.create_node(metadata=metadata)
    cloud.advance(1)
    return cloud.hosts.guests[0]


def patch(cloud, mask, **fields):
    return cloud.send("PATCH", f"{cloud.nodes}/pod?updateMask={mask}", fields)


@pytest.mark.parametrize(
    ("node", "project", "admitted"),
    [
        ({"ssh-keys": f"junk\n\nada:{KEY} ada"}, {}, True),
        ({"ssh-keys": f"bob:{KEY}"}, {}, False),
        ({"ssh-keys": KEY}, {}, False),
        ({}, {"ssh-keys": f"ada:{KEY}"}, True),
        ({"block-project-ssh-keys": "true"}, {"ssh-keys": f"ada:{KEY}"}, False),
        ({"ssh-keys": expiring("2030-01-01T00:00:00+0000")}, {}, True),
        ({"ssh-keys": expiring("2020-01-01T00:00:00+0000")}, {}, False),
        ({"ssh-keys": expiring("soon")}, {}, False),
        ({"ssh-keys": f"ada:{KEY}"}, {"enable-oslogin": "TRUE"}, False),
        ({"ssh-keys": f"ada:{KEY}", "enable-oslogin": "FALSE"}, {"enable-oslogin": "TRUE"}, True),
    ],
)
def test_metadata_decides_who_logs_in(cloud, node, project, admitted):
    cloud.sim.setup.set_project_metadata(project)

    assert bool(boot(cloud, node).ssh_auth.authorize("ada", BLOB)) == admitted


def test_a_patch_replaces_metadata_and_its_key_works_later_still(cloud):
    guest = boot(cloud, {"old": "1"})

    started = patch(cloud, "metadata", metadata={"ssh-keys": f"ada:{KEY}"}, description="unmasked")
    assert patch(cloud, "labels").status == 409
    cloud.advance(1)

    node = cloud.operation(started)["response"]
    assert (list(node["metadata"]), "description" in node) == (["ssh-keys"], False)
    assert cloud.ask(guest, "instance/attributes/old").status == 404
    assert cloud.ask(guest, "instance/attributes/agent-worker-number").body == b"0"
    assert guest.ssh_auth.authorize("ada", BLOB) is None
    cloud.advance(1)
    assert guest.ssh_auth.authorize("ada", BLOB) == "admin"


def test_setting_an_instances_metadata_takes_its_latest_fingerprint(cloud):
    cloud.create_instance()
    cloud.advance(1)
    (guest,), vm = cloud.hosts.guests, f"{cloud.instances}/vm"
    items = [{"key": "ssh-keys", "value": f"ada:{KEY}\nroot:{KEY}"}]
    body = cloud.send("GET", vm).json["metadata"] | {"items": items}

    assert cloud.send("POST", f"{vm}/setMetadata", {"items": items}).status == 412
    assert cloud.send("POST", f"{vm}/setMetadata", body).status == 200
    assert cloud.send("POST", f"{vm}/setMetadata", body).status == 412
    cloud.advance(2)
    assert [guest.ssh_auth.authorize(user, BLOB) for user in ("ada", "root")] == ["admin", None]


@pytest.mark.parametrize(
    ("roles", "rights"),
    [
        ("compute.osAdminLogin iam.serviceAccountUser", "admin"),
        ("compute.osLogin iam.serviceAccountUser", "user"),
        ("compute.osAdminLogin", None),
        ("tpu.admin iam.serviceAccountUser", None),
    ],
)
def test_os_login_goes_by_profile_and_role(cloud, roles, rights):
    cloud.sim.setup.require_os_login()
    auth = boot(cloud, {"ssh-keys": f"ada:{KEY}", "enable-oslogin": "FALSE"}).ssh_auth
    token = cloud.sim.add_user(ADA, [f"roles/{role}" for role in roles.split()])

    answer = cloud.send("POST", f"{PROFILE}:importSshPublicKey", {"key": KEY}, token=token)
    name = answer.json["loginProfile"]["posixAccounts"][0]["username"]
    assert (name, auth.authorize(name, BLOB)) == ("ada_example_com", None)
    cloud.advance(1)

    assert (auth.authorize(name, BLOB), auth.authorize("ada", BLOB)) == (rights, None)


def test_a_profile_is_its_owners_alone_and_starts_without_an_account(cloud):
    target = f"{PROFILE}/loginProfile?projectId=sim-project"

    assert list(cloud.send("GET", target, token=cloud.sim.add_user(ADA, [])).json) == ["name"]
    assert cloud.send("GET", target).status == 403


def test_each_host_publishes_its_own_key_unless_a_policy_forbids(cloud):
    guest = boot(cloud, {})
    ask = ("POST", f"{cloud.nodes}/pod:getGuestAttributes", {"queryPath": "hostkeys/"})

    def keys():
        blocks = cloud.send(*ask).json["guestAttributes"]
        return {block["queryValue"]["items"][0]["value"] for block in blocks}

    before = keys()
    cloud.sim.change_host_key("pod", 2)
    assert (len(before), len(before & keys())) == (4, 3)

    cloud.sim.setup.disable_guest_attributes()
    assert "disableGuestAttributesAccess" in cloud.send(*ask).message
    assert cloud.ask(guest, "instance/guest-attributes/a/b", "PUT").status == 403
