"""SIGKILL in the middle of a command: a rerun finishes the work, or `down` removes it."""

import signal

import pytest

from support.process_cluster import ONE_HOST, up

pytestmark = pytest.mark.slow


def kill(tpuctl, words, *, once, stuck_at=None):
    """`stuck_at` is a call that keeps failing, so that the command cannot outrun the signal."""
    if stuck_at:
        tpuctl.simulator.inject(kind="error", times=None, **stuck_at)
    command = tpuctl.start(*words)
    command.until(once)
    command.process.kill()
    command.finish(-signal.SIGKILL)
    tpuctl.simulator.clear_faults()


def made(tpuctl):
    calls = ("nodes.create", "instances.insert")
    return [len(tpuctl.changes(call, "creating")) for call in calls]


def struck(tpuctl):
    return any(fault.get("fired") for fault in tpuctl.simulator.faults())


def test_up_run_and_down_killed_again_and_again_do_their_work_once(tpuctl, job, tmp_path):
    tpuctl("sim", "start", "--latency", "nodes.create=3", "--latency", "nodes.delete=3")
    # Not sooner: `down` waits two minutes for a create that was recorded and perhaps not sent.
    kill(tpuctl, up(ONE_HOST), once=lambda: made(tpuctl) == [1, 1])
    look = {"call": "nodes.get", "principal": "you@*"}
    kill(tpuctl, up(ONE_HOST), once=lambda: struck(tpuctl), stuck_at=look)
    assert tpuctl(*up(ONE_HOST), "--json").json["state"] == "ready"
    assert made(tpuctl) == [1, 1]

    folder = job.write("""
        echo early; touch "$NOTES/ran-$TPUCTL_RUN_ID-$attempt"; hold end
        echo late; echo weights >"$TPUCTL_OUTPUT_DIR/model"
    """)
    request = {"call": "objects.insert", "resource": "queue/*"}
    kill(tpuctl, ("run", folder), once=lambda: struck(tpuctl), stuck_at=request)
    assert tpuctl.objects("queue/") == []
    kill(tpuctl, ("run", folder), once=lambda: job.noted("ran-*"))
    job.release("end")
    assert tpuctl("logs", "-f").stdout == "early\nlate\n"
    assert len(job.noted("ran-*")) == 1

    kill(tpuctl, ("down",), once=lambda: tpuctl.changes("nodes.delete", "deleting"))
    assert len(tpuctl("down", "--json").json["kept"]) == 1, "the outputs were never fetched"
    tpuctl("fetch", "--to", tmp_path / "out")
    assert (tmp_path / "out/model").read_text() == "weights\n"

    kill(tpuctl, ("down",), once=lambda: struck(tpuctl), stuck_at={"call": "buckets.delete"})
    tpuctl("down")
    assert made(tpuctl) == [1, 1]
    tpuctl.assert_nothing_is_left()


def test_down_removes_what_a_killed_up_left_half_made(tpuctl):
    tpuctl("sim", "start", "--latency", "nodes.create=8", "--latency", "instances.insert=3")
    kill(tpuctl, up(ONE_HOST), once=lambda: made(tpuctl) == [1, 1])

    tpuctl("down")

    assert made(tpuctl) == [1, 1]
    tpuctl.assert_nothing_is_left()
