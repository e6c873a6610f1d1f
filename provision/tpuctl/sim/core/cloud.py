"""The state that all simulated APIs share: project settings, lock, clock, timers and history."""

import heapq
import itertools
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from tpuctl.sim.core.call import PROJECT_APIS, Call, Json
from tpuctl.sim.core.capacity import Quotas, Reservations
from tpuctl.sim.faults import Faults
from tpuctl.sim.latencies import Latencies
from tpuctl.sim.project.networks import Networks

GOOGLE = "google"
"""The principal of changes that no caller requested, such as a preemption."""


@dataclass(frozen=True)
class Mutation:
    at: float
    call: str
    resource: str
    principal: str
    effect: str


class Cloud:
    def __init__(
        self, clock: Callable[[], float], latencies: Mapping[str, float], seed: int | None
    ) -> None:
        self.now = clock()
        self.latencies = Latencies(latencies)
        self.faults = Faults()
        self.quotas = Quotas()
        self.reservations = Reservations()
        self.networks = Networks()
        self.operations: dict[str, Json] = {}
        """The bodies of the TPU and Compute APIs' operations, by full name."""
        self.history: list[Mutation] = []
        self.base_url = "http://127.0.0.1"
        self.page_size: int | None = None
        self.disabled_services: set[str] = set()
        self.billing = True
        self.shielded_vms_required = False
        self.os_login_required = False
        self.guest_attributes_allowed = True
        self.common_metadata: dict[str, str] = {}
        self._clock = clock
        self._random = random.SystemRandom() if seed is None else random.Random(seed)
        self._lock = threading.Lock()
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take the lock, and first run every timer that is due."""
        with self._lock:
            self._catch_up()
            yield

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Release the lock. Anything that was checked before must be checked again."""
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()

    def after(self, delay: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._due, (self.now + delay, next(self._order), action))

    def record(self, call: str, resource: str, principal: str, effect: str) -> None:
        self.history.append(Mutation(self.now, call, resource, principal, effect))

    def record_call(self, call: Call, effect: str, resource: str | None = None) -> None:
        self.record(call.name, resource or call.resource, call.caller.email, effect)

    def release_capacity(self, holder: str) -> None:
        self.quotas.release(holder)
        self.reservations.release(holder)

    def random_hex(self, digits: int) -> str:
        return f"{self._random.getrandbits(4 * digits):0{digits}x}"

    def random_id(self) -> str:
        return str(self._random.randrange(10**18, 2**63))

    def endpoints(self) -> dict[str, str]:
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"{self.base_url}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self.base_url}/compute/v1/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{self.base_url}/storage/v1/",
            # All of these begin their paths with /v1/, so only a prefix tells them apart.
            **{
                f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}": f"{self.base_url}/{api}/"
                for api in PROJECT_APIS
            },
        }

    def _catch_up(self) -> None:
        present = self._clock()
        # Each action runs at its own time, so one long step of the clock equals many short ones.
        while self._due and self._due[0][0] <= max(present, self.now):
            at, _, action = heapq.heappop(self._due)
            self.now = max(self.now, at)
            action()
        self.now = max(self.now, present)
