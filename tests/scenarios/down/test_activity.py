"""Activity on any host holds off the idle limit, and no other limit."""

import pytest

from support.stage import PROVISIONERS, UP, UP_SMALL, Stage

pytestmark = pytest.mark.slow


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
def test_typing_on_any_worker_holds_off_idleness_until_it_ends(tpuctl, parts):
    tpuctl.ok(f"{UP} --idle 1m {parts}")
    host_user = tpuctl.hosts.user_at(tpuctl.slice, 2)
    host_user.typing = True
    tpuctl.wait(130)

    assert "not idle: typing in a terminal on worker 2" in tpuctl.ok("status").out
    host_user.typing, left = False, tpuctl.clock.time()
    tpuctl.until(lambda: not tpuctl.hardware, 150)
    assert left + 55 <= tpuctl.record.tombstone.at <= left + 75
    assert "idle" in tpuctl.record.tombstone.reason


@pytest.mark.parametrize("parts", ["", "--tpu-only"])
def test_work_that_outlives_its_login_keeps_a_cluster_until_an_hour_after_it_ends(patient, parts):
    patient.ok(f"{UP_SMALL} {parts}")
    host_user = patient.hosts.user_at(patient.slice)
    host_user.log_in()
    host_user.bytes_per_second = 25_000
    host_user.log_out()
    patient.wait(5000)
    assert idle_limit(patient).held_by == "disk or network use by python on worker 0"

    host_user.bytes_per_second, ended = 0, patient.clock.time()
    patient.wait(700)
    assert ended + 3000 < idle_limit(patient).falls_at <= ended + 3600
    patient.wait(3100)
    assert not patient.hardware


def test_a_forgotten_terminal_and_a_process_asleep_on_the_tpu_do_not_keep_a_cluster(patient):
    patient.ok(UP_SMALL)
    host_user = patient.hosts.user_at(patient.slice)
    host_user.log_in()
    host_user.holds_tpu, host_user.cores, host_user.bytes_per_second = True, 0.01, 2_000

    patient.wait(3500)
    assert patient.slices
    patient.wait(400)
    assert not patient.hardware


def test_commands_over_ssh_and_work_on_the_controller_count(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 1m")
    for _ in range(3):
        tpuctl.wait(40)
        tpuctl.hosts.user_at(tpuctl.slice).log_in()
    assert idle_limit(tpuctl).held_by == "an SSH login on worker 0"

    tpuctl.hosts.user_at(tpuctl.vm).cores = 0.1
    tpuctl.wait(130)
    assert idle_limit(tpuctl).held_by == "CPU use by python on the controller"


def test_a_reboot_does_not_turn_past_activity_into_idleness(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 2m --tpu-only")
    tpuctl.hosts.user_at(tpuctl.slice).typing = True
    tpuctl.wait(200)
    rebooted = tpuctl.clock.time()
    tpuctl.sim.reboot(tpuctl.slice, 0)
    tpuctl.wait(30)

    assert idle_limit(tpuctl).falls_at == pytest.approx(rebooted + 120, abs=30)


@pytest.mark.parametrize("way", [UP, PROVISIONERS["group"]], ids=["node", "group"])
def test_without_the_bucket_work_on_another_machine_still_counts(patient, way):
    patient.ok(f"{way} --idle 5m")
    worker = patient.hosts.user_at(patient.slice, 1)
    controller = patient.hosts.user_at(patient.vm)
    patient.fault("error", "objects.*", status=403, times=None)
    worker.cores = 1
    patient.wait(600)
    worker.cores, controller.cores = 0, 1
    patient.wait(600)
    assert patient.slices

    controller.cores = 0
    patient.wait(600)
    assert not patient.slices


def test_activity_does_not_get_a_preempted_slice_replaced_nor_is_it_forgotten(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 2m")
    tpuctl.hosts.user_at(tpuctl.slice).typing = True
    tpuctl.wait(220)
    tpuctl.sim.preempt(tpuctl.slice)
    tpuctl.wait(80)

    assert tpuctl.ok("status --json").json["state"] == "lost"
    assert len(tpuctl.changes("nodes.create", "creating")) == 1


def test_the_banner_says_when_the_cluster_ends_and_activity_does_not_move_that(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --ttl 1m")
    host_user = tpuctl.hosts.user_at(tpuctl.slice)
    banner, host_user.typing = host_user.log_in(), True
    tpuctl.until(lambda: not tpuctl.hardware, 100)

    assert "is deleted at Fri 08:01 UTC (its time limit), or after 1h idle" in banner
    assert "/work/0000/" in banner
    assert "time limit" in tpuctl.record.tombstone.reason
