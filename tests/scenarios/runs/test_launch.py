"""`launch`, the run queue, `--resume`, and the Python API's `with`."""

import pytest

import tpuctl as api
from support.stage import UP, UP_SMALL, steps

pytestmark = pytest.mark.slow

LAUNCH = UP_SMALL.replace("up", "launch", 1)
JOB = "run: train\nresources: {accelerators: tpu-v2-8, use_spot: true, zone: us-central1-c}\n"


@pytest.mark.parametrize(("job", "code"), [("train", 0), ("train fail=0:7", 7)])
def test_launch_leaves_nothing_however_the_job_ends(tpuctl, job, code):
    result = tpuctl(f"{LAUNCH} -- {job}")

    assert (result.code, tpuctl.everything) == (code, [])
    assert result.out.startswith(steps(1, 3))


@pytest.mark.parametrize("flags", ["", "--tpu-only", "--wait 1h"])
def test_detached_it_goes_down_by_itself(tpuctl, flags):
    tpuctl.fault("stockout", "nodes.create", times=2 if "wait" in flags else 0)
    tpuctl.ok(f"{LAUNCH} -d {flags} -- train")

    tpuctl.until(lambda: not tpuctl.hardware)

    assert tpuctl.run().state == "succeeded"


def test_a_launch_that_is_killed_before_it_queues_its_run_still_goes_down(tpuctl):
    (tpuctl.folder / "tpuctl.toml").write_text('idle = "off"')
    (tpuctl.folder / "train.py").touch()
    tpuctl.kill_after("staged/code", f"{LAUNCH} --tpu-only -- train")

    assert tpuctl.until(lambda: not tpuctl.hardware, seconds=17 * 60)


def test_a_run_that_cannot_be_queued_takes_the_new_cluster_with_it(tpuctl):
    tpuctl.fault("error", "objects.insert", resource="queue/*", status=403, times=None)

    assert (tpuctl(f"{LAUNCH} -- train").code, tpuctl.everything) == (4, [])


@pytest.mark.parametrize(
    "flags",
    [
        "nothing.py",
        "--secret UNSET -- train",
        "--env UNSET -- train",
        "--resume 4 -- train",
        "--data imagenet -- train",
    ],
)
def test_a_wrong_job_is_refused_before_anything_bills(tpuctl, flags):
    with tpuctl.unchanged():
        assert tpuctl(f"{LAUNCH} {flags}").code == 2


def test_launch_does_not_take_down_a_cluster_that_was_up_without_consent(tpuctl):
    tpuctl.ok(UP_SMALL)

    with tpuctl.unchanged():
        assert "would be deleted after this run" in tpuctl(f"{LAUNCH} -- train").err


@pytest.mark.parametrize(
    ("flags", "variables", "zone", "kind"),
    [
        ("", {}, "us-central1-c", "spot"),
        ("--region europe-west4", {}, "europe-west4-a", "spot"),
        ("", {"TPUCTL_ZONE": "us-central1-b", "TPUCTL_SPOT": "0"}, "us-central1-b", "on-demand"),
    ],
)
def test_a_job_files_resources_come_between_variables_and_tpuctl_toml(
    tpuctl, flags, variables, zone, kind
):
    (tpuctl.folder / "job.yaml").write_text(JOB)
    (tpuctl.folder / "tpuctl.toml").write_text('size = "v6e-8"\nregion = "us-east5"')

    plan = tpuctl.ok(f"launch . {flags} --dry-run --json", **variables).json

    assert (plan["size"], plan["zone"]) == ("v2-8", zone)
    assert kind in plan["steps"][0]["description"]


def test_tensorflow_gets_its_runtime_and_a_job_that_does_not_fit_is_refused(tpuctl):
    (tpuctl.folder / "job.yaml").write_text("run: train")
    tpuctl.ok(f"{UP} --framework tensorflow")

    assert tpuctl.nodes[0]["runtimeVersion"] == "tpu-vm-tf-2.18.0-pod-pjrt-v5p-and-below"
    assert "--framework tensorflow" in tpuctl("run .").err
    assert tpuctl.ok("run --dry-run --json -- train").json["framework"] == "tensorflow"
    assert tpuctl(f"{UP} --framework jax").code == 2


def test_runs_take_turns_and_are_listed_with_duration_and_cost(tpuctl):
    tpuctl.ok(UP)
    for job in ("steps=30 checkpoint=1", "fail=1:3", "steps=99", "steps=2"):
        tpuctl.ok(f"run -d -- train {job}")
    tpuctl.ok("cancel 3")
    tpuctl.wait(10)
    assert [run["state"] for run in tpuctl.ok("runs --json").json] == [
        "running",
        "queued",
        "cancelled",
        "queued",
    ]
    tpuctl.sim.preempt(tpuctl.slice)

    tpuctl.finish()

    first, second, _, last = listed = tpuctl.ok("runs --json").json
    assert [run["state"] for run in listed] == ["succeeded", "failed", "cancelled", "succeeded"]
    assert first["ended_at"] <= second["started_at"] < last["started_at"]
    assert first["attempts"] == 2 and 30 <= first["duration"] < 45
    assert first["cost"] == pytest.approx(first["duration"] / 3600 * 24, abs=0.001)
    assert "exited with code 3" in tpuctl.ok("runs --last 3").out.splitlines()[1]


def test_tail_starts_at_the_last_lines_and_can_go_on(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok("run -d -- train steps=20")
    tpuctl.wait(12)
    so_far = tpuctl.ok("logs").out.count("\n")

    assert tpuctl.ok("logs -f --tail 2").out == steps(so_far - 1, 20)
    assert tpuctl.ok("logs --tail 1 --worker all").out == "".join(
        f"[worker {n}] step 20\n" for n in range(4)
    )


@pytest.mark.parametrize(
    ("then", "which"),
    [
        ([], "1"),
        (["down", UP], "1"),
        (["down", "up -n bert --size v2-8 --zone europe-west4-a"], "1 --allow-egress"),
        (["down", UP.replace("bert", "ernie")], "bert/1"),
        (["down", UP.replace("bert", "ernie")], "ID"),
    ],
)
def test_a_run_resumes_an_earlier_ones_checkpoints_and_leaves_them_be(tpuctl, then, which):
    tpuctl.ok(UP)
    first = tpuctl.ok("run --json -- train steps=4 checkpoint=2").json["id"]
    theirs = {name for name in tpuctl.objects if "/files/" in name}
    for line in then:
        tpuctl.ok(line)

    result = tpuctl.ok(f"run --resume {which.replace('ID', first)} -- train steps=7 checkpoint=2")

    assert result.out == steps(5, 7)
    assert theirs and theirs <= set(tpuctl.objects)


def test_only_a_finished_run_with_a_checkpoint_can_be_resumed(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train output=0")
    tpuctl.ok("run -d -- train steps=99 checkpoint=1")

    for which, says in ((1, "no checkpoint"), (2, "has not ended"), (3, "such a run")):
        result = tpuctl(f"run --resume {which} -- train")
        assert (result.code, says in result.err) == (2, True)


@pytest.mark.parametrize(
    ("line", "hint"),
    [("run python train.py", "run -- python train.py"), ("run train.py 5", "run train.py -- 5")],
)
def test_words_that_belong_after_the_dashes_get_a_hint(tpuctl, line, hint):
    (tpuctl.folder / "train.py").touch()

    assert f"Try `tpuctl {hint}`" in tpuctl(line).err


def test_leaving_a_with_block_takes_the_cluster_down_even_on_an_error(tpuctl):
    with pytest.raises(KeyError), api.up(size="v2-8", spot=True, client=tpuctl.client()) as cluster:
        assert cluster.run(args=["train", "output=0"]).wait().state == "succeeded"
        cluster.run(args=["train", "steps=999"])
        raise KeyError

    assert tpuctl.everything == []


def test_leaving_a_with_block_spares_a_later_cluster_of_the_same_name(tpuctl):
    with api.up(name="bert", size="v2-8", client=tpuctl.client()):
        tpuctl.ok("down")
        tpuctl.ok(UP_SMALL)

    assert tpuctl.slice


def test_a_with_block_leaves_a_cluster_that_was_up_before_it_and_its_run(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=99")

    with tpuctl.unchanged(), api.up(name="bert", client=tpuctl.client()):
        pass


def test_a_with_block_deletes_the_hardware_even_when_the_record_cannot_be_read(tpuctl):
    with api.up(size="v2-8", client=tpuctl.client()):
        tpuctl.lose_record()

    assert tpuctl.hardware == []


@pytest.mark.parametrize("flag", ["--env TOKEN=hunter-two", "--env-file vars.env"])
def test_a_declared_secret_stays_secret_wherever_its_value_comes_from(tpuctl, flag):
    (tpuctl.folder / "job.yaml").write_text("run: train\nsecrets: [TOKEN]")
    (tpuctl.folder / "vars.env").write_text("TOKEN=hunter-two")

    tpuctl.ok(f"{LAUNCH} . -d {flag}")

    request = tpuctl.sim.read_object(tpuctl.buckets[0]["name"], "queue/000001.json")
    assert b"hunter-two" not in request and b"/versions/1" in request


def test_a_slice_in_another_region_is_used_even_if_the_first_bucket_will_not_go(tpuctl):
    tpuctl.fault("stockout", "nodes.create")
    tpuctl.fault("error", "buckets.delete", times=5)

    result = tpuctl.ok(f"{LAUNCH} --zone europe-west4-a -- train")

    assert "`tpuctl down` will delete it" in result.err
    assert tpuctl.everything == []


def test_resuming_a_colleagues_run_needs_consent(tpuctl):
    ann = tpuctl.colleague()
    tpuctl.ok(UP_SMALL.replace("bert", "ann"), **ann)
    tpuctl.ok("run -- train checkpoint=1", **ann)
    tpuctl.ok(UP_SMALL)

    assert "belongs to ann" in tpuctl("run --resume ann/1 -- train steps=5").err
    assert tpuctl.ok("run --resume ann/1 -y -- train steps=5").out == steps(4, 5)
