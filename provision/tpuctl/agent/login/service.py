"""All that a machine does for the people who log in to it."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tpuctl.agent.activity.monitor import LOOK_SECONDS, ActivityMonitor
from tpuctl.agent.activity.sampler import ProcSampler
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.login.motd import Banner
from tpuctl.agent.login.sessions import ssh_port
from tpuctl.agent.machine import Machine
from tpuctl.agent.run import device
from tpuctl.agent.sync.keeper import STEP_SECONDS, Keeper
from tpuctl.protocol.hosts import SSH_PORT

_TRANSFERS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoginService:
    activity: ActivityMonitor
    keeper: Keeper
    banner: Banner
    ssh_port: int = SSH_PORT


def start_login_service(machine: Machine, me: Identity, bucket: Bucket) -> LoginService:
    """Start its threads, so that neither a transfer nor a look delays the agent."""
    sampler = ProcSampler(machine.root, runs_jobs=me.config.role == "tpu")
    activity = ActivityMonitor(time, sampler, lambda: device.holder(machine.root) is not None)
    keeper = Keeper(machine, me, bucket, time, ThreadPoolExecutor(_TRANSFERS).map)
    for duty in ((activity.look, LOOK_SECONDS), (keeper.step, STEP_SECONDS)):
        threading.Thread(target=_repeat, args=duty, daemon=True).start()
    return LoginService(activity, keeper, Banner(machine.root), ssh_port(machine.root))


def _repeat(step: Callable[[], None], seconds: float) -> None:
    while True:
        try:
            step()
        except Exception:
            log.exception("a step failed")
            time.sleep(5.0)
        time.sleep(seconds)
