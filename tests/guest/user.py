"""A user whose simulated project has guests for machines, on a network of its own."""

import contextlib
import ctypes
import json
import subprocess
import tempfile
import textwrap
from pathlib import Path

from guest.hosts import GuestHosts
from support.executable import Tpuctl
from support.process_cluster import ONE_HOST, until, up
from support.ticking import ticking
from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator

_CLONE_NEWNET = 0x40000000


class User(Tpuctl):
    def __init__(self, folder, hosts, simulator):
        super().__init__(folder)
        self.hosts, self._simulator = hosts, simulator
        self.environment |= simulator.environment() | {
            "CLOUDSDK_CORE_ACCOUNT": simulator.user,
            "PIP_INDEX_URL": hosts.index.simple,
            "UV_DEFAULT_INDEX": hosts.index.simple,
        }
        del self.environment["TPUCTL_REHEARSAL"]

    @property
    def simulator(self):
        return self._simulator

    @property
    def node(self):
        (node,) = self.simulator.state()["nodes"]
        return node["name"]

    def up(self, *more, size=ONE_HOST, controller=False):
        """Returns worker 0."""
        self(*up(size, "--yes", *more, *([] if controller else ["--tpu-only"])))
        return self.host()

    def host(self, worker=0):
        return self._machine(lambda guest: guest.chips and guest.worker == worker)

    @property
    def controller(self):
        return self._machine(lambda guest: not guest.chips)

    def job(self, run, files=None, **keys):
        """A job's folder. `files` are texts by name, and `keys` those of its job file."""
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=self.cwd))
        keys = {"name": "job", "run": textwrap.dedent(run), **keys}
        for name, text in {"job.yaml": json.dumps(keys), **(files or {})}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text))
        return folder

    def until_the_slice_is_gone(self):
        until(lambda: not self.simulator.state()["nodes"])

    def _machine(self, wanted):
        (machine,) = (m for guest, m in self.hosts.machines.copy().items() if wanted(guest))
        return machine


@contextlib.contextmanager
def user_of_guests(built, folder):
    with contextlib.ExitStack() as stack:
        stack.enter_context(_own_network())
        hosts = GuestHosts(built, folder / "machines")
        simulator = stack.enter_context(contextlib.closing(Simulator(hosts=hosts)))
        stack.enter_context(Server(simulator))
        stack.enter_context(ticking(simulator))
        yield stack.enter_context(User(folder, hosts, simulator))


@contextlib.contextmanager
def _own_network():
    """Moves this thread, with what it starts, to a network that has only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outer:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            if libc.setns(outer.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot leave the network namespace")
