"""Scripts that know nothing of tpuctl, as real processes with really open files."""

import json
import textwrap
from pathlib import Path

import pytest

from support.process_cluster import ONE_HOST, ClusterUser, until, up

pytestmark = pytest.mark.slow

HOLD = """\
import os, pathlib, sys, time
def hold(name):
    notes = pathlib.Path(sys.argv[1])
    (notes / f"at-{name}").touch()
    while not ((notes / name).exists() or (notes / "over").exists()):
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ClusterUser(tmp_path_factory.mktemp("saved")) as user:
        user(*up(ONE_HOST))
        yield user


def script(job, source):
    (job.folder / "train.py").write_text(HOLD + textwrap.dedent(source))
    return job.folder / "train.py"


def texts(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): path for path in files}
    return {name: path.read_text() for name, path in found.items() if "tpuctl-logs" not in name}


def test_a_detached_launch_ends_with_the_unbroken_runs_model_and_no_hardware(tpuctl, job, tmp_path):
    train = script(
        job,
        """
        import glob, json
        saves = sorted(glob.glob("out/checkpoint-*"))
        state = json.load(open(f"{saves[-1]}/state.json")) if saves else {"step": 0, "weight": 1}
        print("from", state["step"])
        for step in range(state["step"] + 1, 5):
            state = {"step": step, "weight": state["weight"] * 3 + step}
            with open("history.csv", "a") as history:
                print(step, file=history)
            os.makedirs(f"out/checkpoint-{step}")
            pathlib.Path(f"out/checkpoint-{step}/model.bin").write_text("weights")
            with open(f"out/checkpoint-{step}/state.json", "w") as file:
                if step in (2, 4):
                    hold(f"step-{step}")
                json.dump(state, file)
            hold(f"saved-{step}")
        pathlib.Path("model.json").write_text(json.dumps(state))
    """,
    )
    tpuctl("launch", train, *up(ONE_HOST)[1:], "-d", "-y", "--", job.notes)

    for step, notice in ((2, 5), (4, 0)):
        until(lambda s=step: f"out/checkpoint-{s - 1}/state.json" in tpuctl.checkpoints(1))
        job.release(f"saved-{step - 1}")
        job.until_noted(f"at-step-{step}", 1)
        tpuctl.simulator.preempt(tpuctl.node, notice=notice)
        until(lambda s=step: tpuctl.objects(f"orders/000001/{s // 2:04d}/verdict"))
        for name in (f"step-{step}", f"saved-{step}"):
            job.release(name)
    until(lambda: not any(tpuctl.simulator.state()[kind] for kind in ("nodes", "instances")))

    run = tpuctl("fetch", "--to", tmp_path / "got", "--json").json
    got = texts(tmp_path / "got")
    assert (run["state"], run["attempts"], run["unsaved"]) == ("succeeded", 3, [])
    assert json.loads(got["model.json"]) == {"step": 4, "weight": 139}
    assert got["history.csv"].split() == ["1", "2", "3", "4"]
    assert [line for line in tpuctl("logs").stdout.splitlines() if line.startswith("from")] == [
        *("from 0", "from 1", "from 3")
    ]


@pytest.mark.parametrize("end", ["cancel", "killed", "exception"])
def test_a_save_that_is_cut_short_never_replaces_the_whole_one(cluster, job, end):
    train = script(
        job,
        f"""
        pathlib.Path("best.pt").write_text("WHOLE MODEL")
        hold("again")
        with open("best.pt", "w") as file:
            file.write("HALF")
            file.flush()
            hold("end")
            os.kill(os.getpid(), 9) if {end == "killed"} else 1 / 0
    """,
    )
    number = cluster("run", train, "-d", "--json", "--", job.notes).json["number"]
    until(lambda: cluster.checkpoints(number))
    job.release("again")
    job.until_noted("at-end", 1)
    cluster("cancel") if end == "cancel" else job.release("end")
    cluster("logs", "-f")

    assert cluster.checkpoints(number) == {"best.pt": b"WHOLE MODEL"}


def test_a_model_saved_only_as_a_checkpoint_while_failing_can_be_fetched(cluster, job, tmp_path):
    train = script(
        job,
        """
        try:
            raise RuntimeError("the last evaluation failed")
        finally:
            pathlib.Path(os.environ["TPUCTL_CHECKPOINT_DIR"], "final.pt").write_text("weights")
    """,
    )
    (tmp_path / "final.pt").write_text("mine")

    run = cluster("run", train, "--json", exit_code=1)
    fetch = cluster("fetch", "--checkpoints", "--to", tmp_path)

    assert f"fetch {run.json['number']} --checkpoints" in run.stderr.splitlines()[-1]
    assert (tmp_path / "final.pt").read_text() == "mine" and "Kept your files" in fetch.stderr
    assert (tmp_path / f"final.{run.json['id']}.pt").read_text() == "weights"


def test_a_job_that_trips_over_its_restored_folder_is_tried_once_more_without_it(cluster, job):
    folder = job.write('mkdir out; echo "$attempt" >out/model; [ "$attempt" != 1 ] || exit 7')

    run = cluster("run", folder, "--max-restarts", "1", "--json")

    assert (run.json["state"], run.json["attempts"]) == ("succeeded", 3)
    assert "clean working directory" in run.stderr
    assert texts(run.json["outputs"]) == {"out/model": "3\n", "attempt-2/out/model": "1\n"}


def test_no_count_of_files_is_too_many(cluster, job):
    train = script(
        job,
        """
        os.mkdir("samples")
        for number in range(10_500):
            os.symlink("0", f"samples/{number}") if number else open("samples/0", "w").write("x")
    """,
    )

    outputs = Path(cluster("run", train, "--json").json["outputs"])

    assert [path.read_text() for path in (outputs / "samples").iterdir()] == ["x"] * 10_500


def test_a_file_that_cannot_be_stored_is_named_and_down_does_not_destroy_it(cluster, job):
    cluster.simulator.inject(
        kind="error", call="objects.insert", resource="*/refused.pt", status=400, times=None
    )

    run = cluster("run", job.write("echo 1 >refused.pt; echo 2 >fine.pt"), "--json", exit_code=1)
    down = cluster("down", "-y", exit_code=2)

    assert [name.split()[0] for name in run.json["unsaved"]] == ["refused.pt"]
    assert texts(run.json["outputs"]) == {"fine.pt": "2\n"}
    assert "refused.pt" in down.stderr and "--purge" in down.stderr and cluster.node
