"""A region that lacks the controller's machine type."""

import pytest

from support.stage import UP_SMALL, Stage, steps

ABSENT = "Invalid value for field 'resource.machineType': the type does not exist in zone"
ZONES = 4

pytestmark = pytest.mark.slow


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


def refuse(tpuctl, how, times):
    if how == "absent":
        return tpuctl.fault("error", "instances.insert", status=400, message=ABSENT, times=times)
    return tpuctl.fault("stockout", "instances.insert", times=times)


@pytest.mark.parametrize("how", ["absent", "sold out"])
def test_another_small_type_is_taken_and_its_price_told(tpuctl, how):
    refuse(tpuctl, how, ZONES)

    result = tpuctl.ok(UP_SMALL)

    assert "Trying n1-standard-1 ($0.05/h)" in result.err
    assert tpuctl.instances[0]["machineType"].endswith("/n1-standard-1")
    assert tpuctl.node.endswith("-tpu-1")
    with tpuctl.unchanged():
        tpuctl.ok(UP_SMALL)


@pytest.mark.parametrize("flags", ["", "--machine-type e2-medium"])
def test_with_no_type_to_be_had_the_tpu_stays_and_works(tpuctl, flags):
    fault = refuse(tpuctl, "absent", None)

    result = tpuctl.ok(f"{UP_SMALL} {flags}")

    assert "create-vm -n bert --machine-type" in result.err
    assert (fault.fired == ZONES) == bool(flags)
    assert tpuctl.ok("status --json").json["state"] == "ready"
    assert tpuctl.ok("run -- train steps=2").out == steps(1, 2)
    assert tpuctl.node.endswith("-tpu-1")


def test_a_controller_asked_for_alone_fails_naming_the_flag(tpuctl):
    refuse(tpuctl, "absent", None)

    result = tpuctl("create-vm --zone us-central1-b")

    assert result.code == 3 and "--machine-type" in result.err
    assert tpuctl.everything == []
