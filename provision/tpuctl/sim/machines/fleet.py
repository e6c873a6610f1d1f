"""`Machine`, one VM behind a node or an instance, and `Fleet`, which boots and halts them all."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tpuctl.sim.compute.disks import Disks
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import wrong_state
from tpuctl.sim.guest import LOOPBACK, Guest, Hosts
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.machines.guest_agent import GuestAgent
from tpuctl.sim.machines.metadata_server import Identity, MetadataServer
from tpuctl.sim.machines.os_login import OsLogin

_MIN_RETRY_SECONDS = 0.05


class Machine:
    def __init__(self, fleet: "Fleet", identity: Identity) -> None:
        self.identity = identity
        self.metadata = MetadataServer(fleet.cloud, fleet.iam, identity, self._is_online)
        self.agent = GuestAgent(fleet.cloud, fleet.iam, fleet.os_login, self.metadata)
        # Only Linux routes all of 127/8 to loopback by default.
        self.address = fleet.next_address(1) if sys.platform == "linux" else LOOPBACK
        self.powered = False
        self._fleet = fleet
        self._guest: Guest | None = None
        self._destroyed = False
        fleet.machines[identity.zone, identity.name] = self

    def boot(self) -> None:
        if self.powered or self._destroyed:
            return
        self.powered = True
        self.agent.start()
        guest = self._guest = self._guest or self._describe()
        self._fleet.enqueue(lambda hosts: hosts.boot(guest))

    def halt(self, *, wipe: bool = False) -> None:
        self.powered = False
        if guest := self._guest:
            self._fleet.enqueue(lambda hosts: hosts.halt(guest, wipe=wipe))

    def destroy(self) -> None:
        if not self._destroyed:
            self._destroyed = True
            self.halt(wipe=True)
            del self._fleet.machines[self.identity.zone, self.identity.name]

    def set_metadata(self, given: Mapping[str, str]) -> None:
        self.metadata.replace_attributes(given)
        self.agent.on_metadata_change()

    def _is_online(self) -> bool:
        me, networks = self.identity, self._fleet.cloud.networks
        return self.powered and networks.reaches_google(me.subnetwork, external_ip=me.external_ip)

    def _describe(self) -> Guest:
        cloud, resource = self._fleet.cloud, self.identity.group or self.identity.resource
        return Guest(
            name=f"{resource}-w{self.identity.worker}-{self.identity.id[-8:]}",
            resource=resource,
            worker=self.identity.worker,
            chips=self.identity.chips,
            attributes=self.metadata.attributes,
            metadata=self.metadata.handle,
            environment={**cloud.endpoints(), "STORAGE_EMULATOR_HOST": cloud.base_url},
            address=self.address,
            ssh_auth=self.agent,
        )


class Fleet:
    """Boots and halts are queued under the simulator's lock, and run in order without it."""

    def __init__(self, cloud: Cloud, iam: Iam, hosts: Hosts | None) -> None:
        self.cloud = cloud
        self.iam = iam
        self.disks = Disks(cloud)
        self.os_login = OsLogin(cloud)
        self.machines: dict[tuple[str, str], Machine] = {}
        """By zone and name."""
        self._hosts = hosts
        self._queue: deque[Callable[[], None]] = deque()
        self._running_queue = threading.RLock()
        self._addresses = 0

    def next_address(self, block: int) -> str:
        """Every address is on loopback, so a client that tries one never leaves this computer."""
        high, low = divmod(self._addresses, 254)
        self._addresses += 1
        return f"127.{block}.{high % 256}.{low + 1}"

    def retry(self, attempt: Callable[[], None]) -> None:
        """Retry for capacity later. A zero delay would loop forever during a stock-out."""
        self.cloud.after(max(self.cloud.latencies["capacity.retry"], _MIN_RETRY_SECONDS), attempt)

    def check_memory(self, count: int) -> None:
        """Raise unless this computer can run `count` more TPU hosts. Briefly releases the lock."""
        if (hosts := self._hosts) is not None:
            with self.cloud.unlocked():
                if problem := hosts.memory_problem(count):
                    raise wrong_state(problem)

    def start(self, machines: Sequence[Machine]) -> None:
        for machine in machines:
            self.cloud.after(self.cloud.latencies["boot"], machine.boot)

    def preempt(self, machines: Sequence[Machine], *, notice: float, stagger: float) -> float:
        """Destroy the machines one by one. Returns the delay until the API may show it."""
        for rank, machine in enumerate(machines):
            machine.metadata.preempted = notice > 0
            self.cloud.after(notice + rank * stagger, machine.destroy)
        return notice + len(machines) * stagger

    def enqueue(self, action: Callable[[Hosts], None]) -> None:
        if self._hosts is not None:
            self._queue.append(partial(action, self._hosts))

    def run_queued(self) -> None:
        with self._running_queue:
            while self._queue:
                self._queue.popleft()()

    def close(self) -> None:
        with self._running_queue:
            hosts, self._hosts = self._hosts, None
            self._queue.clear()
            if hosts is not None:
                hosts.close()
