"""Fault injection: the kinds of fault, and which calls each one matches."""

from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tpuctl.sim.core.call import Call, last_segment

TRANSPORT_KINDS = ("error", "timeout", "lost-reply", "late-commit")
OUTCOME_KINDS = ("operation-error", "stuck-operation")
OPERATION_KINDS = ("stockout", *OUTCOME_KINDS)
KINDS = (*TRANSPORT_KINDS, *OPERATION_KINDS, "stale-read", "unreachable")


class NoReply(Exception):
    """The connection closes without an answer."""


@dataclass(eq=False)
class Fault:
    kind: str
    call: str = "*"
    """A glob over call names, such as `nodes.*`."""
    times: int | None = 1
    """How many times it fires; None means always."""
    skip: int = 0
    """How many matching calls pass before it first fires."""
    status: int = 503
    zone: str | None = None
    principal: str | None = None
    """A glob over the caller's email, or the name of the node, instance or group it runs on."""
    resource: str | None = None
    """A glob over the resource's full or short name."""
    delay: float = 10.0
    """Seconds until a late commit lands, or for which reads stay stale after a change."""
    message: str | None = None
    code: int | str | None = None
    """A failed operation's gRPC number (TPU) or name (Compute); an HTTP error's `reason`."""
    fired: int = field(default=0, init=False)
    _passed: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"Unknown fault {self.kind!r}; choose from {', '.join(KINDS)}.")
        if self.kind == "unreachable" and not self.zone:
            raise ValueError("An 'unreachable' fault needs a zone.")
        if not 400 <= self.status <= 599:
            raise ValueError(f"{self.status} is not an HTTP error status.")
        if min(self.times or 0, self.skip, self.delay) < 0:
            raise ValueError("A fault's times, skip and delay cannot be negative.")

    def fires_on(self, call: Call, *, resource: str, zone: str) -> bool:
        """Count this call if it matches, and say whether the fault fires on it."""
        if self.fired == self.times or not self._matches(call, resource, zone):
            return False
        if self._passed < self.skip:
            self._passed += 1
            return False
        self.fired += 1
        return True

    def _matches(self, call: Call, resource: str, zone: str) -> bool:
        # A group's VM is known as GROUP/INSTANCE, and matches either name.
        machines = (call.caller.machine or "").split("/")
        return (
            fnmatchcase(call.name, self.call)
            and self.zone in (None, zone)
            and _any_matches(self.principal, call.caller.email, *machines)
            and _any_matches(self.resource, resource, _short_name(resource))
        )


class Faults(list[Fault]):
    """The injected faults, in order."""

    def armed(self, kind: str) -> list[Fault]:
        return [fault for fault in self if fault.kind == kind]

    def take(self, call: Call, kinds: Collection[str]) -> Fault | None:
        """Fire and return the first injected fault of these kinds that applies to this call."""
        for fault in self:
            if fault.kind in kinds and fault.fires_on(call, resource=call.resource, zone=call.zone):
                return fault
        return None

    def unreachable_zones(self, call: Call) -> list[str]:
        zones = {
            fault.zone
            for fault in self.armed("unreachable")
            if fault.zone and fault.fires_on(call, resource=call.resource, zone=fault.zone)
        }
        return sorted(zones)


def _any_matches(pattern: str | None, *names: str) -> bool:
    return pattern is None or any(fnmatchcase(name, pattern) for name in names)


def _short_name(resource: str) -> str:
    if not resource.startswith("gs://"):
        return last_segment(resource)
    bucket, _, name = resource.removeprefix("gs://").partition("/")
    return name or bucket
