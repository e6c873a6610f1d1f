"""Timeouts, retries and pages, and that not knowing is never taken for absence."""

from dataclasses import replace

import pytest
import requests

from tpuctl import errors
from tpuctl.cloud.transport.retry import TIMEOUT, TRIES
from tpuctl.protocol.bucket.store import Location
from tpuctl.sim.faults import Fault
from tpuctl.sim.wire import Response

ZONE = "us-central1-b"
ROLE = "roles/storage.objectAdmin"
GUEST_ATTRIBUTES = {"enable-guest-attributes": "TRUE"}
LOOKS = {
    "node": lambda cloud: cloud.tpu.get(ZONE, "bert"),
    "node delete": lambda cloud: cloud.tpu.delete(ZONE, "bert"),
    "instance": lambda cloud: cloud.compute.get(ZONE, "bert"),
    "instance delete": lambda cloud: cloud.compute.delete(ZONE, "bert"),
    "bucket": lambda cloud: cloud.storage.get("shelf"),
    "object": lambda cloud: cloud.storage.store(Location("shelf")).read("a"),
    "objects": lambda cloud: cloud.storage.store(Location("shelf")).entries("") or None,
}
each_look = pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
each_api = pytest.mark.parametrize("api", ["tpu", "compute"])


@pytest.fixture
def always_proxied(monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)


@pytest.fixture
def remote(connect, monkeypatch, always_proxied):
    """A closed port on loopback, treated as if it were far away."""
    monkeypatch.setattr("tpuctl.cloud.transport.connection._is_loopback", lambda host: False)
    return connect("http://127.0.0.1:9")


def refusal(status, message="No."):
    return status, {"error": {"code": status, "message": message}}


@each_look
def test_googles_404_means_absent(cloud, script, look):
    script.answer(refusal(404))

    assert look(cloud) is None


@each_look
@pytest.mark.parametrize(
    ("reply", "error", "tries"),
    [
        (refusal(403), errors.PermissionDenied, 1),
        (refusal(400), errors.Rejected, 1),
        (refusal(404, "The resource 'projects/typo' was not found"), errors.NoProject, 1),
        (refusal(503), errors.Unavailable, TRIES),
        ((404, "<html><style>p{}</style>Not on this proxy</html>"), errors.Unavailable, TRIES),
        (None, errors.Unavailable, TRIES),
    ],
    ids=["403", "400", "no project", "503", "a stranger's 404", "hang-up"],
)
def test_nothing_else_means_absent_and_only_passing_faults_are_retried(
    cloud, script, look, reply, error, tries
):
    script.answer(reply)

    with pytest.raises(error):
        look(cloud)

    assert len(script.seen) == tries


@each_look
def test_a_timeout_does_not_mean_absent_and_is_not_waited_out_five_times(
    cloud, clock, monkeypatch, look
):
    def time_out(adapter, request, timeout, **_):
        clock.now += timeout
        raise requests.ReadTimeout

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", time_out)
    start = clock.now

    with pytest.raises(errors.Unavailable, match="timed out after 30 seconds"):
        look(cloud)

    assert clock.now - start < 3 * TIMEOUT


@pytest.mark.parametrize("name", ["node", "node delete", "instance", "bucket", "objects"])
def test_a_log_in_page_in_place_of_json_is_no_answer(cloud, script, name):
    script.answer("<html>Welcome to the hotel</html>")

    with pytest.raises(errors.Unavailable, match="not in the API's format"):
        LOOKS[name](cloud)


def test_a_missing_object_is_known_from_bare_text(cloud, script):
    script.answer((404, "No such object: shelf/a"))

    assert LOOKS["object"](cloud) is None


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_fault_is_waited_out_with_growing_pauses(cloud, script, clock, status):
    script.answer(*[refusal(status)] * 3, {"defaultServiceAccount": "hosts@example.com"})

    assert cloud.compute.default_service_account() == "hosts@example.com"
    assert len(clock.naps) == 3
    assert clock.naps == sorted(clock.naps)


@each_api
@pytest.mark.parametrize("reply", [None, refusal(500), refusal(504)], ids=str)
def test_a_create_is_not_repeated_after_an_unclear_answer(cloud, script, spec, api, reply):
    script.answer(reply, {"name": "op"})

    with pytest.raises(errors.Unavailable) as raised:
        getattr(cloud, api).creation(spec(api))()

    assert type(raised.value) is errors.Unavailable
    assert len(script.seen) == 1


@each_api
def test_a_create_that_was_shed_is_sent_again(cloud, script, spec, api):
    script.answer(refusal(429), {"name": "op"})

    assert getattr(cloud, api).creation(spec(api))() == "op"


def test_every_request_has_a_timeout_and_every_page_is_read(
    simulated, sim, clock, spec, monkeypatch, tmp_path
):
    timeouts, send = set(), requests.adapters.HTTPAdapter.send

    def noting(adapter, request, **options):
        timeouts.add(options["timeout"])
        return send(adapter, request, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", noting)
    tpu, compute, storage, names = simulated.tpu, simulated.compute, simulated.storage, ["a", "b"]
    whole = (tpu.zones(), tpu.sizes("us-central1-a"), compute.zones())
    store = storage.store(Location("shelf-a"))
    for name in names:
        storage.create(f"shelf-{name}", "us-central1", {})
        store.write(name, b"data")
        for kind, api in (("tpu", tpu), ("compute", compute)):
            operation = api.creation(replace(spec(kind, name), metadata=GUEST_ATTRIBUTES))()
            clock.sleep(60)
            assert api.operation(ZONE, operation, "create").done
    sim.page_size = 1

    for api in (tpu, compute):
        assert [machine.name for machine in api.list().machines] == names
        assert not any(api.guest_attributes(ZONE, "a", "tpuctl"))
        assert api.get(ZONE, "a") and api.delete(ZONE, "a")
    assert [bucket.name for bucket in storage.list()] == ["shelf-a", "shelf-b"]
    assert [entry.path for entry in store.entries("")] == names
    sim.page_size = 9
    assert (tpu.zones(), tpu.sizes("us-central1-a"), compute.zones()) == whole
    storage.grant("shelf-a", f"serviceAccount:{compute.default_service_account()}", ROLE)
    store.download("a", tmp_path / "a")
    (tmp_path / "big").write_bytes(bytes(8 * 2**20 + 1))
    store.upload("big", tmp_path / "big")
    store.delete("a")
    storage.delete("shelf-b")
    assert storage.get("shelf-a") and store.read("b")
    # The TPU client takes off the time that it has spent itself.
    assert all(0 < timeout <= TIMEOUT for timeout in timeouts) and TIMEOUT in timeouts


def test_a_later_page_that_fails_fails_the_list(cloud, script):
    script.answer({"nextPageToken": "more"}, refusal(403))

    with pytest.raises(errors.PermissionDenied):
        cloud.tpu.list()


@each_api
def test_a_list_names_the_zones_that_did_not_answer(simulated, sim, api):
    sim.inject(Fault("unreachable", zone=ZONE, times=None))

    assert getattr(simulated, api).list().unreachable == (ZONE,)


def test_every_page_of_vms_is_asked_to_outlast_one_zones_outage(cloud, script):
    down = {"zones/us-east1-b": {"warning": {"code": "UNREACHABLE"}}}
    script.answer({"nextPageToken": "more"}, {"items": down})

    assert cloud.compute.list("tpuctl-cluster").unreachable == ("us-east1-b",)
    assert [seen.query["returnPartialSuccess"] for seen in script.seen] == ["true", "true"]
    assert script.seen[1].query["filter"] == "labels.tpuctl-cluster:*"


def test_a_download_that_is_cut_short_is_tried_again(cloud, script):
    headers = {
        "x-goog-generation": "7",
        "x-goog-stored-content-length": "4",
        "x-goog-hash": "crc32c=rth90Q==",
    }
    script.answer(Response(200, headers, b"da"), Response(200, headers, b"data"))

    assert LOOKS["object"](cloud).data == b"data"


def test_a_proxy_variable_leaves_a_loopback_endpoint_alone(cloud, script, spec, always_proxied):
    script.answer(refusal(404))

    assert [look(cloud) for look in LOOKS.values()] == [None] * len(LOOKS)
    script.answer({"name": "op"})
    assert cloud.compute.creation(spec("compute"))() == "op"


def test_other_endpoints_go_through_the_proxy_with_their_token(
    remote, script, monkeypatch, tmp_path
):
    (tmp_path / "netrc").write_text("default login anonymous password me")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", script.url)
    script.answer(refusal(404))

    assert [look(remote) for look in LOOKS.values()] == [None] * len(LOOKS)
    assert {seen.headers["authorization"] for seen in script.seen} == {"Bearer token"}


def test_a_dead_proxy_is_named(remote):
    with pytest.raises(errors.Unavailable, match="Could not use the proxy"):
        LOOKS["node"](remote)
