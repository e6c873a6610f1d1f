"""The daemon process. `control.py` starts it and passes it the lock."""

import argparse
import contextlib
import fcntl
import json
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from tpuctl.sim.daemon import control
from tpuctl.sim.daemon.admin_api import ControlApi, Lifetime
from tpuctl.sim.hosts.process import ProcessHosts
from tpuctl.sim.hosts.process_tree import is_alive
from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator

_TICK_SECONDS = 0.05


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--transient", action="store_true")
    parser.add_argument("--parent", type=int)
    options = parser.parse_args()
    try:
        parent = None if options.parent is None else psutil.Process(options.parent)
    except psutil.NoSuchProcess:
        raise SystemExit(
            f"The simulator's parent, process {options.parent}, is not running."
        ) from None
    # The caller's folder may be deleted or unmounted long before the simulator ends.
    os.chdir("/")
    lifetime = Lifetime(transient=options.transient)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: lifetime.end())
    serve(options.folder, lifetime, parent)


def serve(folder: Path, lifetime: Lifetime, parent: psutil.Process | None = None) -> None:
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(contextlib.closing(ProcessHosts(folder / control.HOSTS_FOLDER)))
        simulator = stack.enter_context(contextlib.closing(Simulator(hosts=hosts)))
        admin = ControlApi(simulator, lifetime)
        server = stack.enter_context(contextlib.closing(Server(simulator, admin=admin)))
        stack.enter_context(_published(folder / control.STATE_FILE, simulator, server))
        while lifetime.continues(simulator) and (parent is None or is_alive(parent)):
            simulator.tick()
            time.sleep(_TICK_SECONDS)


@contextlib.contextmanager
def _published(path: Path, simulator: Simulator, server: Server) -> Iterator[None]:
    state = {
        "url": server.url,
        "pid": os.getpid(),
        "token": simulator.token,
        "project": simulator.project,
        "environment": dict(simulator.environment()),
    }
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        # Lock and write it before renaming it, so that no reader takes it for a stale file.
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(state, file)
        file.flush()
        draft.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
