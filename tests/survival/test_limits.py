"""Limits delete the hardware with nobody watching, and keep the work."""

import pytest

from support.process_cluster import TWO_HOSTS, until, up

pytestmark = pytest.mark.slow


def hardware(tpuctl):
    state = tpuctl.simulator.state()
    return state["nodes"] + state["instances"] + state["disks"]


def test_a_ttl_with_no_controller_left_lets_the_job_save_and_then_deletes(tpuctl, job):
    # 143, as the bundled jobs have it, is also the code of a job that the signal killed.
    folder = job.write("""
        save() {
            touch "$NOTES/signalled-$me"; hold save
            echo saved >"$TPUCTL_CHECKPOINT_DIR/last-$me"; exit 143
        }
        trap save TERM; touch "$NOTES/started-$me"; hold for-ever
    """)
    tpuctl(*up(TWO_HOSTS, "--ttl", "1h"))
    tpuctl("run", folder, "-d")
    job.until_noted("started-*")
    (controller,) = tpuctl.simulator.state()["instances"]
    tpuctl.simulator.vanish(controller["name"])

    # Only now, so that on a slow machine it cannot fall before the job has started.
    tpuctl("extend", "--ttl", "8s")
    job.until_noted("signalled-*")
    job.release("save")
    until(lambda: not hardware(tpuctl))

    (deletion,) = tpuctl.changes("nodes.delete", "deleting")
    stored = [c for c in tpuctl.changes("objects.insert", "created") if "/final/" in c["resource"]]
    assert [change["principal"] for change in stored] == [deletion["principal"]] * 2
    assert max(change["at"] for change in stored) < deletion["at"]
    assert len(tpuctl.checkpoints(1)) == 2
    assert "time limit" in tpuctl("status", "--json").json["reason"]


def test_a_detached_run_with_down_ends_the_cluster_and_keeps_its_outputs(tpuctl, job, tmp_path):
    tpuctl(*up(TWO_HOSTS))
    folder = job.write('hold end; echo "$me" >"$TPUCTL_OUTPUT_DIR/part-$me"')
    tpuctl("run", folder, "-d", "--down")

    job.release("end")
    until(lambda: not hardware(tpuctl))

    assert len(tpuctl.changes("nodes.create", "creating")) == 1
    assert tpuctl("fetch", "--to", tmp_path / "out", "--json").json["state"] == "succeeded"
    assert [(tmp_path / f"out/part-{worker}").read_text() for worker in (0, 1)] == ["0\n", "1\n"]
    tpuctl("down")
    tpuctl.assert_nothing_is_left()
