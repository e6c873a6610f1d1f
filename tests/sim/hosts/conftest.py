import itertools
import os
import shlex
import subprocess

import psutil
import pytest

from support.waiting import eventually
from tpuctl.sim.guest import Guest
from tpuctl.sim.hosts import disk, shim_installer
from tpuctl.sim.hosts.environment import host_environment
from tpuctl.sim.hosts.process import ProcessHosts
from tpuctl.sim.wire import Response


class Machine:
    """A guest, and a view of its folder."""

    def __init__(self, hosts, name, script, chips):
        self.root = hosts.folder / name
        self.guest = Guest(
            name=name,
            resource="node",
            worker=0,
            chips=chips,
            attributes={"startup-script": f'cd "$TPUCTL_ROOT"\n{script}'},
            metadata=lambda request: Response(200, body=f"{name} {request.target}".encode()),
            environment={"STORAGE_EMULATOR_HOST": "http://127.0.0.1:9"},
        )

    def lines(self, name):
        path = self.root / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def booted(self, times=1):
        """Wait for the startup script to end, and return the console."""
        eventually(lambda: "".join(self.lines("console.log")).count("script exit status") >= times)
        return self.lines("console.log")

    def processes(self, name, count):
        """Wait for `count` pids in a file."""
        eventually(lambda: len(self.lines(name)) >= count)
        return [psutil.Process(int(pid)) for pid in self.lines(name)]


@pytest.fixture
def hosts(tmp_path):
    hosts = ProcessHosts(tmp_path / "my hosts", memory_bytes=6 * 2**30)
    yield hosts
    hosts.close()


@pytest.fixture
def boot(hosts):
    numbers = itertools.count()

    def boot(script, chips=4, name="host"):
        machine = Machine(hosts, f"{name}-{next(numbers)}", script, chips)
        hosts.boot(machine.guest)
        return machine

    return boot


@pytest.fixture
def escapees():
    """A script that starts three processes, each harder to trace, and lists them in `pids`."""
    program = """
import os, time
for depth in range(3):
    if os.fork() == 0:
        if depth > 0:
            os.setsid()
        if depth > 1 and os.fork():
            os._exit(0)
        with open("pids", "a") as pids:
            pids.write(f"{os.getpid()}\\n")
        time.sleep(600)
        os._exit(0)
"""
    return f"python3 -I -S -c {shlex.quote(program)}\n"


@pytest.fixture
def root(tmp_path):
    """A host's folder with its shims, and nothing running."""
    root = tmp_path / "a host"
    disk.prepare(root, chips=0, script="")
    shim_installer.install(root, *shim_installer.describe_python(), control_socket="run/none")
    return root


@pytest.fixture
def shell(root):
    def shell(script):
        environment = host_environment(os.environ, {}, root, 9) | {"PIP_NO_INDEX": "1"}
        return subprocess.run(
            ["bash", "-ec", script], cwd=root, env=environment, capture_output=True, text=True
        )

    return shell
