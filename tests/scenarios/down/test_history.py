import gzip

import pytest

from support.stage import UP_SMALL, steps
from support.sweeps.traps import Kill
from tpuctl import compare, errors
from tpuctl.cluster.history import metric_files, save
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.runs import logs

pytestmark = pytest.mark.slow

LAUNCH = UP_SMALL.replace("up", "launch", 1)


def ids(tpuctl, flags=""):
    return [run["id"] for run in tpuctl.ok(f"runs --json {flags}").json]


def archives(tpuctl):
    return sorted((tpuctl.root / "home/history").rglob("*.sqlite"))


def store_of(tpuctl):
    return tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))


def run_with_metrics(tpuctl, text=b'{"loss": 0.25}'):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train")
    tpuctl.wait(15)
    store_of(tpuctl).write("runs/000001/checkpoints/shared/metrics.json", text)


def test_runs_and_logs_read_the_same_once_the_bucket_is_gone(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=40 checkpoint=5")
    tpuctl.until(lambda: tpuctl.has("runs/*/logs/*"))
    tpuctl.sim.preempt(tpuctl.node)
    assert tpuctl.finish().attempts == 2
    lines = ("runs --json", "logs --json", "logs 1 -n bert --tail 2 --json", "logs -f --json")
    before = [tpuctl.ok(line).json for line in lines]

    tpuctl.ok("down --purge -y")

    assert tpuctl.everything == []
    with tpuctl.unchanged():
        assert [tpuctl.ok(line).json for line in lines] == before
    (archive,) = archives(tpuctl)
    assert b"step 1" not in archive.read_bytes(), "the log is stored once"
    assert archive.stat().st_mode & 0o077 == archive.parent.stat().st_mode & 0o077 == 0


def test_every_launch_is_listed_and_a_number_means_the_latest(tpuctl):
    first = tpuctl.ok(f"{LAUNCH} --json -- train steps=2").json["id"]
    second = tpuctl.ok(f"{LAUNCH} --json -- train steps=4").json["id"]
    other = tpuctl.ok(f"{LAUNCH} -n gpt --json -- train steps=5").json["id"]

    assert tpuctl.everything == []
    assert ids(tpuctl, "-n bert") == [first, second]
    assert ids(tpuctl, "-n bert --last 1") == [second]
    assert ids(tpuctl) == [other]
    assert tpuctl.ok("logs 1 -n bert").out == steps(1, 4)
    assert tpuctl.ok(f"logs {first}").out == steps(1, 2)
    tpuctl.ok(UP_SMALL)
    third = tpuctl.ok("run --json -- train").json["id"]
    assert ids(tpuctl) == [first, second, third]
    assert tpuctl.ok(f"logs {other}").out == steps(1, 5)
    assert [run.id for run in tpuctl.client().cluster().runs()] == [third]


def test_the_copy_is_never_taken_for_a_cluster(tpuctl):
    tpuctl.ok(f"{LAUNCH} -- train")

    for line in ("status", "run -- train", "exec -- true", "extend --ttl 1h", "cancel", "rerun"):
        result = tpuctl(line)
        assert result.code != 0 and "You have no cluster" in result.err, line
    assert "deleted with its cluster" in tpuctl("fetch").err
    assert tpuctl.ok("ls --json").json == []
    gone = tpuctl.client().cluster(history=True)
    tpuctl.ok(UP_SMALL)
    calls = (gone.down, gone.status, gone.run, gone.find_run().fetch, lambda: gone.exec("true"))
    with tpuctl.unchanged(), gone:
        for call in calls:
            with pytest.raises(errors.NoCluster, match="deleted"):
                call()


def test_simulated_and_real_history_never_mix(tpuctl):
    tpuctl.ok(f"{LAUNCH} -- train")
    (archive,) = archives(tpuctl)
    assert archive.parts[-3] == "simulated"
    archive.parents[1].rename(archive.parents[2] / "real")

    assert "You have no cluster" in tpuctl("runs").err


def test_metrics_and_code_are_kept_but_no_secret(tpuctl):
    (tpuctl.folder / "job.yaml").write_text("run: train $@\n")
    tpuctl.ok(f"{UP_SMALL} --metadata password=hunter2")
    tpuctl.ok("run -d job.yaml -- loss=0.25")
    tpuctl.wait(15)
    store = store_of(tpuctl)
    store.write("runs/000001/checkpoints/shared/weights", b"hunter2")
    store.write(f"staged/secrets/{tpuctl.record.id}/TOKEN", b"hunter2")
    (code,) = store.entries("staged/code/")
    bundle = store.read(code.path).data

    tpuctl.ok("down --purge -y")

    assert tpuctl.ok("runs --json").json[0]["metrics"] == {"loss": 0.25}
    assert tpuctl.client().cluster(history=True)._store.read(code.path).data == bundle
    assert b"hunter2" not in archives(tpuctl)[0].read_bytes()


def test_a_run_is_shown_drawn_and_repeated_after_its_bucket_has_gone(tpuctl):
    (tpuctl.folder / "job.yaml").write_text("run: train $@\n")
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d job.yaml -- loss=0.25")
    tpuctl.wait(15)
    store_of(tpuctl).write("runs/000001/checkpoints/shared/log.csv", b"step,acc\n1,0.5\n2,0.75\n")
    lines = ("show --json", "metrics --json")
    before = [tpuctl.ok(line).json for line in lines]

    tpuctl.ok("down --purge -y")

    assert [tpuctl.ok(line).json for line in lines] == before and "0.75" in str(before[1])
    tpuctl.ok(UP_SMALL)
    assert tpuctl.ok("rerun 1 --json").json["metrics"] == {"loss": 0.25}


def test_what_is_over_the_limit_is_named(tpuctl, monkeypatch):
    monkeypatch.setattr(metric_files, "MAX_RUN_BYTES", 10)
    run_with_metrics(tpuctl)

    assert "some metric files of run 1" in tpuctl.ok("down --purge -y").err
    assert tpuctl.ok("logs").out == steps(1, 3)


def test_the_oldest_clusters_lose_their_files_and_keep_their_records(tpuctl, monkeypatch):
    monkeypatch.setattr(save, "MAX_TOTAL_BYTES", 1_500_000)
    for _ in range(2):
        run_with_metrics(tpuctl, b'{"loss": 0.25}'.ljust(10**6))
        tpuctl.ok("down --purge -y")

    assert sum(file.stat().st_size for file in archives(tpuctl)) < 1_500_000
    assert [run["metrics"] for run in tpuctl.ok("runs --json").json] == [{"loss": 0.25}] * 2
    assert archives(tpuctl)[0].stat().st_size < 10**5 < archives(tpuctl)[1].stat().st_size


def test_a_shortened_log_reads_as_its_file_does(tpuctl, monkeypatch):
    monkeypatch.setattr(logs, "SAVED_BYTES", 200)
    tpuctl.ok(f"{LAUNCH} -- train steps=60")

    (file,) = (tpuctl.root / "home/logs").rglob("worker-0.log")
    assert "left out" in file.read_text()
    assert tpuctl.ok("logs").out == file.read_text()


def test_a_failure_to_keep_history_leaves_nothing_billing(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train")
    (tpuctl.root / "home/history").write_text("")

    assert "Could not keep all the records" in tpuctl.ok("down").err
    assert tpuctl.everything == []


def test_a_damaged_copy_hides_no_other(tpuctl):
    first = tpuctl.ok(f"{LAUNCH} --json -- train").json["id"]
    tpuctl.ok(f"{LAUNCH} -- train")
    archives(tpuctl)[-1].write_bytes(b"x" * 5000)

    assert ids(tpuctl) == [first]
    assert archives(tpuctl)[-1].name in tpuctl.ok("runs").err


@pytest.mark.parametrize("folder", ["runs", "queue", "cluster.json"])
def test_a_down_that_is_killed_while_emptying_loses_nothing(tpuctl, folder):
    run_with_metrics(tpuctl)
    deleting = Kill(lambda r: r.method == "DELETE" and f"/o/{folder}" in r.target, after=True)

    assert tpuctl.kill("down --purge -y", deleting)
    tpuctl.ok("down --purge -y")

    (run,) = tpuctl.ok("runs --json").json
    assert (run["state"], run["metrics"]) == ("succeeded", {"loss": 0.25})
    assert tpuctl.ok("logs").out == steps(1, 3)


def test_a_listing_that_a_job_forged_does_not_stop_down(tpuctl):
    run_with_metrics(tpuctl)
    store = store_of(tpuctl)
    (listing, *_) = filter(lambda each: each.source, SavedRun(store, 1).newest.listings("outputs"))
    store.write(f"runs/000001/{listing.source}", gzip.compress(b'["a.csv", "file", 1, 0, 0, 7]\n'))

    assert "Could not keep all the records" in tpuctl.ok("down --purge -y").err
    assert tpuctl.everything == []
    assert tpuctl.ok("logs").out == steps(1, 3)


def test_a_sweep_is_still_ranked(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("sweep --grid loss=0.5,0.25 --minimize loss -- train loss={loss}")
    before = tpuctl.ok("sweeps 1 --json").json

    tpuctl.ok("down --purge -y")

    assert tpuctl.ok("sweeps 1 --json").json == before
    assert before["runs"][0]["score"] == 0.25
    tpuctl.ok(UP_SMALL)
    assert tpuctl.ok("sweeps 1 --json").json == before


def test_gc_keeps_the_history_of_a_cluster_that_deleted_itself(tpuctl):
    tpuctl.ok(f"{LAUNCH} -d -- train output=0")
    tpuctl.until(lambda: not tpuctl.hardware)
    tpuctl.wait(7200)
    total = tpuctl.ok("cost --json").json["total"]

    tpuctl.ok("gc --delete -y")

    assert tpuctl.everything == []
    assert tpuctl.ok("logs").out == steps(1, 3)
    assert tpuctl.ok("cost --json").json["total"] == pytest.approx(total, abs=0.001)


def test_a_cluster_in_the_users_own_bucket_has_a_history_too(tpuctl):
    tpuctl.storage().create("mine", "us-central1", {})
    total = tpuctl.ok(f"{LAUNCH} --bucket mine --json -- train").json["down"]["spend"]["total"]

    assert tpuctl.objects == []
    assert tpuctl.ok("logs").out == steps(1, 3)
    assert tpuctl.ok("cost --json").json["total"] == pytest.approx(total, abs=0.001)


def test_objects_from_before_down_answer_from_the_history(tpuctl):
    run_with_metrics(tpuctl)
    cluster = tpuctl.client().cluster()
    sweep = cluster.sweep(None, ["train", "loss={loss}"], grid={"loss": ["0.5"]}, minimize="loss")
    sweep.wait()
    run = cluster.find_run(1)

    def answers():
        printed = bytearray()
        return (
            (run.info(), run.wait(), run.details(), run.logs(lambda o: printed.extend(o.data))),
            printed,
            (cluster.runs(), cluster.find_run().id, cluster.metrics(1), compare(run, run)),
            (sweep.info(), cluster.find_sweep().info(), [each.id for each in cluster.sweeps()]),
        )

    before = answers()
    cluster.down(purge=True, yes=True)

    assert answers() == before and run.info().metrics == {"loss": 0.25}
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=500")
    with tpuctl.unchanged():
        assert answers() == before and run.cancel().state == "succeeded"
    with pytest.raises(errors.NoCluster, match="deleted"):
        run.fetch()
    assert tpuctl.client().cluster().rerun(run).details().rerun_of == run.id


def test_a_run_whose_bucket_a_colleague_deleted_says_so(tpuctl):
    run_with_metrics(tpuctl)
    run = tpuctl.client().cluster().find_run()
    tpuctl.ok("down -n bert --purge -y", **tpuctl.colleague())

    with pytest.raises(errors.NoCluster, match="only on the computer that deleted"):
        run.info()
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=500")
    with tpuctl.unchanged(), pytest.raises(errors.NoCluster, match=run.id):
        run.cancel()


def test_a_bucket_that_outlasts_its_copy_is_still_fetched_from(tpuctl):
    run_with_metrics(tpuctl)
    run = tpuctl.client().cluster().find_run()

    assert tpuctl.kill(
        "down --purge -y", Kill(lambda r: r.method == "DELETE" and "/o/runs" in r.target)
    )

    assert archives(tpuctl) and run.fetch().is_dir()


def test_the_hint_names_the_deleted_cluster_of_a_colleague(tpuctl):
    run_with_metrics(tpuctl)
    ann = tpuctl.colleague()
    tpuctl.ok("down -n bert --purge -y", **ann)

    assert "`tpuctl runs -n bert` lists" in tpuctl("runs", **ann).err


def test_runs_says_that_the_cluster_is_gone(tpuctl):
    run_with_metrics(tpuctl)
    assert "Cluster bert" not in tpuctl.ok("runs").err
    tpuctl.ok("down -y")
    assert "Cluster bert is down" in tpuctl.ok("runs").err
    tpuctl.ok("down --purge -y")
    assert "Cluster bert has been deleted" in tpuctl.ok("runs").err


def test_runs_of_two_deleted_clusters_are_compared_without_their_steps(tpuctl):
    for loss in (b"0.5", b"0.25"):
        (tpuctl.folder / "job.yaml").write_text(f"run: train # {loss}\n")
        tpuctl.ok(UP_SMALL)
        tpuctl.ok("run -d job.yaml")
        tpuctl.wait(15)
        log = b"step,epoch,loss\n1,1,9\n2,1,%s\n" % loss
        store_of(tpuctl).write("runs/000001/checkpoints/shared/log.csv", log)
        tpuctl.ok("down --purge -y")

    found = tpuctl.ok(f"compare {' '.join(ids(tpuctl))} --json").json

    assert found["metrics"] == {"loss": [0.5, 0.25]}
    assert "job.yaml" in [each["name"] for each in found["differences"]]
