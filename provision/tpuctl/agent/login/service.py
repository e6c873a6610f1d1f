"""All that a machine does for the people who log in to it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tpuctl.agent.activity.monitor import LOOK_SECONDS, ActivityMonitor
from tpuctl.agent.activity.sampler import ProcSampler
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host import device
from tpuctl.agent.host.machine import Machine
from tpuctl.agent.host.sessions import ssh_port
from tpuctl.agent.login.motd import Banner
from tpuctl.agent.periodic import Periodic
from tpuctl.agent.sync.homes.work_folders import STEP_SECONDS, WorkFolders
from tpuctl.agent.sync.uploader import STREAMS
from tpuctl.protocol.hosts import SSH_PORT


@dataclass(frozen=True)
class LoginService:
    activity: ActivityMonitor
    work_folders: WorkFolders
    banner: Banner
    ssh_port: int = SSH_PORT


def start_login_service(machine: Machine, me: Identity, bucket: Bucket) -> LoginService:
    """Start its threads, so that neither a transfer nor a look delays the agent."""
    sampler = ProcSampler(machine.root, runs_jobs=me.config.role == "tpu")
    activity = ActivityMonitor(time, sampler, lambda: device.holder(machine.root) is not None)
    work_folders = WorkFolders(machine, me, bucket, time, ThreadPoolExecutor(STREAMS))
    Periodic(activity.look, LOOK_SECONDS)
    Periodic(work_folders.step, STEP_SECONDS)
    return LoginService(activity, work_folders, Banner(machine.root), ssh_port(machine.root))
