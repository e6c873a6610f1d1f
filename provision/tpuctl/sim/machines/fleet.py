"""The machines behind nodes and instances, and the power switch of each."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tpuctl.sim.compute.disks import Disks
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.reservations import Reservations
from tpuctl.sim.guest import LOOPBACK, Guest, Hosts
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.machines.guest_agent import GuestAgent
from tpuctl.sim.machines.metadata_server import Identity, MetadataServer

_SHORTEST_RETRY = 0.05


class Machine:
    def __init__(self, fleet: "Fleet", identity: Identity, *, worker: int, chips: int) -> None:
        self.identity = identity
        self.metadata = MetadataServer(fleet.world, fleet.iam, identity, self._is_online)
        self.agent = GuestAgent(fleet.world, fleet.iam, identity, self.metadata, tpu=chips > 0)
        # Only Linux answers on all of 127/8 without being set up for it.
        self.address = fleet.next_address(1) if sys.platform == "linux" else LOOPBACK
        self.powered = False
        self._fleet = fleet
        self._worker = worker
        self._chips = chips
        self._guest: Guest | None = None
        self._destroyed = False
        fleet.machines[identity.zone, identity.name] = self

    def boot(self) -> None:
        if self.powered or self._destroyed:
            return
        self.powered = True
        self.agent.start()
        guest = self._guest = self._guest or self._describe()
        self._fleet.order(lambda hosts: hosts.boot(guest))

    def halt(self, *, wipe: bool = False) -> None:
        self.powered = False
        if guest := self._guest:
            self._fleet.order(lambda hosts: hosts.halt(guest, wipe=wipe))

    def destroy(self) -> None:
        if not self._destroyed:
            self._destroyed = True
            self.halt(wipe=True)
            del self._fleet.machines[self.identity.zone, self.identity.name]

    def set_metadata(self, given: Mapping[str, str]) -> None:
        self.metadata.replace_attributes(given)
        self.agent.notice_change()

    def _is_online(self) -> bool:
        me, networks = self.identity, self._fleet.world.networks
        return self.powered and networks.reaches_google(me.subnetwork, external_ip=me.external_ip)

    def _describe(self) -> Guest:
        world, resource = self._fleet.world, self.identity.group or self.identity.resource
        return Guest(
            name=f"{resource}-w{self._worker}-{self.identity.id[-8:]}",
            resource=resource,
            worker=self._worker,
            chips=self._chips,
            attributes=self.metadata.attributes,
            metadata=self.metadata.handle,
            environment={**world.endpoints(), "STORAGE_EMULATOR_HOST": world.base_url},
            address=self.address,
            gate=self.agent,
        )


class Fleet:
    """Orders are queued under the simulator's lock, and carried out in turn without it."""

    def __init__(self, world: World, iam: Iam, hosts: Hosts | None) -> None:
        self.world = world
        self.iam = iam
        self.disks = Disks(world)
        self.reservations = Reservations()
        self.machines: dict[tuple[str, str], Machine] = {}
        """By zone and name."""
        self._hosts = hosts
        self._orders: deque[Callable[[], None]] = deque()
        self._carrying_out = threading.RLock()
        self._addresses = 0

    def next_address(self, block: int) -> str:
        """Every address is on loopback, so a client that tries one never leaves this machine."""
        high, low = divmod(self._addresses, 254)
        self._addresses += 1
        return f"127.{block}.{high % 256}.{low + 1}"

    def retry(self, attempt: Callable[[], None]) -> None:
        """Ask for capacity again later. Never at once, or time would stand still in a stock-out."""
        self.world.after(max(self.world.latencies["capacity.retry"], _SHORTEST_RETRY), attempt)

    def refusal(self, count: int) -> str | None:
        if self._hosts is None:
            return None
        hosts = self._hosts
        with self.world.unlocked():
            return hosts.refusal(count)

    def start(self, machines: Sequence[Machine]) -> None:
        for machine in machines:
            self.world.after(self.world.latencies["boot"], machine.boot)

    def order(self, action: Callable[[Hosts], None]) -> None:
        if self._hosts is not None:
            self._orders.append(partial(action, self._hosts))

    def carry_out(self) -> None:
        with self._carrying_out:
            while self._orders:
                self._orders.popleft()()

    def close(self) -> None:
        with self._carrying_out:
            hosts, self._hosts = self._hosts, None
            self._orders.clear()
            if hosts is not None:
                hosts.close()
