"""A setup that runs again on the same host, with the real uv."""

import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from support.wheels import UV, wheel
from tpuctl.agent.run.context import AttemptContext
from tpuctl.agent.run.packages import install
from tpuctl.agent.run.runtime.host import HostRuntime
from tpuctl.agent.run.workspace import Workspace
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.setup_cache_key import may_uninstall

pytestmark = pytest.mark.slow


@pytest.fixture
def set_up_twice(gang, new_host, tmp_path, monkeypatch):
    """Returns the environment, in which the first setup has left a file named `kept`."""

    def make_environment(context):
        venv = ("venv", "--clear", "--python", sys.executable, context.space.venv)
        subprocess.run([*UV, *venv], check=True)

    monkeypatch.setattr(install, "make_environment", make_environment)

    def run(*commands):
        setup = "\n".join(f"{shlex.join(UV)} pip {each}" for each in commands)
        uninstalls = may_uninstall(setup, Bundle.of({}))
        first = new_host(replace(gang.request, setup=setup, setup_uninstalls=uninstalls))
        space = first.space
        space.code.mkdir(parents=True)
        HostRuntime(first).prepare()
        (space.venv / "kept").touch()
        request = replace(space.request, setup_key="after")
        HostRuntime(
            AttemptContext(Workspace(space.machine, space.me, request, 1), first.bucket)
        ).prepare()
        return space.venv

    return run


def test_it_installs_only_the_difference(set_up_twice, tmp_path):
    venv = set_up_twice(f"install {wheel(tmp_path, 'vision')}")

    assert (venv / "kept").exists()


def test_a_package_that_replaces_another_with_the_same_files_stays_whole(set_up_twice, tmp_path):
    """As opencv-python-headless replaces opencv-python."""
    full, headless = (wheel(tmp_path, name, module="vision") for name in ("full", "headless"))

    venv = set_up_twice(f"install {full}", "uninstall full", f"install {headless}")

    subprocess.run([venv / "bin/python", "-c", "from vision import VERSION"], check=True)
