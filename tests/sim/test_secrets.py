import base64
from urllib.parse import quote

import pytest

from support.gcloud import Gcloud, needs_gcloud

SECRETS = "/secretmanager/v1/projects/sim-project/secrets"
LATEST = f"{SECRETS}/hf/versions/latest:access"


def create(cloud, name="hf", **fields):
    body = {"replication": {"automatic": {}}, **fields}
    return cloud.send("POST", f"{SECRETS}?secretId={name}", body)


def add(cloud, data, **fields):
    payload = {"data": base64.b64encode(data).decode(), **fields}
    return cloud.send("POST", f"{SECRETS}/hf:addVersion", {"payload": payload})


def test_a_payload_comes_back_with_its_checksum_and_shows_nowhere_else(cloud):
    assert create(cloud).json["name"] == "projects/123456789012/secrets/hf"
    assert "has no versions" in cloud.send("GET", LATEST).message
    add(cloud, b"old")
    add(cloud, b"123456789", dataCrc32c="3808858755")

    payload = cloud.send("GET", LATEST).json["payload"]
    versions = cloud.send("GET", f"{SECRETS}/hf/versions").json["versions"]

    assert payload == {"data": "MTIzNDU2Nzg5", "dataCrc32c": "3808858755"}
    assert [version["name"][-1] for version in versions] == ["2", "1"]
    assert "MTIz" not in repr((cloud.sim.state(), cloud.sim.history, versions))
    cloud.send("DELETE", f"{SECRETS}/hf")
    assert cloud.effects() == ["created", "updated", "updated", "deleted"]
    assert {entry.resource for entry in cloud.sim.history} == {"projects/sim-project/secrets/hf"}


def test_a_payload_that_is_empty_too_large_or_corrupt_is_refused(cloud):
    create(cloud)

    answers = add(cloud, b""), add(cloud, bytes(65537)), add(cloud, b"a", dataCrc32c="1")

    assert [answer.status for answer in answers] == [400] * 3
    assert (add(cloud, bytes(65536)).status, create(cloud).status) == (200, 409)


def test_an_editor_reads_a_payload_only_some_time_after_a_grant(cloud):
    cloud.sim.setup.add_secret("hf", "value")
    token = cloud.sim.add_user("ada@example.com", ["roles/editor"])
    binding = {"role": "roles/secretmanager.secretAccessor", "members": ["user:ada@example.com"]}
    grant = ("POST", f"{SECRETS}/hf:setIamPolicy", {"policy": {"bindings": [binding]}})

    assert cloud.send(*grant, token=token).status == 403
    assert cloud.send(*grant).status == 200
    assert cloud.send("GET", LATEST, token=token).status == 403
    cloud.advance(1)
    assert cloud.send("GET", LATEST, token=token).status == 200
    assert cloud.send("GET", LATEST.replace("hf", "absent"), token=token).status == 403


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("", "cba"),
        ("labels.owner=al", "a"),
        ("labels.owner:al", "ba"),
        ("labels.owner:* AND name:secrets/b OR name:secrets/c", "b"),
    ],
)
def test_a_list_is_filtered_and_newest_first(cloud, wanted, found):
    for name, labels in (("a", {"owner": "al"}), ("b", {"owner": "alice"}), ("c", {})):
        create(cloud, name, labels=labels)

    listed = cloud.send("GET", f"{SECRETS}?filter={quote(wanted)}").json["secrets"]

    assert "".join(secret["name"][-1] for secret in listed) == found


@pytest.mark.parametrize(
    ("wanted", "status"),
    [
        ("labels.owner=al*", 200),
        ('labels.owner="al -x"', 200),
        ("owner=al", 400),
        ("labels.owner eq al", 400),
        ("NOT labels.owner=al", 501),
    ],
)
def test_a_secret_filter_does_not_follow_computes_syntax(cloud, wanted, status):
    create(cloud, labels={"owner": "al"})

    listed = cloud.send("GET", f"{SECRETS}?filter={quote(wanted)}")

    assert (listed.status, listed.json.get("secrets")) == (status, None)


def test_a_secret_is_deleted_when_its_latest_ttl_ends(cloud):
    assert "expireTime" in create(cloud, ttl="60s").json
    cloud.advance(30)
    assert cloud.send("PATCH", f"{SECRETS}/hf?updateMask=ttl", {"ttl": "60s"}).status == 200

    cloud.advance(59)
    assert len(cloud.sim.state()["secrets"]) == 1
    cloud.advance(1)
    assert cloud.sim.state()["secrets"] == []


@pytest.mark.slow
@needs_gcloud
def test_gcloud_stores_and_reads_a_secret(cloud, connection, tmp_path):
    gcloud = Gcloud(cloud.sim.environment(), tmp_path)
    (tmp_path / "value").write_text("~~~???")
    place = ("--replication-policy=user-managed", "--locations=us-central1")

    gcloud("secrets", "create", "hf", *place, f"--data-file={tmp_path / 'value'}")

    assert gcloud("secrets", "versions", "access", "latest", "--secret=hf") == "~~~???"
