"""The TPU node and the controller VM. The two APIs differ only in their words for a state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from tpuctl.cloud.project import Cloud
from tpuctl.cloud.values import Machine, MachineSpec, Operation
from tpuctl.protocol.cluster import ClusterRecord, Intent, Part, Wish
from tpuctl.protocol.codec import BadRecord, decode
from tpuctl.protocol.hosts import CONFIG_KEY, GUEST_NAMESPACE, GUEST_PROBLEM_KEY, HostConfig
from tpuctl.protocol.limits import deadlines
from tpuctl.protocol.store import Location
from tpuctl.resources import bootstrap, labels

Phase = Literal["creating", "ready", "busy", "lost", "deleting"]

NOUNS: Mapping[Part, str] = {"tpu": "TPU", "vm": "VM"}

# Any other state, known or not, is "busy": a reason to wait, never to delete.
_PHASES: Mapping[Part, Mapping[str, Phase]] = {
    "tpu": {
        "CREATING": "creating",
        "READY": "ready",
        "PREEMPTED": "lost",
        "TERMINATED": "lost",
        "DELETING": "deleting",
    },
    "vm": {
        "PROVISIONING": "creating",
        "STAGING": "creating",
        "RUNNING": "ready",
        "TERMINATED": "lost",
    },
}


class MachineApi(Protocol):
    def get(self, zone: str, name: str) -> Machine | None: ...
    def creation(self, spec: MachineSpec) -> Callable[[], str]: ...
    def delete(self, zone: str, name: str) -> str | None: ...
    def operation(self, zone: str, name: str, action: str) -> Operation: ...
    def guest_attribute(self, zone: str, name: str, namespace: str, key: str) -> dict[int, str]: ...


@dataclass(frozen=True)
class Observed:
    phase: Phase
    state: str
    """Google's own word."""
    ours: bool


@dataclass(frozen=True)
class Resource:
    cloud: Cloud
    record: ClusterRecord
    intent: Intent

    def observe(self) -> Observed | None:
        """Return None only when the API says that it does not exist."""
        machine = self._api.get(self.intent.zone, self.intent.name)
        if machine is None:
            return None
        phase = _PHASES[self.intent.part].get(machine.state, "busy")
        return Observed(phase, machine.state, ours=cluster_id(machine) == self.record.id)

    def creation(self, wish: Wish, location: Location) -> Callable[[], str]:
        """Do the slow preparation, and return the function that sends the create."""
        record, intent = self.record, self.intent
        config = HostConfig(
            cluster=record.name,
            cluster_id=record.id,
            project=record.project,
            zone=intent.zone,
            resource=intent.name,
            part=intent.part,
            machine=wish.machine,
            hosts=wish.hosts,
            location=location,
            deadline=_deadline(record, intent.sent_at),
            idle=record.limits.idle,
            boot_timeout=wish.boot_timeout,
        )
        spec = MachineSpec(
            name=intent.name,
            zone=intent.zone,
            type=wish.machine,
            image=wish.image,
            capacity=wish.capacity,
            service_account=record.service_account,
            labels=labels.of_machine(record.name, record.owner, record.id),
            metadata=bootstrap.metadata(config),
        )
        return self._api.creation(spec)

    def delete(self) -> str | None:
        return self._api.delete(self.intent.zone, self.intent.name)

    def operation(self, name: str, verb: str) -> Operation:
        return self._api.operation(self.intent.zone, name, f"{verb} {title(self.intent)}")

    def complaints(self, since: float = 0.0) -> dict[int, str]:
        """Why agents cannot use the bucket, by worker. A living one repeats it every minute."""
        where = (self.intent.zone, self.intent.name, GUEST_NAMESPACE, GUEST_PROBLEM_KEY)
        said = {w: text.partition(" ") for w, text in self._api.guest_attribute(*where).items()}
        return {
            w: text
            for w, (at, _, text) in said.items()
            if text and at.isdigit() and int(at) >= since
        }

    @property
    def _api(self) -> MachineApi:
        return self.cloud.tpu if self.intent.part == "tpu" else self.cloud.compute


def _deadline(record: ClusterRecord, now: float) -> float | None:
    """As if every machine billed from now on, which errs on the safe side."""
    for intent in record.intents:
        record = record.with_intent(replace(intent, ready_at=intent.ready_at or now))
    return next((deadline.at for deadline in deadlines(record, None, now)), None)


def title(intent: Intent) -> str:
    return f"{NOUNS[intent.part]} {intent.name} in {intent.zone}"


def config_of(machine: Machine) -> HostConfig | None:
    try:
        return decode(HostConfig, machine.metadata[CONFIG_KEY], machine.name)
    except (KeyError, BadRecord):
        return None


def cluster_id(machine: Machine) -> str | None:
    """The cluster that made it, by its label or, if someone has replaced the labels, its config."""
    config = config_of(machine)
    if config and config.resource != machine.name:
        # Someone's copy of our machine, as the console's "create similar" makes, labels and all.
        return None
    return machine.labels.get(labels.ID) or (config.cluster_id if config else None)
