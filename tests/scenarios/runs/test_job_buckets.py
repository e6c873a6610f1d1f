import contextlib
from types import SimpleNamespace

import pytest

from support.stage import UP_SMALL
from tpuctl.agent.gcp.http import Api, Reply
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.run import iam_wait
from tpuctl.cluster.buckets.check import check, locate
from tpuctl.errors import BadInput, NeedsConsent, PermissionDenied
from tpuctl.jobspec.buckets.uses import READ, BucketUse
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources.bucket import READER_ROLE
from tpuctl.sim.wire import Request

HOSTS = "trainer@sim-project.iam.gserviceaccount.com"
WHERE = "-n bert --zone us-central1-b --size v2-8 --tpu-only --service-account trainer"


@pytest.fixture
def hosts(tpuctl):
    """The hosts' own way into a bucket of the user's, as an account with no role on buckets."""
    token = tpuctl.sim.add_user(HOSTS, ["roles/tpu.admin"])
    tpuctl.storage().create("my-data", "us-central1", {})
    tpuctl.storage().store(Location("my-data")).write("a", b"1")
    tpuctl.wait(2)
    return tpuctl.session(CLOUDSDK_AUTH_ACCESS_TOKEN=token).cloud.storage.store(Location("my-data"))


@pytest.fixture
def up(tpuctl, hosts):
    tpuctl.ok(f"up {WHERE}")
    return tpuctl


def test_launch_spends_nothing_until_the_grant_is_agreed_and_then_gives_only_reading(tpuctl, hosts):
    line = f"launch {WHERE} -d --data gs://my-data/digits"
    with tpuctl.unchanged():
        refused = tpuctl(f"{line} -- train")
        (planned,) = tpuctl.ok(f"{line} -y --dry-run --json -- train").json["grants"]

    assert refused.code == 2 and "cannot read gs://my-data (the job's data)" in refused.err
    assert (planned["account"], planned["roles"]) == (HOSTS, ["roles/storage.objectViewer"])

    assert f"Granted {HOSTS} roles/storage.objectViewer" in tpuctl.ok(f"{line} -y -- train").err
    assert hosts.read("a").data == b"1"
    with pytest.raises(PermissionDenied):
        hosts.write("b", b"2")


def test_a_job_that_writes_gets_to_and_is_asked_only_once(up, hosts):
    cluster, words = up.client().cluster("bert"), ["train", "--output", "gs://my-data/out"]
    with up.unchanged(), pytest.raises(NeedsConsent, match="objectUser"):
        cluster.run(None, words)

    cluster.run(None, words, yes=True)
    up.wait(2)

    hosts.write("b", b"2")
    assert cluster.plan_run(None, words).needs_consent == ()
    own = next(bucket["name"] for bucket in up.buckets if bucket["name"] != "my-data")
    request = RunStore(up.storage().store(Location(own))).request(1)
    assert "storage.objects.create" in request.granted["my-data"]


@pytest.mark.parametrize("role", ["roles/editor", "roles/storage.objectViewer"])
def test_a_role_on_the_project_is_enough(tpuctl, hosts, role):
    tpuctl.sim.add_user(HOSTS, ["roles/tpu.admin", role])

    plan = tpuctl.ok(f"launch {WHERE} --dry-run --json -- train gs://my-data")

    assert plan.json["grants"] == [] and "my-data" not in plan.err
    assert hosts.read("a")


def test_a_missing_bucket_is_named_unless_the_job_makes_it(tpuctl):
    line = f"{UP_SMALL.replace('up', 'launch')} --dry-run"

    result = tpuctl(f"{line} -- train --data gs://my-dtaa/x")

    assert result.code == 2 and "no bucket named my-dtaa (the job's arguments)" in result.err
    assert "my-new" not in tpuctl.ok(f"{line} -- gsutil mb gs://my-new").err


@pytest.mark.parametrize(
    ("files", "job", "place"),
    [
        ({"train.py": 'print(1)\nDATA = "gs://far-eu/x"'}, "train.py", "train.py, line 2"),
        ({"go.sh": "train --data gs://far-eu/x"}, "go.sh", "go.sh, line 1"),
        ({"job.yaml": "envs: {B: far-eu}\nrun: cat gs://$B/x"}, ".", "the job's `run`"),
        ({"vars": "D=gs://far-eu"}, "--env-file vars -- train", "the variable D"),
    ],
)
def test_a_far_bucket_stops_a_launch_wherever_it_is_named(tpuctl, files, job, place):
    tpuctl.storage().create("far-eu", "europe-west4", {})
    for name, text in files.items():
        (tpuctl.folder / name).write_text(text)

    with tpuctl.unchanged():
        result = tpuctl(f"{UP_SMALL.replace('up', 'launch')} -y {job}")

    assert result.code == 2 and "far-eu is in europe-west4" in result.err and place in result.err


def test_someone_who_may_only_list_a_bucket_still_learns_where_it_is(tpuctl):
    tpuctl.storage().create("far-eu", "europe-west4", {})
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    ann = tpuctl.colleague(roles=["roles/tpu.admin", "roles/storage.objectAdmin", "roles/browser"])
    cloud = tpuctl.session(**ann).cloud

    with pytest.raises(PermissionDenied):
        cloud.storage.get("far-eu")
    assert cloud.storage.layout("far-eu").regions == ("europe-west4",)


@pytest.mark.parametrize("public", [True, False])
def test_a_stranger_s_far_bucket_may_be_read_if_it_is_public(tpuctl, public):
    bucket = {"name": "vocabs", "location": "europe-west4"}
    tpuctl.storage().api.send("create", "POST", "b", bucket, {"project": "sim-project"})
    tpuctl.wait(2)
    ann = tpuctl.colleague(roles=["roles/tpu.admin", "roles/browser"])
    tpuctl.storage().grant("vocabs", "allUsers" if public else "allAuthenticatedUsers", READER_ROLE)
    tpuctl.wait(2)
    session = tpuctl.session(**ann)
    located = locate(session, [BucketUse("vocabs", "the job's `setup`", "job", READ)], "")

    with contextlib.nullcontext() if public else pytest.raises(BadInput, match="europe-west4"):
        (warning,) = check(session, located, HOSTS, "us-central1", allow_egress=False).warnings
        assert "owner pays for egress" in warning


@pytest.mark.parametrize("command", ["run -d", f"launch {WHERE} -d -y"])
def test_a_job_can_go_without_the_grant_but_not_without_the_region_check(up, hosts, command):
    up.storage().create("far-eu", "europe-west4", {})
    line = f"{command} --skip-access-check -- train gs://my-data gs://made-later"

    assert "far-eu is in europe-west4" in up(f"{line} gs://far-eu").err
    up.ok(line)

    up.wait(2)
    with pytest.raises(PermissionDenied):
        hosts.read("a")


def test_a_host_waits_until_its_new_grant_works(tpuctl, hosts):
    token = tpuctl.sim.add_user(HOSTS, [])
    tpuctl.sim.latencies["iam.grant"] = 90
    tpuctl.storage().grant("my-data", f"serviceAccount:{HOSTS}", "roles/storage.objectViewer")

    def send(method, url, headers, body):
        lowered = {name.lower(): value for name, value in headers.items()}
        reply = tpuctl.sim.handle(Request(method, url, lowered, body))
        return Reply(reply.status, {}, reply.body)

    tokens = SimpleNamespace(token=lambda fresh: token)
    own, said = Bucket(Api(send, tokens, tpuctl.clock), "", Location("own")), []
    wanted = {"my-data": ("storage.objects.get", "storage.objects.list")}
    iam_wait.wait(own, wanted, tpuctl.clock, cancelled=lambda: False, say=said.append)

    assert hosts.read("a") and len(said) == 1
