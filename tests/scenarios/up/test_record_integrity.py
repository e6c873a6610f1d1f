"""A job can rewrite the bucket. What it writes must gain it nothing from the user's credentials."""

import json
from dataclasses import replace

import pytest

from support.stage import ME, UP_SMALL, Stage
from tpuctl.cloud.models import CreateRequest
from tpuctl.errors import Conflict, PermissionDenied
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import Location, read_record, update_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import CONFIG_KEY
from tpuctl.protocol.machine_spec import DataDisk, MachineSettings
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources import checksums
from tpuctl.sim.server import HttpServer
from tpuctl.sim.wire import Response

ZONE = "us-central1-b"
WEAK, ADMIN = (f"{name}@sim-project.iam.gserviceaccount.com" for name in ("trainer", "deployer"))
UP = f"{UP_SMALL} --tpu-only --service-account {WEAK}"
UNTRUSTED = "cannot be trusted"

pytestmark = pytest.mark.slow


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        stage.sim.setup.add_service_account(ADMIN, ["roles/editor"])
        stage.hosts_token = stage.sim.add_user(WEAK, ["roles/tpu.admin"])
        yield stage


def as_job(tpuctl):
    return tpuctl.session(CLOUDSDK_AUTH_ACCESS_TOKEN=tpuctl.hosts_token).cloud


def place(tpuctl, name="bert"):
    own = (b["name"] for b in tpuctl.buckets if b["name"].startswith(f"tpuctl-{name}-"))
    return next(map(Location, own), Location("shared", f"tpuctl/{name}/"))


def record_of(tpuctl, name="bert"):
    return read_record(tpuctl.storage().store(place(tpuctl, name)), ClusterRecord, paths.CLUSTER)


def rewrite(tpuctl, change):
    tpuctl.wait(2)
    update_record(as_job(tpuctl).storage.store(place(tpuctl)), ClusterRecord, paths.CLUSTER, change)


def as_admin(record):
    return replace(record, service_account=ADMIN)


def with_slice(**changes):
    return lambda record: record.with_spec(replace(record.spec("tpu"), **changes))


def second_laptop(tpuctl):
    return {"TPUCTL_HOME": str(tpuctl.root / "second")}


def creates(tpuctl):
    return tpuctl.sim.calls["nodes.create"] + tpuctl.sim.calls["instances.insert"]


def lose_slice(tpuctl):
    tpuctl.sim.preempt(tpuctl.slice)
    tpuctl.wait(4)


@pytest.mark.parametrize("where", ["", "--bucket shared"], ids=["own bucket", "user's bucket"])
@pytest.mark.parametrize("line", ["up -n bert --tpu-only", "logs -f -n bert"])
@pytest.mark.parametrize("changed", [True, False], ids=["changed", "unchanged"])
def test_a_second_laptop_replaces_a_slice_only_as_it_was_asked_for(tpuctl, where, line, changed):
    tpuctl.storage().create("shared", "us-central1", {})
    tpuctl.ok(f"{UP} {where}")
    tpuctl.ok("run -d -- train steps=30")
    rewrite(tpuctl, as_admin if changed else lambda record: record)
    lose_slice(tpuctl)

    result = tpuctl(line, **second_laptop(tpuctl))

    assert (result.code, creates(tpuctl)) == ((4, 1) if changed else (0, 2)), result.err
    assert (UNTRUSTED in result.err) == changed
    tpuctl.ok("down -n bert --purge -y")
    assert tpuctl.everything == ["shared"] and "labels" not in tpuctl.buckets[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda record: replace(record, settings=MachineSettings(tags=("database",))),
        lambda record: replace(record, project="another"),
        lambda record: record.with_resource(replace(record.resources[0], provisioner="queued")),
        with_slice(machine="v2-32"),
        with_slice(disks=(DataDisk("payroll", True),)),
    ],
    ids=["tags", "project", "provisioner", "size", "disk"],
)
def test_nothing_else_of_a_machine_can_be_chosen(tpuctl, change):
    tpuctl.ok(UP)
    lose_slice(tpuctl)
    rewrite(tpuctl, change)

    result = tpuctl("up -n bert --tpu-only")

    assert (result.code, creates(tpuctl)) == (4, 1) and UNTRUSTED in result.err


def test_nor_can_the_slice_that_up_asks_for_again(tpuctl):
    tpuctl.ok(UP.replace("--tpu-only", "--idle off"))
    tpuctl.ok("delete-tpu")
    former = replace(tpuctl.record.status("tpu").former, disks=(DataDisk("payroll", True),))
    rewrite(tpuctl, lambda record: record.with_status("tpu", former=former))

    assert UNTRUSTED in tpuctl("up -n bert").err and tpuctl.nodes == []


def test_a_change_while_up_runs_is_caught(tpuctl):
    tpuctl.ok(UP)
    lose_slice(tpuctl)
    tpuctl.when(lambda: not tpuctl.nodes, lambda: rewrite(tpuctl, as_admin))
    tpuctl.sim.latencies["nodes.delete"] = 6

    assert UNTRUSTED in tpuctl(UP).err and creates(tpuctl) == 1


@pytest.mark.parametrize("flags", ["--secret TOKEN", "--data gs://private/x"])
def test_run_grants_nothing_to_an_account_that_a_job_named(tpuctl, flags):
    stranger = tpuctl.sim.setup.add_service_account("stranger")
    tpuctl.storage().create("private", "us-central1", {})
    tpuctl.ok(UP)
    rewrite(tpuctl, lambda record: replace(record, service_account=stranger))

    with tpuctl.unchanged():
        result = tpuctl(f"run -d -y {flags} -- train", TOKEN="a long value")

    assert result.code == 4 and UNTRUSTED in result.err


def test_run_asks_no_package_index_that_a_job_named(tpuctl):
    tpuctl.ok(UP)
    settings = MachineSettings(pip_index_url="http://127.0.0.1:9/simple")
    rewrite(tpuctl, lambda record: replace(record, settings=settings))

    assert UNTRUSTED in tpuctl("run -d -- train").err


def test_hosts_may_read_the_bucket_s_metadata_as_orbax_does_but_not_label_it(tpuctl):
    tpuctl.ok(UP)
    assert as_job(tpuctl).storage.get(place(tpuctl).bucket)
    forged = checksums.of_record(as_admin(tpuctl.record), place(tpuctl))

    with pytest.raises(PermissionDenied):
        as_job(tpuctl).storage.label(place(tpuctl).bucket, forged)


@pytest.mark.parametrize("down", ["down", None])
def test_an_earlier_cluster_s_record_cannot_be_replayed(tpuctl, down):
    tpuctl.ok(f"{UP.replace(WEAK, ADMIN)} --ttl 1m")
    tpuctl.ok("run -- train")
    earlier = tpuctl.record
    tpuctl.ok(down) if down else tpuctl.until(lambda: not tpuctl.hardware)
    tpuctl.ok(UP)
    rewrite(tpuctl, lambda _: replace(earlier, resources=(), limits=tpuctl.record.limits))

    assert UNTRUSTED in tpuctl("up -n bert --tpu-only").err and creates(tpuctl) == 2


def test_an_earlier_cluster_s_account_loses_a_kept_bucket(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok("run -- train")
    tpuctl.ok("down")

    tpuctl.ok(UP.replace(WEAK, ADMIN))

    with pytest.raises(PermissionDenied):
        as_job(tpuctl).storage.store(place(tpuctl)).write(paths.request(2), b"{}")


def test_a_machine_cannot_lead_up_to_another_project_s_bucket(tpuctl):
    tpuctl.storage().create("shared", "us-central1", {})
    tpuctl.ok(f"{UP} --bucket shared")
    lose_slice(tpuctl)

    def as_another_project_s(request, serve):
        listing = request.method == "GET" and request.target.startswith("/storage/v1/b?")
        return replace(serve(request), body=b"{}") if listing else serve(request)

    tpuctl.traps["user"] = as_another_project_s

    assert UNTRUSTED in tpuctl("up -n bert --tpu-only", **second_laptop(tpuctl)).err
    tpuctl.ok("up -n bert --tpu-only --bucket shared", **second_laptop(tpuctl))


def test_a_bucket_that_cannot_be_labelled_serves_the_laptop_that_made_the_cluster(tpuctl):
    tpuctl.storage().create("shared", "us-central1", {})
    tpuctl.fault("error", "buckets.patch", status=403, times=None)
    assert "Only this computer" in tpuctl.ok(f"{UP} --bucket shared").err
    lose_slice(tpuctl)

    assert UNTRUSTED in tpuctl(UP, **second_laptop(tpuctl)).err
    tpuctl.ok(UP)

    rewrite(tpuctl, as_admin)
    assert UNTRUSTED in tpuctl("up -n bert --tpu-only").err


@pytest.mark.parametrize("whole", [True, False])
def test_down_cannot_be_turned_on_another_cluster(tpuctl, whole):
    tpuctl.ok(UP.replace("bert", "other").replace(WEAK, ADMIN))
    tpuctl.ok(UP)
    other = record_of(tpuctl, "other")
    rewrite(tpuctl, lambda record: other if whole else replace(other, name=record.name))

    tpuctl.ok("down -n bert -y")

    assert tpuctl.slices == [other.resources[0].name]


def test_down_cannot_be_turned_on_a_folder_of_the_user_s(tpuctl):
    tpuctl.ok(UP)
    node, spec = tpuctl.nodes[0], tpuctl.record.spec("tpu")
    tpuctl.storage().create("shared", "us-central1", {})
    data = tpuctl.storage().store(Location("shared", "imagenet/"))
    data.write("shard", b"1")
    config = json.loads(node["metadata"][CONFIG_KEY])
    config |= {"resource": "decoy", "location": {"bucket": "shared", "prefix": "imagenet/"}}
    tpuctl.hosts.broken.add(("tpu", 0))
    marks = (node["labels"], {CONFIG_KEY: json.dumps(config)})
    request = CreateRequest("decoy", ZONE, replace(spec, machine="v2-8"), WEAK, *marks)
    tpuctl.session().cloud.tpu.creation(request)()
    tpuctl.wait(2)

    tpuctl.ok("down -n bert --purge -y")

    assert data.read("shard") and tpuctl.hardware == []


def test_a_job_cannot_pass_its_cluster_off_as_another_person_s(tpuctl):
    tpuctl.ok(UP, **tpuctl.colleague())
    rewrite(tpuctl, lambda record: replace(record, owner=ME.replace("@", "_").replace(".", "-")))

    assert "You have no cluster" in tpuctl("run -d -- train").err


def test_the_laptop_posts_to_no_url_that_a_job_wrote(tpuctl):
    posts = []
    hook = HttpServer(lambda request: posts.append(request) or Response(200))
    try:
        tpuctl.ok(UP)
        tpuctl.sim.power_off(tpuctl.node)
        rewrite(tpuctl, lambda record: replace(record, notify=hook.url))
        tpuctl.ok("down -y --purge")
    finally:
        hook.close()

    assert posts == []


def test_a_run_s_id_cannot_lead_out_of_the_laptop_s_folders(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok("run -- train")
    store, target = as_job(tpuctl).storage.store(place(tpuctl)), tpuctl.root / "elsewhere"
    store.write(paths.request(1), encode(replace(RunStore(store).request(1), id=str(target))))

    tpuctl("fetch 1")
    tpuctl.ok("down --purge -y")

    assert not list(tpuctl.root.glob("elsewhere*")) and tpuctl.everything == []


def test_a_name_cannot_reach_the_ssh_configuration(tpuctl):
    tpuctl.ok(UP)
    rewrite(tpuctl, lambda record: replace(record, name="bert\n  LocalCommand true"))

    result = tpuctl("ssh --config -n bert")

    assert "is damaged" in result.err and result.out == ""


def test_the_last_slice_can_be_had_again_after_another_size_was_refused(tpuctl):
    tpuctl.ok(UP.replace("--tpu-only", "--idle off"))
    tpuctl.ok("delete-tpu")
    tpuctl.fault("stockout", "nodes.create")
    assert tpuctl(f"up -n bert --size v3-8 --zone {ZONE}").code == 3

    tpuctl.ok("up -n bert")

    assert tpuctl.nodes[0]["acceleratorType"] == "v2-8"


def test_an_up_that_lost_the_name_leaves_the_winner_s_hosts_their_bucket(tpuctl):
    options = {"name": "bert", "size": "v2-8", "zone": ZONE, "tpu_only": True}
    late = tpuctl.client(**second_laptop(tpuctl)).plan_up(**options, service_account=ADMIN)
    tpuctl.ok(UP)

    with pytest.raises(Conflict):
        late.apply(yes=True)

    tpuctl.wait(2)
    assert as_job(tpuctl).storage.store(place(tpuctl)).read(paths.CLUSTER)
    assert record_of(tpuctl).tombstone is None


def test_a_label_that_meets_a_colleague_s_is_sent_again(tpuctl):
    tpuctl.storage().create("shared", "us-central1", {})
    clash = tpuctl.fault("error", "buckets.patch", status=409)

    tpuctl.ok(f"{UP} --bucket shared")

    assert clash.fired and tpuctl.buckets[0]["labels"]


@pytest.mark.parametrize("status", [409, 503])
def test_an_old_checksum_that_cannot_be_removed_does_not_cost_the_slice(tpuctl, status):
    tpuctl.ok(f"{UP} --ttl 1m")
    tpuctl.ok("run -- train")
    tpuctl.until(lambda: not tpuctl.hardware)
    patches = tpuctl.sim.calls["buckets.patch"]
    tpuctl.when(
        lambda: tpuctl.sim.calls["buckets.patch"] > patches,
        lambda: tpuctl.fault("error", "buckets.patch", status=status, times=None),
    )

    assert "old checksums" in tpuctl.ok(UP).err and len(tpuctl.nodes) == 1


def test_one_refused_read_of_the_checksums_does_not_strand_a_run(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok("run -d -- train steps=30")
    run = tpuctl.client().cluster("bert").find_run()
    lose_slice(tpuctl)
    tpuctl.ok("status")
    rewrite(tpuctl, lambda record: replace(record, resources=()))
    refusal = tpuctl.fault("error", "buckets.list", status=403)

    assert run.wait().state == "succeeded" and refusal.fired
