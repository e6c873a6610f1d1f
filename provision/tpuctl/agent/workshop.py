"""Makes real jobs on a real TPU host."""

import random
import socket
from dataclasses import dataclass

from tpuctl.agent.bucket import Bucket
from tpuctl.agent.job import Job
from tpuctl.agent.logs import LogShipper
from tpuctl.agent.machine import Machine
from tpuctl.agent.metadata import Identity
from tpuctl.agent.workspace import Workspace
from tpuctl.protocol.runs import RunRequest

# Below the ephemeral range, so no outgoing connection takes it before the job binds it.
_PORTS = range(20000, 30000)


@dataclass(frozen=True)
class HostWorkshop:
    machine: Machine
    me: Identity
    bucket: Bucket

    def begin(self, request: RunRequest, attempt: int) -> Job:
        space = Workspace(self.machine, self.me, request, attempt)
        space.log.parent.mkdir(parents=True, exist_ok=True)
        for earlier in space.log.parent.iterdir():
            earlier.unlink()
        space.log.touch()
        return Job(space, self.bucket)

    def salvage(self, request: RunRequest, attempt: int) -> bool:
        log = Workspace(self.machine, self.me, request, attempt).log
        if not log.exists():
            return False
        shipper = LogShipper(self.bucket, log, request.number, attempt, self.me.worker)
        shipper.resume()
        shipper.ship()
        return True

    def free_port(self) -> int:
        for port in random.sample(_PORTS, 100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) != 0:
                    return port
        raise OSError("no free port for the job's coordinator")
