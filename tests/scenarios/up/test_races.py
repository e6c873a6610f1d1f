"""Two people, or two terminals. `pause_before` lets a second command overtake the first."""

import json
import shutil
from functools import partial

import pytest

from support.stage import UP_SMALL
from support.sweeps.invariants import assert_no_duplicates
from tpuctl import errors
from tpuctl.protocol.bucket.store import Location

pytestmark = pytest.mark.slow

EUROPE = "up -n bert --zone europe-west4-a --size v2-8 --spot"


@pytest.mark.parametrize("moment", ["buckets.insert", "lease.json", "cluster.json", "nodes.create"])
@pytest.mark.parametrize("rival", [UP_SMALL, EUROPE], ids=["same region", "another region"])
def test_two_ups_never_make_two_slices(tpuctl, rival, moment):
    laptop, results = {"TPUCTL_HOME": str(tpuctl.root / "second")}, []
    tpuctl.pause_before(moment, lambda: results.append(tpuctl(rival, **laptop)))

    results.append(tpuctl(UP_SMALL))

    assert len(results) == 2 and 0 in [result.code for result in results]
    assert assert_no_duplicates(tpuctl) == 1
    assert (len(tpuctl.nodes), len(tpuctl.instances), len(tpuctl.buckets)) == (1, 1, 1)
    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_a_record_is_trusted_although_a_rival_briefly_had_the_new_bucket(tpuctl):
    # The rival's limit runs out while it waits for the lease, so it ends its own cluster.
    rival = partial(tpuctl, f"{UP_SMALL} --ttl 40s", TPUCTL_HOME=str(tpuctl.root / "second"))
    tpuctl.pause_before("cluster.json", rival)
    tpuctl.ok(UP_SMALL)

    tpuctl.ok(UP_SMALL)
    assert len(tpuctl.nodes) == 1


@pytest.mark.parametrize("moment", ["cluster.json", "nodes.create", "instances.insert"])
def test_nothing_comes_back_when_a_paused_up_wakes_after_down(tpuctl, moment):
    tpuctl.pause_before(moment, lambda: tpuctl.ok("down -n bert"))

    assert tpuctl(UP_SMALL).code != 0

    assert tpuctl.everything == []


@pytest.mark.parametrize("delay", range(0, 16, 2))
def test_down_against_a_recovery_leaves_nothing_to_come_back(tpuctl, delay):
    tpuctl.ok(UP_SMALL)
    tpuctl.sim.latencies["nodes.create"] = 5
    tpuctl.ok("run -d -- train steps=1000")
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.wait(delay)

    tpuctl.ok("down -y")

    assert tpuctl.everything == [] and assert_no_duplicates(tpuctl) == 1
    tpuctl.wait(200)
    assert tpuctl.everything == []


def test_down_waits_for_a_create_that_commits_after_it_first_looked(tpuctl):
    fault = tpuctl.fault("late-commit", "nodes.create", delay=45)
    tpuctl.kill_after("nodes.create", UP_SMALL)

    tpuctl.ok("down")

    assert fault.fired and tpuctl.changes("nodes.create", "creating")
    assert tpuctl.everything == []


def test_a_create_that_lands_later_than_anyone_waits_deletes_itself(tpuctl):
    tpuctl.fault("late-commit", "nodes.create", delay=300)
    tpuctl.kill_after("nodes.create", UP_SMALL)
    tpuctl.ok("down")

    tpuctl.until(lambda: tpuctl.nodes)
    tpuctl.wait(90)

    assert tpuctl.everything == []


def test_up_takes_over_from_a_dead_lease_holder(tpuctl):
    tpuctl.kill_after("cluster.json", UP_SMALL)

    result = tpuctl.ok(UP_SMALL)

    assert len(tpuctl.changes("nodes.create", "creating")) == 1
    assert "waiting for" in result.err and not tpuctl.has("lease.json")


def test_a_namesake_that_is_not_ours_is_never_deleted(tpuctl):
    tpuctl.kill_after("cluster.json", UP_SMALL)
    name = tpuctl.record.resource("tpu").name
    tpuctl.add_unowned_node(name)

    tpuctl.ok(UP_SMALL)
    tpuctl.ok("down")

    assert tpuctl.everything == [name]


@pytest.mark.parametrize("own_bucket", [True, False])
@pytest.mark.parametrize("damage", ["deleted", "corrupt", "a file"])
def test_the_laptops_state_is_not_needed(tpuctl, damage, own_bucket):
    if not own_bucket:
        tpuctl.storage().create("my-data", "us-central1", {})
    tpuctl.ok(UP_SMALL + ("" if own_bucket else " --bucket my-data"))
    tpuctl.ok("run -- train")
    home = tpuctl.root / "home"
    for file in home.rglob("*.json"):
        file.write_bytes(b"\x00{")
    if damage != "corrupt":
        shutil.rmtree(home)
    if damage == "a file":
        home.touch()

    assert [cluster["name"] for cluster in tpuctl.ok("ls --json").json] == ["bert"]
    assert tpuctl.ok("status --json").json["state"] == "ready"
    assert "step 3" in tpuctl.ok("logs").out
    tpuctl.ok("down")
    assert tpuctl.hardware == []
    assert bool(tpuctl.objects) == (damage == "a file")


@pytest.mark.parametrize("line", [UP_SMALL, "down", "run -- train", "extend --ttl 1h", "status"])
def test_a_record_of_a_newer_format_is_refused_by_name(tpuctl, line):
    bucket = tpuctl.ok(f"{UP_SMALL} --json").json["bucket"]
    tpuctl.wait(2)
    newer = json.loads(tpuctl.sim.read_object(bucket, "cluster.json")) | {"format": 99}
    tpuctl.storage().store(Location(bucket)).write("cluster.json", json.dumps(newer).encode())

    with tpuctl.unchanged():
        result = tpuctl(line)
    tpuctl.wait(120)

    assert result.code == 1 and f"gs://{bucket}/cluster.json has format 99" in result.err
    assert len(tpuctl.hardware) == 3


def test_an_interrupted_up_spares_a_slice_on_which_a_run_has_begun(tpuctl):
    def second_terminal():
        tpuctl.ok("run -d -- train steps=100")
        raise KeyboardInterrupt

    tpuctl.sim.latencies["instances.insert"] = 30
    tpuctl.after(10, second_terminal)

    result = tpuctl(UP_SMALL)

    assert result.code == 130 and "A run has started" in result.err
    assert tpuctl.instances == [] and tpuctl.finish().state == "succeeded"


def test_a_run_whose_slice_is_lost_during_the_upload_says_so(tpuctl):
    def meanwhile():
        tpuctl.sim.preempt(tpuctl.node)
        tpuctl.wait(20)

    tpuctl.ok(UP_SMALL)
    tpuctl.pause_before("queue/", meanwhile)

    result = tpuctl("run -d -- train")

    assert result.code == 1 and "was preempted" in result.err
    assert tpuctl.run().state == "cancelled"


def test_an_attached_run_ends_cleanly_when_another_terminal_takes_the_cluster_down(tpuctl):
    tpuctl.ok(UP_SMALL)
    client = tpuctl.client()
    run = client.cluster().run(args=["train", "steps=100"])
    tpuctl.wait(5)
    tpuctl.ok("down -y")

    assert run.wait().state == "cancelled"
    with pytest.raises(errors.NoCluster, match="deleted with its cluster's bucket"):
        run.fetch()
    assert tpuctl.everything == []


def test_an_attached_command_keeps_the_runs_exit_code_when_the_bucket_goes(tpuctl):
    tpuctl.ok(UP_SMALL)
    down = partial(tpuctl.clock.meanwhile, 0, lambda: tpuctl.ok("down -y"))
    tpuctl.when(lambda: tpuctl.has("runs/*/logs/*"), down)

    result = tpuctl("run --json -- train steps=100")

    assert result.json["state"] == "cancelled" and result.json["outputs"] is None
    assert result.code == result.json["exit_code"] and tpuctl.everything == []


@pytest.mark.parametrize("other", ["down -y", "delete-tpu -y"])
def test_a_paused_recovery_by_up_removes_what_it_sent_too_late(tpuctl, other):
    tpuctl.ok(UP_SMALL)
    tpuctl.hosts.controller_hung = True
    tpuctl.ok("run -d -- train steps=100")
    tpuctl.sim.vanish(tpuctl.node)
    tpuctl.pause_before("nodes.create", lambda: tpuctl.ok(other))

    assert tpuctl(UP_SMALL).code == 1

    assert len(tpuctl.changes("nodes.create", "creating")) == 2 and tpuctl.nodes == []
