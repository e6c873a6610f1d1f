"""What Google, or somebody else, does to machines without being asked."""

from collections.abc import Mapping

from tpuctl.sim.compute.groups.group import Group
from tpuctl.sim.compute.instances.instance import Instance
from tpuctl.sim.compute.service import Compute
from tpuctl.sim.core.call import last_segment
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.tpu.nodes.node import Node

_Target = Node | Instance | Group


class Disturbances:
    def __init__(self, fleet: Fleet, nodes: Mapping[str, Node], compute: Compute) -> None:
        self._fleet = fleet
        self._nodes = nodes
        self._instances = compute.instances.by_name
        self._groups = compute.groups.by_name

    def preempt(self, name: str, *, notice: float, stagger: float, state: str) -> None:
        if min(notice, stagger) < 0:
            raise ValueError("A preemption's notice and stagger cannot be negative.")
        target = self._find(name)
        if isinstance(target, Node):
            target.preempt(notice=notice, stagger=stagger, state=state)
            return
        # A slice is only ever taken away whole.
        owners = (group for group in self._groups.values() if target in group.members.values())
        (next(owners, None) or target).preempt(notice=notice, stagger=stagger)

    def vanish(self, name: str) -> None:
        self._find(name).vanish()

    def reboot(self, name: str, worker: int) -> None:
        self._fleet.start([self._halt(name, worker, "sim.reboot", "rebooted")])

    def announce_maintenance(self, name: str, worker: int, *, due: bool) -> None:
        event = "TERMINATE_ON_HOST_MAINTENANCE" if due else "NONE"
        self._machine(name, worker).metadata.maintenance_event = event

    def power_off(self, name: str, worker: int) -> None:
        self._halt(name, worker, "sim.power_off", "powered off")

    def change_host_key(self, name: str, worker: int, *, publish: bool) -> None:
        self._machine(name, worker).agent.change_host_key(publish=publish)

    def _halt(self, name: str, worker: int, call: str, effect: str) -> Machine:
        machine = self._machine(name, worker)
        machine.halt()
        self._fleet.world.record(call, self._find(name).name, GOOGLE, effect)
        return machine

    def _machine(self, name: str, worker: int) -> Machine:
        target = self._find(name)
        if target.creating:
            raise ValueError(f"{name} is still being created.")
        if not 0 <= worker < len(target.machines):
            raise LookupError(f"{name} has no worker {worker}.")
        return target.machines[worker]

    def _find(self, name: str) -> _Target:
        targets: dict[str, _Target] = {**self._nodes, **self._instances, **self._groups}
        found = [full for full in targets if name in (full, last_segment(full))]
        if not found:
            raise LookupError(f"There is no node, instance or group named {name}.")
        if len(found) > 1:
            raise LookupError(f"{name} could be {' or '.join(found)}; give the full name.")
        return targets[found[0]]
