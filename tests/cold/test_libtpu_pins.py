"""Real hosts install the libtpu that their JAX was released with. No test installs or loads it."""

import re
import subprocess
import sys

import pytest

from support import bundled

HOSTS = pytest.mark.parametrize(("python", "lock"), [("3.10", "py310.txt"), ("3.11", "py311.txt")])


def pinned(text, name):
    return re.search(rf"(?m)^{name}==(\S+)", text)[1]


def resolve(python, *requirements):
    uv = (sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate")
    target = ("--python-platform", "x86_64-manylinux_2_35", "--python-version", python)
    return subprocess.run(
        [*uv, *target, "--only-binary", ":all:", "-"],
        input="\n".join(requirements),
        capture_output=True,
        text=True,
        check=False,
    )


@HOSTS
def test_the_pins_that_a_host_is_sent_include_libtpu(python, lock, tmp_path):
    [pins] = bundled.unpack("mnist", tmp_path / "code").rglob(lock)

    assert lock in bundled.job_file("mnist")["setup"]
    assert re.fullmatch(r"[\d.]+", pinned(pins.read_text(), "libtpu"))


@pytest.mark.slow
@pytest.mark.installs
@HOSTS
def test_the_pinned_libtpu_has_a_wheel_and_suits_the_pinned_jax(python, lock):
    pins = (bundled.ROOT / "jobs/trainlib/requirements" / lock).read_text()
    jax, libtpu = pinned(pins, "jax"), pinned(pins, "libtpu")
    if resolve(python, "libtpu").returncode:
        assert resolve(python, f"jax=={jax}").returncode == 0, "the package index does not answer"
        pytest.skip(f"this package index has no libtpu, so the pin libtpu=={libtpu} is unchecked")

    done = resolve(python, f"jax[tpu]=={jax}", f"libtpu=={libtpu}")

    assert done.returncode == 0, done.stderr
