"""Tries other machine types for the controller VM, and finally continues without one.

A TPU is hard to get, so it is never deleted just because a small VM is unavailable.
"""

from dataclasses import replace

from tpuctl import errors, units
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.up.plan import Plan
from tpuctl.cluster.up.spec import priced
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.resources import checksums
from tpuctl.session import Session

_TYPES = ("n1-standard-1", "t2d-standard-1", "n2d-standard-2", "n2-standard-2", "n4-standard-2")
"""A small type of each common series."""


class ControllerFallback:
    def __init__(
        self, session: Session, plan: Plan, integrity: Integrity, on_event: OnEvent
    ) -> None:
        self._session, self._plan, self._on_event = session, plan, on_event
        self._integrity = integrity
        self._untried = list(_TYPES if plan.any_controller else ())
        self._failed: set[str] = set()
        self._next: MachineSpec | None = None
        self.roles = plan.roles
        """The roles that `up` is still waiting for."""

    def handles(self, record: ClusterRecord, failure: errors.TpuctlError) -> bool:
        """Whether `up` continues although no zone could create the controller."""
        spec, unavailable = (
            record.spec("vm"),
            isinstance(failure, errors.NotOffered | errors.NoCapacity),
        )
        if not (spec and unavailable and "vm" in self._plan.new_roles):
            return False
        self._failed.add(spec.machine)
        self._next = self._next_spec(spec)
        if self._next:
            self._integrity.approve(checksums.of_spec(record, self._plan.location, self._next))
            price = units.dollars(self._next.hourly)
            self._warn(
                f"No {spec.machine} is available for the controller VM. "
                f"Trying {self._next.machine} ({price}/h)."
            )
            return True
        if "tpu" not in self.roles or self._plan.detach:
            failure.remedy = "Choose another type with --machine-type, or try again later."
            return False
        self.roles = ("tpu",)
        self._warn(
            f"No VM is available in {record.region}, so the cluster has no controller. Its limits "
            "still work, but a preempted TPU is replaced only while `run` or `logs -f` is "
            f"running. Add one with `tpuctl create-vm -n {record.name} --machine-type TYPE`."
        )
        return True

    def amend(self, record: ClusterRecord) -> ClusterRecord:
        spec = record.spec("vm")
        if spec is None or spec.machine not in self._failed:
            return record
        if self._next is None:
            return record.without("vm")
        until = record.status("vm").wait_until
        return record.without("vm").with_spec(self._next).with_status("vm", wait_until=until)

    def pending(self, record: ClusterRecord) -> bool:
        """Whether a controller that was given up has yet to leave the record."""
        return self.roles != self._plan.roles and bool(record.spec("vm") or record.resource("vm"))

    def _next_spec(self, spec: MachineSpec) -> MachineSpec | None:
        while self._untried:
            machine = self._untried.pop(0)
            try:
                price = priced(self._session, machine, spec.zones)
            except errors.TpuctlError:
                continue
            if machine not in self._failed:
                return replace(spec, machine=machine, hourly=price.hourly, price_note=price.note)
        return None

    def _warn(self, text: str) -> None:
        self._on_event(Event("vm", text, "warning"))
