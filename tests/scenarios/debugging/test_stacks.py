"""Stacks go through the bucket, on every kind of cluster, and a stall never waits long for them."""

import pytest

from support.stage import UP, Stage
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location

pytestmark = pytest.mark.slow

LONG = "train steps=100000"


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path) as stage:
        yield stage


def start(tpuctl, words, up=""):
    tpuctl.ok(f"{UP} --tpu-only {up}")
    tpuctl.ok(f"run -d {words}")
    tpuctl.until(lambda: tpuctl.run().state == "running")


def test_the_odd_host_comes_first_and_a_silent_one_is_named(tpuctl):
    start(tpuctl, f"-- {LONG} odd=2 mute=1")

    assert tpuctl.ok("stacks").out.splitlines() == [
        "Worker 1 did not answer.",
        "Worker 2 differs from the other 2 hosts.",
        "",
        "Worker 2",
        "  train",
        "    read_batch  train.py:7",
        "",
        "Workers 0, 3",
        "  train",
        "    all_reduce  train.py:7",
    ]
    assert tpuctl.run().state == "running"


@pytest.mark.parametrize(
    ("up", "run", "workers"),
    [("--slices 2 --size v5p-32", "--slices 2", range(8)), ("", "--worker 3", [3])],
)
def test_hosts_have_the_numbers_that_the_logs_give_them(tpuctl, up, run, workers):
    start(tpuctl, f"{run} -- {LONG}", up)

    (group,) = tpuctl.client().cluster().find_run().stacks().groups

    assert group.workers == tuple(workers)


def test_an_earlier_answer_is_not_taken_for_the_new_one(tpuctl):
    start(tpuctl, f"-- {LONG}")
    run = tpuctl.client().cluster().find_run()

    assert run.stacks().silent_workers == ()
    assert run.stacks(timeout=0).silent_workers == (0, 1, 2, 3)


def test_what_a_job_forges_can_neither_break_the_command_nor_steer_the_terminal(tpuctl):
    start(tpuctl, f"-- {LONG} mute=1")
    store = tpuctl.session().store(Location(*tpuctl.state["objects"]))

    def shown(answer):
        store.write(paths.host_stacks(1, 1, 1), answer, note="9" * 5000)
        return tpuctl.ok("stacks").out

    assert "Worker 1\n  its answer could not be read" in shown(b"[")
    assert "  a?[2J?b\n" in shown(b'{"format":1,"note":"a\\u001b[2J\\nb"}')


@pytest.mark.parametrize(
    ("job", "first"), [("odd=2", "Worker 2 differs"), ("mute=0", "Worker 0 d")]
)
def test_a_stalled_run_has_them_once_in_its_log_and_they_outlive_the_bucket(tpuctl, job, first):
    start(tpuctl, f"--stall-timeout 20s -- {LONG} quiet=3 {job}")

    run = tpuctl.finish()

    assert run.exit_code == 124 and run.ended_at - run.submitted_at < 75
    log = tpuctl("logs").out
    assert log.count("the run stalled") == 1 and log.index("step 2") < log.index(first)
    assert tpuctl.ok("stacks").out in log
    stored = [path for path in tpuctl.objects if path.startswith(paths.STACKS)]
    assert stored and all(map(paths.INTERNAL_OBJECTS.fullmatch, stored))
    tpuctl.ok("down --yes")
    assert not tpuctl.buckets and tpuctl.ok("stacks 1").out in log


def test_a_stall_on_one_host_names_it_as_the_stacks_do(tpuctl):
    start(tpuctl, f"--worker 2 --stall-timeout 20s -- {LONG} quiet=3")

    assert "worker 2 printed nothing" in tpuctl.finish().reason


def test_the_default_is_not_a_run_that_is_queued(tpuctl):
    start(tpuctl, f"-- {LONG}")
    tpuctl.ok("run -d -- train")

    assert tpuctl.ok("stacks --json").json["run"] == tpuctl.run(1).id


def test_a_run_that_is_not_running_says_so(tpuctl):
    start(tpuctl, "-- train steps=30")
    tpuctl.ok("run -d -- train")

    with tpuctl.unchanged():
        assert "It is waiting for a TPU" in tpuctl("stacks 2").err
        assert "It is waiting for a TPU" in tpuctl("exec --run 2 -- ls").err
    tpuctl.finish(2)
    assert "It has ended" in tpuctl("stacks 1").err


def test_a_preempted_run_cannot_be_entered(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok(f"run -d -- {LONG}")
    tpuctl.until(lambda: tpuctl.run().state == "running")
    lost = tpuctl.node
    tpuctl.sim.preempt(lost)
    tpuctl.until(lambda: any(not node["name"].endswith(lost) for node in tpuctl.nodes))

    assert "It lost its TPU" in tpuctl("exec --run 1 -- ls").err


def test_entering_a_run_needs_its_own_hosts(tpuctl):
    start(tpuctl, "--worker 2 -- train steps=10")
    tpuctl.finish()

    assert "It has worker 2" in tpuctl("exec --run 1 --worker 3 -- ls").err
    assert "cannot be used with --slice" in tpuctl("exec --run 1 --slice 0 -- ls").err
    tpuctl.ok("delete-tpu --yes")
    assert "The TPU that ran it is gone" in tpuctl("exec --run 1 -- ls").err
