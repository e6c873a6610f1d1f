"""A login, or a process on the TPU, is use: it holds off the idle limit and nothing else."""

import pytest

from support.stage import PROVISIONERS, UP, UP_SMALL, Stage


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=5) as stage:
        yield stage


@pytest.fixture
def patient(tmp_path):
    """For stories of many minutes."""
    with Stage(tmp_path, pace=30) as stage:
        yield stage


def idle_limit(tpuctl):
    (limit,) = tpuctl.client().cluster("bert").status().limits
    return limit


@pytest.mark.parametrize("parts", ["", "--tpu-only"])
def test_a_login_on_any_worker_holds_off_idleness_until_it_ends(tpuctl, parts):
    tpuctl.ok(f"{UP} --idle 1m {parts}")
    visitor = tpuctl.hosts.visitor(tpuctl.slice, 2)
    visitor.log_in()
    tpuctl.wait(130)

    assert "not counting now: an SSH login on worker 2" in tpuctl.ok("status").out
    visitor.log_out()
    left = tpuctl.clock.time()
    tpuctl.wait(15)
    assert idle_limit(tpuctl).falls_at == pytest.approx(left + 60, abs=5)
    tpuctl.until(lambda: not tpuctl.hardware, 120)
    assert tpuctl.record.tombstone.at >= left + 55
    assert "idle" in tpuctl.record.tombstone.reason


def test_a_login_on_the_controller_and_a_process_on_the_tpu_count_too(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 1m")
    tpuctl.hosts.visitor(tpuctl.vm).log_in()
    tpuctl.wait(100)
    assert idle_limit(tpuctl).held_by == "an SSH login on the controller"

    tpuctl.hosts.visitor(tpuctl.vm).log_out()
    tpuctl.hosts.visitor(tpuctl.slice).holds_tpu = True
    tpuctl.wait(100)
    assert idle_limit(tpuctl).held_by == "a process that holds the TPU on worker 0"


def test_a_reboot_does_not_turn_past_use_into_idleness(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 2m --tpu-only")
    tpuctl.hosts.visitor(tpuctl.slice).log_in()
    tpuctl.wait(200)
    rebooted = tpuctl.clock.time()
    tpuctl.sim.reboot(tpuctl.slice, 0)
    tpuctl.wait(30)

    assert idle_limit(tpuctl).falls_at == pytest.approx(rebooted + 120, abs=25)


@pytest.mark.parametrize("provisioner", [UP, PROVISIONERS["group"]], ids=["node", "group"])
def test_without_the_bucket_a_login_on_another_machine_still_counts(patient, provisioner):
    patient.ok(f"{provisioner} --idle 5m")
    worker = patient.hosts.visitor(patient.slice, 1)
    controller = patient.hosts.visitor(patient.vm)
    patient.fault("error", "objects.*", status=403, times=None)
    worker.log_in()
    patient.wait(600)
    worker.log_out()
    controller.log_in()
    patient.wait(600)
    assert patient.slices

    controller.log_out()
    patient.wait(600)
    assert not patient.slices


def test_a_login_does_not_get_a_preempted_slice_replaced_nor_is_it_forgotten(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 2m")
    tpuctl.hosts.visitor(tpuctl.slice).log_in()
    tpuctl.wait(220)
    tpuctl.sim.preempt(tpuctl.slice)
    tpuctl.wait(80)

    assert tpuctl.ok("status --json").json["state"] == "lost"
    assert len(tpuctl.changes("nodes.create", "creating")) == 1


def test_the_banner_says_when_the_cluster_ends_and_a_login_does_not_move_that(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --ttl 1m")
    banner = tpuctl.hosts.visitor(tpuctl.slice).log_in()
    tpuctl.until(lambda: not tpuctl.hardware, 100)

    assert "Cluster bert ends at Fri 08:01 UTC (its time limit), or after 1h" in banner
    assert "/work/0000/" in banner
    assert "time limit" in tpuctl.record.tombstone.reason
