"""Events that happen to machines without an API call: preemptions, reboots and the like."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tpuctl.sim.compute.groups.group import Group
from tpuctl.sim.compute.instances.instance import Instance
from tpuctl.sim.compute.service import Compute
from tpuctl.sim.core.call import last_segment
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.tpu.nodes.node import Node

_Target = Node | Instance | Group


class MachineEvents:
    """The base class of `Simulator`. Nodes, instances and groups go by short or full name."""

    def __init__(self, fleet: Fleet, nodes: Mapping[str, Node], compute: Compute) -> None:
        self._fleet = fleet
        self._targets = (nodes, compute.instances.table.by_name, compute.groups.table.by_name)

    def tick(self) -> None:
        """Run everything that is due, then boot and halt the guests that it affects."""
        with self._fleet.cloud.locked():
            pass
        self._fleet.run_queued()

    def preempt(
        self, node_name: str, *, notice: float = 0, stagger: float = 0.2, state: str = "PREEMPTED"
    ) -> None:
        """Halt the hosts one by one. Only then does the API show it, on a node as `state`."""
        if min(notice, stagger) < 0:
            raise ValueError("A preemption's notice and stagger cannot be negative.")
        with self._event(node_name) as target:
            if isinstance(target, Node):
                target.preempt(notice=notice, stagger=stagger, state=state)
            else:
                # A slice is always preempted as a whole.
                groups = (it for it in self._targets[2].values() if target in it.members.values())
                (next(groups, None) or target).preempt(notice=notice, stagger=stagger)

    def vanish(self, name: str) -> None:
        """Remove a node, an instance or a group at once, as if somebody had deleted it by hand."""
        with self._event(name) as target:
            target.vanish()

    def reboot(self, resource_name: str, worker: int = 0) -> None:
        with self._event(resource_name) as target:
            self._fleet.start([self._halt(target, worker, "sim.reboot", "rebooted")])

    def power_off(self, resource_name: str, worker: int = 0) -> None:
        """Halt one machine, while the API keeps showing it as healthy."""
        with self._event(resource_name) as target:
            self._halt(target, worker, "sim.power_off", "powered off")

    def announce_maintenance(self, resource_name: str, worker: int = 0, *, due: bool) -> None:
        """Set only the machine's `maintenance-event`, as in the hour before Google stops it."""
        with self._event(resource_name) as target:
            event = "TERMINATE_ON_HOST_MAINTENANCE" if due else "NONE"
            _machine(target, worker).metadata.maintenance_event = event

    def change_host_key(self, resource_name: str, worker: int = 0, *, publish: bool = True) -> None:
        """As after a repair. Without `publish` the old key stays in the guest attributes."""
        with self._event(resource_name) as target:
            _machine(target, worker).agent.change_host_key(publish=publish)

    @contextmanager
    def _event(self, name: str) -> Iterator[_Target]:
        with self._fleet.cloud.locked():
            found = [
                target
                for table in self._targets
                for full_name, target in table.items()
                if name in (full_name, last_segment(full_name))
            ]
            if not found:
                raise LookupError(f"There is no node, instance or group named {name}.")
            if len(found) > 1:
                names = " or ".join(target.name for target in found)
                raise LookupError(f"{name} could be {names}; give the full name.")
            yield found[0]
        self.tick()

    def _halt(self, target: _Target, worker: int, call: str, effect: str) -> Machine:
        machine = _machine(target, worker)
        machine.halt()
        self._fleet.cloud.record(call, target.name, GOOGLE, effect)
        return machine


def _machine(target: _Target, worker: int) -> Machine:
    if target.creating:
        raise ValueError(f"{last_segment(target.name)} is still being created.")
    if not 0 <= worker < len(target.machines):
        raise LookupError(f"{last_segment(target.name)} has no worker {worker}.")
    return target.machines[worker]
