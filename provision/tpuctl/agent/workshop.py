"""Makes real jobs on a real TPU host."""

import random
import shutil
import socket
import time
from dataclasses import dataclass

from tpuctl.agent.bucket import Bucket
from tpuctl.agent.job import Job
from tpuctl.agent.logs import Log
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
        shutil.rmtree(space.spool.parent, ignore_errors=True)
        space.spool.mkdir(parents=True)
        return Job(space, self.bucket)

    def salvage(self, request: RunRequest, attempt: int) -> bool:
        spool = Workspace(self.machine, self.me, request, attempt).spool
        if not spool.exists():
            return False
        log = Log(self.bucket, spool, (request.number, attempt, self.me.worker), time)
        log.resume()
        log.ship(final=True)
        return True

    def free_port(self) -> int:
        for port in random.sample(_PORTS, 100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) != 0:
                    return port
        raise OSError("no free port for the job's coordinator")
