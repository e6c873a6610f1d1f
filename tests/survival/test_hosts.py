"""A run outlasts what befalls its machines. One cluster of two hosts goes through it all."""

import signal

import pytest

from support.process_cluster import TWO_HOSTS, ClusterUser, until, up

pytestmark = pytest.mark.slow

RESTORED = """
    cd "$TPUCTL_CHECKPOINT_DIR"
    if [ "$attempt" != 1 ]; then grep -r . . | sort >"$NOTES/restored-$me"; exit; fi
"""


@pytest.fixture(scope="module")
def tpuctl(tmp_path_factory):
    with ClusterUser(tmp_path_factory.mktemp("hosts")) as user:
        user(*up(TWO_HOSTS))
        yield user
        user.assert_never_two_slices()


def submit(tpuctl, folder):
    return tpuctl("run", folder, "-d", "--json").json["number"]


def second_attempt_succeeds(tpuctl, number):
    """Waits with no command running, so that only the machines can have seen to it."""
    until(lambda: tpuctl.objects(f"orders/{number:06d}/0002/verdict"))
    run = tpuctl("logs", number, "--worker", "all", "--json").json
    assert (run["state"], run["attempts"]) == ("succeeded", 2)
    return {(log["attempt"], log["worker"]): log["text"] for log in run["logs"]}


def test_a_notice_lets_the_job_save_and_leaving_with_0_is_not_success(tpuctl, job):
    script = """
        save() { echo saved >"last-$me"; echo "goodbye $me"; exit 0; }
        trap save TERM; touch "$NOTES/started-$me"; hold for-ever
    """
    number = submit(tpuctl, job.write(RESTORED + script))
    job.until_noted("started-*")

    tpuctl.simulator.preempt(tpuctl.node, notice=10)

    logs = second_attempt_succeeds(tpuctl, number)
    assert job.read_all("restored-*") == ["./last-0:saved\n./last-1:saved\n"] * 2
    assert [logs[1, worker].count(f"goodbye {worker}\n") for worker in (0, 1)] == [1, 1]


def test_a_preemption_during_an_upload_restores_the_whole_copy_before(tpuctl, job):
    script = """
        save() { echo "$1" >model/weights; echo "$1" >"model/$2"; }
        if [ "$me" = 1 ]; then mkdir model; save old optimizer; hold next; save new slow; fi
        hold for-ever
    """
    number = submit(tpuctl, job.write(RESTORED + script))
    until(lambda: len(tpuctl.checkpoints(number)) == 2)
    tpuctl.simulator.inject(kind="error", call="objects.insert", resource="*/slow", times=None)
    job.release("next")
    files = f"runs/{number:06d}/files/"
    until(lambda: sum(name.endswith("/weights") for name in tpuctl.objects(files)) == 2)

    tpuctl.simulator.preempt(tpuctl.node)

    second_attempt_succeeds(tpuctl, number)
    tpuctl.simulator.clear_faults()
    assert job.read_all("restored-*") == ["./model/optimizer:old\n./model/weights:old\n"] * 2
    assert sum(name.endswith("/weights") for name in tpuctl.objects(files)) == 1, "fragments stay"


def test_a_killed_controller_comes_back_to_replace_a_slice_lost_in_setup(tpuctl, job):
    setup = 'touch "$NOTES/setup-$attempt-$me"; [ "$attempt" != 1 ] || hold for-ever'
    number = submit(tpuctl, job.write('touch "$NOTES/ran-$attempt-$me"', setup=setup))
    job.until_noted("setup-1-*")
    lost = tpuctl.node

    tpuctl.program("tpuctl.cluster.controller", "-vm-").kill()
    tpuctl.simulator.preempt(lost)

    second_attempt_succeeds(tpuctl, number)
    assert tpuctl.node != lost
    assert job.noted("setup-2-*") == ["setup-2-0", "setup-2-1"]
    assert job.noted("ran-*") == ["ran-2-0", "ran-2-1"]


@pytest.mark.parametrize(("mishap", "worker"), [("reboot", 1), ("SIGKILL", 0), ("SIGTERM", 1)])
def test_a_restarted_host_or_agent_costs_an_attempt_and_not_the_slice(tpuctl, job, mishap, worker):
    script = """
        echo "kept $me" >"step-$me"; echo "hello $me"; echo $$ >"$NOTES/pid-$me"; hold for-ever
    """
    number = submit(tpuctl, job.write(RESTORED + script))
    until(lambda: len(tpuctl.checkpoints(number)) == 2)
    node = tpuctl.node

    if mishap == "reboot":
        tpuctl.simulator.reboot(node, worker)
    else:
        tpuctl.program("agent.pyz", tpuctl.host_folder(worker).name).send_signal(
            signal.Signals[mishap]
        )

    logs = second_attempt_succeeds(tpuctl, number)
    assert tpuctl.node == node
    assert job.read_all("restored-*") == ["./step-0:kept 0\n./step-1:kept 1\n"] * 2
    assert [logs[1, each].count(f"hello {each}\n") for each in (0, 1)] == [1, 1]
    assert not {*map(int, job.read_all("pid-*"))} & {each.pid for each in tpuctl.host_processes()}


def test_a_silent_job_is_stopped_and_named(tpuctl, job):
    folder = job.write('[ "$me" = 0 ] || { trap "" TERM; hold for-ever; }')

    run = tpuctl("run", folder, "--stall-timeout", "5s", "--json", exit_code=124).json

    assert (run["state"], run["attempts"]) == ("failed", 1)
    assert "worker 1 printed nothing" in run["reason"]


def test_a_job_that_opens_its_own_stderr_loses_no_line(tpuctl, job):
    run = tpuctl("run", job.write("echo one; echo two >/dev/stderr; echo three"))

    assert run.stdout == "one\ntwo\nthree\n"


def test_a_job_sees_its_own_daemon_end(tpuctl, job):
    script = """
        (sh -c 'exit 0' & echo $! >pid)
        while kill -0 "$(cat pid)" 2>/dev/null; do sleep 0.1; done; echo gone
    """

    assert tpuctl("run", job.write(script), "--stall-timeout", "1m").stdout == "gone\n"
