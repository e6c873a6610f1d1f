"""The job files, their pins, their set-up and their flags: all that happens before JAX loads."""

import subprocess
import sys
import tomllib

import pytest

from support import bundled

PINS = bundled.JOBS / "trainlib" / "requirements"
each_job = pytest.mark.parametrize("job", ["mnist", "resnet", "efficientnet"])


def pins(name):
    return dict(line.split("==") for line in (PINS / name).read_text().splitlines())


@each_job
def test_setup_names_every_lock_so_that_a_new_pin_repeats_it(job):
    locks = {str(path.relative_to(bundled.JOBS)) for path in PINS.glob("*.txt")}

    assert locks and locks <= set(bundled.job_file(job)["setup"].split())


@pytest.mark.parametrize("python", ["py310", "py311"])
def test_each_lock_pins_what_its_input_asks_for_and_libtpu(python):
    locked = pins(f"{python}.txt")
    wanted = [line for line in (PINS / f"{python}.in").read_text().splitlines() if line[0] != "#"]

    assert "libtpu" in locked
    for requirement in wanted:
        name, _, version = requirement.replace("[tpu]", "").partition("==")
        assert locked[name].startswith(version)


def test_rehearsals_use_the_versions_that_newer_hosts_install():
    project = tomllib.loads((bundled.ROOT / "pyproject.toml").read_text())["project"]
    extra = [line.partition(";")[0] for line in project["optional-dependencies"]["train"]]

    for name in ("jax", "keras", "tensorflow-cpu"):
        assert f"{name}=={pins('py311.txt')[name]}" in extra


@each_job
def test_help_needs_nothing_but_the_standard_library(job):
    command = [sys.executable, "-I", "-S", bundled.JOBS / job / f"train_{job}.py", "--help"]

    assert "--checkpoint-every STEPS" in subprocess.check_output(command, text=True)


def test_a_rehearsal_refuses_to_download_weights(tmp_path):
    with bundled.running("efficientnet", tmp_path, "--weights", "imagenet", data="") as [host]:
        assert host.exit_code() == 2

    assert "a simulation downloads nothing" in host.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--depth 18", "try 14 or 20"),
        ("--depth 56", "from 8 to 50"),
        ("--steps 0", "'0' is not a whole number of at least 1"),
        ("--steps 5 --epochs 1", "not allowed with argument --steps"),
        ("--learning-rate nan", "'nan' is not a positive number"),
        ("--seed 4294967296", "from 0 to 2147483647"),
        ("--steps 5", "set TPUCTL_DATA_URL"),
    ],
)
def test_bad_usage_exits_2_with_the_reason(tmp_path, arguments, message):
    with bundled.running("resnet", tmp_path, *arguments.split(), data="") as [host]:
        assert host.exit_code() == 2

    assert message in host.log
    assert "Traceback" not in host.log
