"""`tpuctl demo` cleans up when it is cut short. Its whole story is in test_three_commands.py."""

import signal

import pytest

from support.executable import Tpuctl
from support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def tpuctl(tmp_path):
    with Tpuctl(tmp_path) as user:
        yield user


def booting(tpuctl):
    return tpuctl.host_processes()


def training(tpuctl):
    return any("train_resnet.py" in (p.info["cmdline"] or ()) for p in tpuctl.host_processes())


@pytest.mark.parametrize("moment", [booting, training])
def test_ctrl_c_leaves_no_process_and_no_file(tpuctl, moment):
    demo = tpuctl.start("demo")
    demo.until(lambda: moment(tpuctl))

    demo.interrupt()

    assert "Traceback" not in demo.finish(128 + signal.SIGINT).stderr
    # The simulator lets go of its lock a moment before its process is gone.
    eventually(lambda: not tpuctl.processes())
    assert [*tpuctl.tmp.iterdir(), *tpuctl.cwd.iterdir(), *tpuctl.home.iterdir()] == []
